"""The settings of a GAN's networks, and the registries that name them. It imports no torch."""

import dataclasses
import itertools
from typing import TYPE_CHECKING

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.errors import UserError, check_integer
from qiren.dnnlib.registry import Registry
from qiren.quantum.circuit import Circuit

if TYPE_CHECKING:
    from qiren.networks.gan.discriminators import Discriminator
    from qiren.networks.gan.frontends import Frontend
    from qiren.networks.gan.generator import GeneratorModule

INR, MULTISCALE, BATCH_NORM, STYLEGAN2 = "inr", "multiscale", "batchnorm", "stylegan2"
MAX_CLASSES = 10_000
_MAX_BANDWIDTH = 1000
FIRST_SIDE = 4  # Of StyleGAN2's generator.
COARSE_LEVELS = 2  # Of an upsampler, below the side of the picture that it is given.
_LEVEL_FEATURES = 16
_MAX_HYPERNETWORK_WEIGHTS = 480_000_000  # So that its files stay within the limits of loading.

FRONTENDS: "Registry[Frontend]" = Registry("front end", ["qiren.networks.gan.frontends"])
DISCRIMINATORS: "Registry[Discriminator]" = Registry(
    "discriminator", ["qiren.networks.gan.discriminators"]
)
GENERATORS: "Registry[GeneratorModule]" = Registry(
    "generator",
    [f"qiren.networks.gan.{x}" for x in ("inr_generator", "multiscale", "batch_norm", "stylegan2")],
)


class FrontendConfig(Config):
    """The settings of a front end."""

    name: str = setting(
        "qiren",
        "What turns coordinates into features: qiren, circuit-series, rff, lff, siren, tanh, "
        "relu or none.  [default: qiren]",
        flag="frontend",
        parts=FRONTENDS,
    )
    width: int = setting(
        8,
        "Its number of features; qiren has a circuit for each.",
        1,
        1024,
        flag="frontend_width",
        aliases=("circuits",),
    )
    bandwidth: float = setting(
        1.0, "Its starting frequencies; omega for siren.", 0.001, _MAX_BANDWIDTH
    )
    circuit: Circuit = setting(Circuit)

    def check(self) -> None:
        FRONTENDS[self.name].check(self)


class GeneratorConfig(Config):
    """The settings that all generators have. The data decide `channels` and the classes."""

    resolution: int = setting(32, "Side of the pictures, 16 to 256.  [default: 32]", 16, 256)
    channels: int = setting(3, None, 1, 3)
    latent_size: int = setting(256, "Size of z and w.", 1, 1024)
    mapping_layers: int = setting(8, "Layers from z to w.", 1, 16)
    mapping_lr_scale: float = setting(
        0.01, "Multiplies --glr for those layers.", 1e-4, 10, stored_as="mapping_rate"
    )
    architecture: str = setting(
        INR,
        "inr, multiscale, or the paper's controls batchnorm and stylegan2.  "
        "[default: inr; above 32 px, multiscale in quick and quality]",
        flag="generator",
        parts=GENERATORS,
        added=True,
    )
    cond: bool = setting(False, "Condition on the pictures' classes.  [default: 0]", added=True)
    classes: tuple[str, ...] = setting((), added=True)
    class_counts: tuple[int, ...] = setting((), None, 0, 2**40, added=True)

    def __post_init__(self) -> None:
        check_integer("the number of classes", len(self.classes), 0, MAX_CLASSES * self.cond)
        named = all(isinstance(name, str) for name in self.classes)
        counted = len(self.class_counts) == len(self.classes)
        if not (named and counted and any(self.class_counts) == bool(self.classes)):
            raise UserError("each class must have a name and a count of pictures")
        if self.channels == 2:
            raise UserError("channels must be 1 or 3, not 2")
        super().__post_init__()

    @property
    def is_new(self) -> bool:
        """Whether it has what format 1 of the model files lacks."""
        return self.cond or self.architecture not in (INR, STYLEGAN2)

    @property
    def name(self) -> str:
        """What reports call the generator."""
        return self.architecture

    @property
    def inr_resolution(self) -> int:
        """The side at which the mapping's styles draw, and the discriminator judges."""
        return self.resolution

    @property
    def num_ws(self) -> int:
        """The styles that a picture takes, between which style mixing cuts."""
        return 1

    @property
    def noise_size(self) -> int:
        """The normal random numbers that a picture takes beside its styles."""
        return 0

    @property
    def main_weights(self) -> int:
        """About how many weights the generator has, and never more."""
        return self.latent_size * (self.mapping_layers * self.latent_size + len(self.classes))

    @property
    def widest(self) -> int:
        """About how many numbers its widest layer has for a pixel."""
        return 128


