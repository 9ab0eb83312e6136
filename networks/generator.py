"""The generator: a hypernetwork that makes an INR's parameters, and a front end that feeds it."""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_choice, check_integer, check_number
from qiren.networks import fast_inr, inr
from qiren.networks.frontends import FRONTENDS, FrontendConfig
from qiren.networks.layers import Dense
from qiren.networks.modulation import HiddenModulation, OutputModulation
from qiren.quantum.circuit import Circuit
from qiren.torch_utils.grids import pixel_grid

_LATENTS_FOR_MEAN_STYLE = 8192
_MAX_HYPERNETWORK_WEIGHTS = 480_000_000  # So that its files stay within the limits of loading.


@dataclass(frozen=True, kw_only=True)
class GeneratorConfig:
    """The defaults are the paper's generator. A rank of None means full modulation."""

    resolution: int = 32
    channels: int = 3
    latent_size: int = 256
    mapping_layers: int = 8
    mapping_rate: float = 0.01
    hidden: tuple[int, ...] = (64, 32, 32)
    rank: int | None = 10
    activation: str = "lrelu"
    frontend: FrontendConfig = FrontendConfig()

    def __post_init__(self) -> None:
        check_integer("resolution", self.resolution, 16, 256)
        if self.channels not in (1, 3):
            raise UserError(f"channels must be 1 or 3, not {self.channels!r}")
        check_integer("latent-size", self.latent_size, 1, 1024)
        check_integer("mapping-layers", self.mapping_layers, 1, 16)
        check_number("mapping-rate", self.mapping_rate, 1e-4, 10)
        check_integer("the number of hidden layers", len(self.hidden), 1, 16)
        for width in self.hidden:
            check_integer("each hidden width", width, 1, 1024)
        if self.rank is not None:
            check_integer("rank", self.rank, 1, 1024)
        check_choice("activation", self.activation, inr.ACTIVATIONS)
        if self.hypernetwork_weights > _MAX_HYPERNETWORK_WEIGHTS:
            raise UserError(
                f"a hypernetwork of {self.hypernetwork_weights:,} weights exceeds the limit of "
                f"{_MAX_HYPERNETWORK_WEIGHTS:,}; lower its rank, hidden widths or latent size"
            )

    @property
    def hypernetwork_weights(self) -> int:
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


class InrGenerator(nn.Module):
    """z -> `style` -> w -> `modulate` -> parameters, which `inr.evaluate` runs on `features`."""

    mean_style: Tensor

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config = config
        size, gain = config.latent_size, inr.ACTIVATIONS[config.activation].gain
        self.mapping = nn.Sequential()
        for _ in range(config.mapping_layers):
            self.mapping.append(Dense(size, size, activate=True, rate=config.mapping_rate))
        self.layers = nn.ModuleList(
            HiddenModulation(size, inputs, outputs, config.rank, gain)
            for inputs, outputs in itertools.pairwise((config.frontend.width, *config.hidden))
        )
        self.layers.append(OutputModulation(size, config.hidden[-1], config.channels))
        # Built last, so that under one seed front ends of equal width start with the same MLP.
        self.frontend = FRONTENDS[config.frontend.name](config.frontend, config.resolution)
        self.register_buffer("mean_style", torch.zeros(size))

    @property
    def device(self) -> torch.device:
        return self.mean_style.device

    def is_copy_of(self, other: "InrGenerator") -> bool:
        if self is other or self.config != other.config:
            return self is other
        pairs = zip(self.state_dict().values(), other.state_dict().values(), strict=True)
        return all(torch.equal(own, others.to(own)) for own, others in pairs)

    def style(self, z: Tensor) -> Tensor:
        """(pictures, latent_size) to w of the same shape."""
        return self.mapping(z * (z.square().mean(1, keepdim=True) + 1e-8).rsqrt())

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
        colours = fast_inr.evaluate(self.modulate(styles), features, self.config.activation)
        return colours.unflatten(2, (size, size))

    @torch.no_grad()
    def update_mean_style(self) -> None:
        """Measure the centre of truncation for the present weights."""
        shape = (_LATENTS_FOR_MEAN_STYLE, self.config.latent_size)
        z = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
        self.mean_style.copy_(self.style(z.to(self.device)).mean(0))
