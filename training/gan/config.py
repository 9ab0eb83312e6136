"""Everything that decides the outcome of a GAN run. The defaults are the paper's recipe."""

import math
from dataclasses import dataclass
from typing import Any

from qiren.dnnlib.config import added
from qiren.dnnlib.errors import MAX_SEED, check_choice, check_integer, check_number
from qiren.networks.gan.architectures import AnyConfig, config_from_json
from qiren.networks.gan.discriminators import DiscriminatorConfig
from qiren.networks.gan.inr_generator import GeneratorConfig
from qiren.training.gan.augment import AugmentConfig

FEWEST_HELD_OUT = 16  # The mean logit of fewer pictures says nothing.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A `kimg` of None sets no length: only a time limit ends such a run.

    The circuits' bandwidth may grow to `bandwidth_limit` times its start; 0 sets no limit.
    `schedule.py` says what `warmup_kimg` and `anneal_kimg` do; 0 turns each off. Annealing
    takes the rates down to `least_rate_factor`. Up to `held_out` pictures are never trained on.
    A new field must be `added`, or stored runs lose their names.
    """

    generator: AnyConfig = GeneratorConfig()
    discriminator: DiscriminatorConfig = DiscriminatorConfig()
    augment: AugmentConfig = AugmentConfig()
    kimg: float | None = 6048.0
    batch: int = 64
    seed: int = 0
    mirror: bool = False
    generator_rate: float = 0.002
    discriminator_rate: float = 0.00235
    frontend_rate_scale: float = 1.0
    bandwidth_limit: float = 0.0
    adam_betas: tuple[float, float] = (0.0, 0.98)
    gamma: float = 0.0
    r1_interval: int = 16
    pl_weight: float = 0.0
    pl_interval: int = 4
    mixing: float = 0.9
    ema_kimg: float = 20.0
    ema_ramp: float = 0.05
    optimizer: str = added("adam")
    warmup_kimg: float = added(0.0)
    anneal_kimg: float = added(0.0)
    held_out: int = added(0)
    least_rate_factor: float = added(0.0)

    def __post_init__(self) -> None:
        if self.kimg is not None:
            check_number("kimg", self.kimg, 0.001, 1e9)
        check_integer("batch", self.batch, 1, 8192)
        check_integer("seed", self.seed, 0, MAX_SEED)
        check_number("glr", self.generator_rate, 0, 1)
        check_number("dlr", self.discriminator_rate, 0, 1)
        check_number("frontend-lr-scale", self.frontend_rate_scale, 0, 100)
        if self.bandwidth_limit:
            check_number("bandwidth-limit, unless it is 0,", self.bandwidth_limit, 1, 1000)
        check_number("gamma", self.gamma, 0, 1e6)
        check_number("pl-weight", self.pl_weight, 0, 1e6)
        check_number("mixing", self.mixing, 0, 1)
        check_number("ema-kimg", self.ema_kimg, 0, 1e6)
        check_choice("optimizer", self.optimizer, ("adam", "soap"))
        check_number("warmup-kimg", self.warmup_kimg, 0, 1e6)
        check_number("anneal-kimg", self.anneal_kimg, 0, 1e9)
        if self.held_out:
            check_integer("held-out, unless it is 0,", self.held_out, FEWEST_HELD_OUT, 10**6)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Settings":
        """The one migration: today's settings from those that any release stored as JSON.

        A field that they lack takes its default, which is what runs did before it was added.
        """
        parts: dict[str, Any] = {
            "generator": config_from_json(stored["generator"]),
            "discriminator": DiscriminatorConfig(**stored["discriminator"]),
            "augment": AugmentConfig(**stored["augment"]),
            "adam_betas": tuple(stored["adam_betas"]),
        }
        return cls(**stored | parts)

    @property
    def highest_bandwidth(self) -> float:
        if not isinstance(self.generator, GeneratorConfig):
            return 0.0
        return self.bandwidth_limit * self.generator.frontend.bandwidth

    @property
    def main_weights(self) -> int:
        """About how many weights the two networks have."""
        generator = self.generator
        return generator.main_weights + self.discriminator.main_weights(generator.resolution)

    @property
    def total_images(self) -> float:
        return math.inf if self.kimg is None else round(1000 * self.kimg)