class InrConfig(GeneratorConfig):
    """The settings of the hypernetwork and its INR. The defaults are the paper's."""

    hidden: tuple[int, ...] = setting(
        (64, 32, 32), "Widths of the INR's hidden layers, as in 64,32,32.", 1, 1024
    )
    rank: int | None = setting(10, "Rank of their modulation.", 1, 1024, none="full")
    activation: str = setting(
        "lrelu", "Their activation.", choices=("lrelu", "relu", "tanh", "sine")
    )
    frontend: FrontendConfig = setting(FrontendConfig)

    def check(self) -> None:
        check_integer("the number of hidden layers", len(self.hidden), 1, 16)
        if self.main_weights > _MAX_HYPERNETWORK_WEIGHTS:
            raise UserError(
                f"a hypernetwork of {self.main_weights:,} weights exceeds the limit of "
                f"{_MAX_HYPERNETWORK_WEIGHTS:,}; lower its rank, hidden widths or latent size"
            )

    @property
    def is_new(self) -> bool:
        return super().is_new or self.frontend.circuit.is_new or self.frontend.name == "none"

    @property
    def name(self) -> str:
        return self.frontend.name

    @property
    def num_ws(self) -> int:
        return len(self.hidden) + 1

    @property
    def main_weights(self) -> int:
        shapes = itertools.pairwise((self.frontend.width, *self.hidden))
        predicted = sum(self.rank * (a + b) if self.rank else a * b for a, b in shapes)
        return super().main_weights + self.latent_size * (predicted + self.hidden[-1])

    @property
    def widest(self) -> int:
        return max(self.hidden)


class MultiscaleConfig(InrConfig):
    """The settings of the multi-scale INR: the plain one's, and those of its upsampler."""

    architecture: str = MULTISCALE
    lattice: int = setting(
        32, "Side at which multiscale's INR draws, below its upsampler.  [default: 32]", 8, 128
    )
    level_widths: tuple[int, ...] = setting(
        (96, 64, 48, 32, 16),
        "Widths of the upsampler's levels, from a quarter of that side up. The last repeats.",
        4,
        1024,
    )

    def check(self) -> None:
        super().check()
        check_integer("the number of level widths", len(self.level_widths), 1, 16)

    @property
    def name(self) -> str:
        return f"{MULTISCALE} {self.frontend.name}"

    @property
    def inr_resolution(self) -> int:
        return self.lattice if self.lattice < self.resolution else self.resolution // 2

    @property
    def sides(self) -> list[int]:
        """The side of each level's lattice. The last level has only its noise on one."""
        own = self.inr_resolution
        finer = range(((self.resolution - 1) // own).bit_length() + 1)
        return [*(own >> x for x in range(COARSE_LEVELS, 0, -1)), *(own << x for x in finer)]

    @property
    def widths(self) -> list[int]:
        given = self.level_widths
        return [given[min(index, len(given) - 1)] for index in range(len(self.sides))]

    @property
    def level_frontends(self) -> list[FrontendConfig]:
        """Each level's front end. They start at half the INR's frequencies, and rise."""
        rising = (self.frontend.bandwidth / 2 * 1.5**x for x in range(len(self.sides)))
        narrow = dataclasses.replace(self.frontend, width=min(self.frontend.width, _LEVEL_FEATURES))
        return [dataclasses.replace(narrow, bandwidth=min(x, _MAX_BANDWIDTH)) for x in rising]

    @property
    def noise_size(self) -> int:
        return sum(side**2 for side in self.sides)

    @property
    def main_weights(self) -> int:
        first, second, third, *_, last = widths = self.widths
        encoder = 16 * second * (first + third)
        return super().main_weights + encoder + sum(9 * x**2 for x in widths[:-1]) + last**2

    @property
    def widest(self) -> int:
        return self.widths[-1]


class BatchNormConfig(InrConfig):
    """The settings of the INR with BatchNorm, which are the plain one's."""

    architecture: str = BATCH_NORM

    @property
    def name(self) -> str:
        return f"{BATCH_NORM}-{self.activation}-{self.frontend.name}"


class ConvConfig(GeneratorConfig):
    """The settings of StyleGAN2's generator. The defaults give the paper's 1.38M parameters."""

    # Stated again, so that a preset's own do not carry over.
    latent_size: int = 256
    mapping_layers: int = 8
    architecture: str = STYLEGAN2
    width: int = setting(
        96, "Channels of stylegan2.  [default: 96]", 1, 1024, flag="generator_width"
    )

    def check(self) -> None:
        if self.resolution.bit_count() != 1:
            raise UserError(
                f"{STYLEGAN2} doubles its size, so resolution must be a power of two, "
                f"not {self.resolution}"
            )

    @property
    def sides(self) -> list[int]:
        """The side of each 3x3 convolution's output."""
        doublings = range(1, (self.resolution // FIRST_SIDE).bit_length())
        return [FIRST_SIDE, *(FIRST_SIDE << count for count in doublings for _ in range(2))]

    @property
    def num_ws(self) -> int:
        return len(self.sides) + len(self.sides[::2])

    @property
    def noise_size(self) -> int:
        return sum(side**2 for side in self.sides)

    @property
    def main_weights(self) -> int:
        return super().main_weights + len(self.sides) * 9 * self.width**2

    @property
    def widest(self) -> int:
        return self.width


GENERATORS.builtin_configs += [InrConfig, MultiscaleConfig, BatchNormConfig, ConvConfig]


class DiscriminatorConfig(Config):
    """The settings of a discriminator."""

    name: str = setting(
        "residual",
        "residual, which is StyleGAN2's, or light, for CPUs.",
        flag="discriminator",
        parts=DISCRIMINATORS,
    )
    width: int = setting(
        128, "Channels of its last convolution.", 8, 1024, flag="discriminator_width"
    )
