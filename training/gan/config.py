"""Everything that decides the outcome of a GAN run. It imports no torch."""

import math
import pkgutil
from typing import TYPE_CHECKING

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.errors import MAX_SEED, UserError
from qiren.dnnlib.registry import Registry
from qiren.networks.gan.config import (
    DISCRIMINATORS,
    DiscriminatorConfig,
    GeneratorConfig,
    InrConfig,
)
from qiren.training.gan import losses

if TYPE_CHECKING:
    from qiren.training.gan.loss import Loss

MAX_STRENGTH = 0.8  # Above this, augmentation leaks into the generated pictures.
FEWEST_HELD_OUT = 16  # The mean logit of fewer pictures says nothing.

_BUILTIN_LOSSES = [module.name for module in pkgutil.iter_modules(losses.__path__)]
LOSSES: "Registry[Loss]" = Registry("loss", [f"{losses.__name__}.{x}" for x in _BUILTIN_LOSSES])


class LossConfig(Config):
    """The settings of a loss, beside the regularisers' in `Settings`."""

    name: str = setting(
        "logistic",
        f"The objective: {', '.join(_BUILTIN_LOSSES)}.",
        flag="loss",
        parts=LOSSES,
    )


class AugmentConfig(Config):
    """The settings of the discriminator's augmentation."""

    mode: str = setting(
        "ada", "Discriminator augmentation.", flag="aug", choices=("noaug", "ada", "fixed")
    )
    p: float = setting(0.0, "Its strength with --aug fixed, up to 0.8.", 0, MAX_STRENGTH)
    target: float = setting(0.6, "The overfitting that --aug ada allows.", 0, 1)
    ramp_kimg: float = setting(
        500.0, "The length in which ADA can move the strength by 1.", 0.001, 1e6, flag="ada_kimg"
    )
    pipeline: str = setting(
        "full",
        "All of ADA's transformations, its shifts, or small changes.",
        flag="augpipe",
        choices=("full", "shift", "jitter"),
        added=True,
    )


class UpsamplingConfig(Config):
    """The settings with which a multi-scale INR's upsampler learns."""

    lr: float = setting(0.016, "The learning rate of multiscale's upsampler.", 0, 1, flag="ulr")
    pixel_weight: float = setting(10.0, "Weight of its error on real pictures.", 0, 1e6)
    gamma: float = setting(0.01, "Weight of R1 for its discriminator.", 0, 1e6, flag="patch_gamma")
    width: int = setting(128, "Channels of that discriminator.", 8, 1024, flag="patch_width")
    age: float = setting(0.0, None, 0, 1e12)  # The kimg of the runs that trained it before.


class Settings(Config):
    """The settings of a run. The defaults are the paper's recipe.

    A `kimg` of None sets no length: only a time limit ends such a run. A new setting must be
    `added`, or stored runs lose their names.
    """

    generator: GeneratorConfig = setting(InrConfig)
    discriminator: DiscriminatorConfig = setting(DiscriminatorConfig)
    augment: AugmentConfig = setting(AugmentConfig)
    loss: LossConfig = setting(LossConfig, added=True)
    upsampling: UpsamplingConfig = setting(UpsamplingConfig, added=True)
    kimg: float | None = setting(6048.0, "Length in thousands of images; fractions too.", 1e-3, 1e9)
    batch: int = setting(64, "Images in a step, over all GPUs.", 1, 8192)
    seed: int = setting(0, "Decides weights, data order and noise.  [default: 0]", 0, MAX_SEED)
    mirror: bool = setting(False, "Flip half of the real pictures: good for faces, wrong for text.")
    optimizer: str = setting(
        "adam", "Of both networks; an upsampler has SOAP.", choices=("adam", "soap"), added=True
    )
    glr: float = setting(0.002, "The generator's learning rate.", 0, 1, stored_as="generator_rate")
    dlr: float = setting(
        0.00235, "The discriminator's learning rate.", 0, 1, stored_as="discriminator_rate"
    )
    frontend_lr_scale: float = setting(
        1.0, "Multiplies --glr for the front end.", 0, 100, stored_as="frontend_rate_scale"
    )
    bandwidth_limit: float = setting(
        0.0,
        "How far the INR's circuits' frequencies may grow beyond --bandwidth; 0 for no limit.",
        1,
        1000,
        off=True,
        metavar="FACTOR",
    )
    adam_betas: tuple[float, float] = setting(
        (0.0, 0.98), "The decays of Adam's two moments, and of SOAP's.", 0, 0.9999, metavar="B1,B2"
    )
    warmup_kimg: float = setting(
        0.0, "The learning rates rise from 0 over this length.", 0, 1e6, added=True
    )
    anneal_kimg: float = setting(
        0.0,
        "The rates and R1 fall as a run goes on; R1 has halved by this length. 0 turns it off.",
        0,
        1e9,
        added=True,
    )
    anneal_from: float = setting(
        0.0, "Anneal as if the run had already had this length.", 0, 1e9, metavar="KIMG", added=True
    )
    least_lr_factor: float = setting(
        0.0, "How far the rates may fall.", 0, 1, stored_as="least_rate_factor", added=True
    )
    gamma: float = setting(0.0, "Weight of R1; 0 turns it off.", 0, 1e6)
    r1_interval: int = setting(16, "Steps from one R1 penalty to the next.", 1, 256)
    pl_weight: float = setting(0.0, "Weight of path-length regularisation.", 0, 1e6)
    pl_interval: int = setting(4, "Steps from one path-length penalty to the next.", 1, 256)
    mixing: float = setting(0.9, "Probability of style mixing.", 0, 1)
    ema_kimg: float = setting(20.0, "Half-life of the weight average.", 0, 1e6)
    ema_ramp: float = setting(0.05, "Its largest share of the images seen.", 0, 100)
    held_out: int = setting(
        0,
        "Keep up to N pictures, and 2% of the set, out of training, to show overfitting.",
        FEWEST_HELD_OUT,
        10**6,
        off=True,
        added=True,
    )

    def check(self) -> None:
        name = self.discriminator.name
        if self.generator.cond and not DISCRIMINATORS.find(name).takes_classes:
            raise UserError(f"--cond needs a discriminator that takes classes, and {name} does not")

    @property
    def highest_bandwidth(self) -> float:
        if not isinstance(self.generator, InrConfig):
            return 0.0
        return self.bandwidth_limit * self.generator.frontend.bandwidth

    @property
    def main_weights(self) -> int:
        """About how many weights the two networks have."""
        kind, side = DISCRIMINATORS.find(self.discriminator.name), self.generator.inr_resolution
        return self.generator.main_weights + kind.main_weights(self.discriminator, side)

    @property
    def total_images(self) -> float:
        return math.inf if self.kimg is None else round(1000 * self.kimg)
