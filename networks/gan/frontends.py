"""Front ends: the blocks that turn coordinates into the INR's input features."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_integer, check_number
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.planar import simulate_on_plane
from qiren.quantum.spectrum import real_series, sum_series
from qiren.torch_utils.grids import grid_variance

_MAX_SERIES_TERMS = 2500


@dataclass(frozen=True, kw_only=True)
class FrontendConfig:
    """Which front end, how many features it gives, and the scale of its starting frequencies."""

    name: str = "qiren"
    width: int = 8
    bandwidth: float = 1.0
    circuit: Circuit = Circuit()

    def __post_init__(self) -> None:
        if self.name not in FRONTENDS:
            raise UserError(
                f"frontend must be one of {', '.join(FRONTENDS)}, not {self.name!r}; "
                "for one of your own, run or import the file that registers it"
            )
        check_integer("frontend-width", self.width, 1, 1024)
        check_number("bandwidth", self.bandwidth, 0.001, 1000)
        FRONTENDS[self.name].check(self)


class Frontend(nn.Module):
    """Maps coordinates, (points, 2) in [-1, 1], to features, (points, config.width).

    A point's features must depend on that point alone: not on the other points, on chance or on
    train/eval mode. `resolution` is the size of the training grid.
    """

    uses_circuit = False  # Whether it reads config.circuit, and so takes --qubits and the like.

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__()

    @classmethod
    def check(cls, config: FrontendConfig) -> None:
        """Raise UserError for settings that this front end cannot take."""

    def forward(self, coordinates: Tensor) -> Tensor:
        raise NotImplementedError


FRONTENDS: dict[str, type[Frontend]] = {}
_FrontendClass = TypeVar("_FrontendClass", bound=type[Frontend])


def register_frontend(name: str) -> Callable[[_FrontendClass], _FrontendClass]:
    """A class decorator that offers a Frontend as `--frontend NAME` and lets its models load."""

    def register(frontend: _FrontendClass) -> _FrontendClass:
        # A notebook may define its own class again, but a built-in name keeps its meaning.
        if name in FRONTENDS and FRONTENDS[name].__module__ == __name__:
            raise UserError(f"{name} is a built-in front end; choose another name")
        FRONTENDS[name] = frontend
        return frontend

    return register


class GridNormLinear(nn.Module):
    """BatchNorm(W x) of Eq. 7, with the exact statistics of the training grid.

    They follow from W, so nothing is tracked, and no other grid can disturb them.
    """

    def __init__(self, outputs: int, resolution: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, 2))
        self.gain = nn.Parameter(torch.full((outputs,), float(gain)))
        self.shift = nn.Parameter(torch.zeros(outputs))
        self.grid_variance = grid_variance(resolution)

    def slopes(self) -> Tensor:
        """Of each output along x and y, with the normalisation folded in: (outputs, 2)."""
        variance = self.weight.square().sum(1) * self.grid_variance
        return self.weight * (self.gain * (variance + 1e-5).rsqrt())[:, None]

    def forward(self, coordinates: Tensor) -> Tensor:
        """(points, 2) to (outputs, points)."""
        return torch.addmm(self.shift[:, None], self.slopes(), coordinates.T)


class AngleFrontend(Frontend):
    """Each feature is a periodic function of its own angles, one for each qubit (Eq. 7)."""

    uses_circuit = True

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__(config, resolution)
        self.circuit = config.circuit
        inputs = config.width * self.circuit.qubits
        self.linear = GridNormLinear(inputs, resolution, config.bandwidth)

    @classmethod
    def check(cls, config: FrontendConfig) -> None:
        # Every state of every circuit is kept for the backward pass.
        check_integer("qubits", config.circuit.qubits, 1, 8)
        config.circuit.check_entangles()

    @torch.no_grad()
    def limit_bandwidth(self, limit: float) -> None:
        """The normalisation leaves the gain alone to decide how fast an angle turns."""
        self.linear.gain.clamp_(-limit, limit)


def has_angles(name: str) -> bool:
    return issubclass(FRONTENDS.get(name, Frontend), AngleFrontend)


@register_frontend("qiren")
class QuantumFrontend(AngleFrontend):
    """`width` circuits side by side, each measured on qubit 0 (Eq. 8)."""

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__(config, resolution)
        self.weights = nn.Parameter(torch.randn(config.width, *self.circuit.weight_shape))

    def forward(self, coordinates: Tensor) -> Tensor:
        affine = torch.cat([self.linear.slopes(), self.linear.shift[:, None]], dim=1)
        affine = affine.view(-1, self.circuit.qubits, 3)
        return simulate_on_plane(self.circuit, self.weights, affine, coordinates).T


@register_frontend("circuit-series")
class CircuitSeries(AngleFrontend):
    """Each circuit's Fourier series (Eq. 19), with free coefficients in the place of its gates.

    It holds every function that the circuits do and, under one seed, starts as the same one.
    """

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__(config, resolution)
        weights = torch.randn(config.width, *self.circuit.weight_shape)
        self.coefficients = nn.Parameter(real_series(self.circuit, weights))

    @classmethod
    def check(cls, config: FrontendConfig) -> None:
        super().check(config)
        terms = (2 * config.circuit.uploads + 1) ** config.circuit.qubits
        check_integer("a series' terms, (2 uploads + 1)^qubits,", terms, 1, _MAX_SERIES_TERMS)

    def forward(self, coordinates: Tensor) -> Tensor:
        angles = self.linear(coordinates).unflatten(0, (-1, self.circuit.qubits))
        return sum_series(self.coefficients, angles, self.circuit.uploads).T


@register_frontend("rff")
class RandomFourier(Frontend):
    """cos(2 pi M x) and sin(2 pi M x), with M drawn from N(0, bandwidth^2) and frozen (Eq. 1)."""

    frequencies: Tensor
    learned = False

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__(config, resolution)
        frequencies = torch.randn(config.width // 2, 2) * config.bandwidth
        if self.learned:
            self.frequencies = nn.Parameter(frequencies)
        else:
            self.register_buffer("frequencies", frequencies)

    @classmethod
    def check(cls, config: FrontendConfig) -> None:
        if config.width % 2:
            raise UserError(
                f"{config.name} pairs sines with cosines, so frontend-width must be even, "
                f"not {config.width}"
            )

    def forward(self, coordinates: Tensor) -> Tensor:
        phases = 2 * math.pi * self.frequencies @ coordinates.T
        return torch.cat([phases.cos(), phases.sin()]).T


@register_frontend("lff")
class LearnedFourier(RandomFourier):
    """The same features, with M trained: like QIREN, it chooses its own frequencies."""

    learned = True


@register_frontend("siren")
class Siren(Frontend):
    """SIREN's first layer, sin(omega (W x + b)), with omega = bandwidth (Sitzmann et al. 2020)."""

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__(config, resolution)
        self.omega = config.bandwidth
        self.linear = nn.Linear(2, config.width)
        nn.init.uniform_(self.linear.weight, -1 / 2, 1 / 2)  # Plus or minus 1 / inputs.

    def forward(self, coordinates: Tensor) -> Tensor:
        return torch.sin(self.omega * self.linear(coordinates))


class _RidgeFrontend(Frontend):
    """Eq. 7's layer, for a classical activation in the place of the circuits."""

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__(config, resolution)
        self.linear = GridNormLinear(config.width, resolution, config.bandwidth)
        # Without a shift, every unit would bend along a line through the picture's centre.
        reach = config.bandwidth / math.sqrt(grid_variance(resolution))
        nn.init.uniform_(self.linear.shift, -reach, reach)


@register_frontend("tanh")
class Tanh(_RidgeFrontend):
    def forward(self, coordinates: Tensor) -> Tensor:
        return torch.tanh(self.linear(coordinates)).T


@register_frontend("relu")
class Relu(_RidgeFrontend):
    def forward(self, coordinates: Tensor) -> Tensor:
        return torch.relu(self.linear(coordinates)).T
