"""The generator: a hypernetwork that makes an INR's parameters, and a front end that feeds it."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_choice, check_integer
from qiren.networks.gan import fast_inr, inr
from qiren.networks.gan.frontends import FRONTENDS, FrontendConfig
from qiren.networks.gan.generator import MappedConfig, MappedGenerator
from qiren.networks.gan.modulation import HiddenModulation, OutputModulation
from qiren.quantum.circuit import Circuit
from qiren.torch_utils.grids import pixel_grid

_MAX_HYPERNETWORK_WEIGHTS = 480_000_000  # So that its files stay within the limits of loading.


@dataclass(frozen=True, kw_only=True)
class GeneratorConfig(MappedConfig):
    """The defaults are the paper's generator. A rank of None means full modulation."""

    architecture: ClassVar[str] = "inr"

    hidden: tuple[int, ...] = (64, 32, 32)
    rank: int | None = 10
    activation: str = "lrelu"
    frontend: FrontendConfig = FrontendConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("the number of hidden layers", len(self.hidden), 1, 16)
        for width in self.hidden:
            check_integer("each hidden width", width, 1, 1024)
        if self.rank is not None:
            check_integer("rank", self.rank, 1, 1024)
        check_choice("activation", self.activation, inr.ACTIVATIONS)
        if self.main_weights > _MAX_HYPERNETWORK_WEIGHTS:
            raise UserError(
                f"a hypernetwork of {self.main_weights:,} weights exceeds the limit of "
                f"{_MAX_HYPERNETWORK_WEIGHTS:,}; lower its rank, hidden widths or latent size"
            )

    @property
    def name(self) -> str:
        return self.frontend.name

    @property
    def main_weights(self) -> int:
        """The matrices from z to the modulations: nearly all of a large generator."""
        shapes = itertools.pairwise((self.frontend.width, *self.hidden))
        predicted = sum(self.rank * (a + b) if self.rank else a * b for a, b in shapes)
        mapping = self.mapping_layers * self.latent_size
        return self.latent_size * (mapping + predicted + self.hidden[-1])

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "GeneratorConfig":
        """The inverse of dataclasses.asdict and a trip through JSON."""
        circuit = Circuit(**stored["frontend"]["circuit"])
        frontend = FrontendConfig(**stored["frontend"] | {"circuit": circuit})
        fields: dict[str, Any] = stored | {"frontend": frontend, "hidden": tuple(stored["hidden"])}
        return cls(**fields)


class InrGenerator(MappedGenerator):
    """z -> `style` -> w -> `modulate` -> parameters, which `inr.evaluate` runs on `features`."""

    config: GeneratorConfig
    bf16_gradients = False  # A trainer may allow them.

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__(config)
        size, gain = config.latent_size, inr.ACTIVATIONS[config.activation].gain
        self.layers = nn.ModuleList(
            HiddenModulation(size, inputs, outputs, config.rank, gain)
            for inputs, outputs in itertools.pairwise((config.frontend.width, *config.hidden))
        )
        self.layers.append(OutputModulation(size, config.hidden[-1], config.channels))
        # Built last, so that under one seed front ends of equal width start with the same MLP.
        self.frontend = FRONTENDS[config.frontend.name](config.frontend, config.resolution)

    def modulate(self, styles: Tensor) -> list[inr.Layer]:
        """The INRs' parameters, from one w for each layer: (layers, pictures, latent_size)."""
        return [layer(w) for layer, w in zip(self.layers, styles, strict=True)]

    def features(self, coordinates: Tensor) -> Tensor:
        """(points, 2) to (points, width). They are the same for every picture."""
        features = self.frontend(coordinates)
        name, expected = self.config.frontend.name, (len(coordinates), self.config.frontend.width)
        if (shape := tuple(features.shape)) != expected:
            raise UserError(f"front end {name} gave shape {shape}, not (points, width) {expected}")
        return features

    def forward(self, styles: Tensor) -> Tensor:
        """Images on the training grid, about in [-1, 1]: (pictures, channels, size, size)."""
        size = self.config.resolution
        features = self.features(pixel_grid(size, size, self.device))
        layers, activation = self.modulate(styles), self.config.activation
        colours = fast_inr.evaluate(layers, features, activation, self.bf16_gradients)
        return colours.unflatten(2, (size, size))
