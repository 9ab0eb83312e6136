"""Front ends: the blocks that turn coordinates into the INR's input features."""

import math
import zlib
from typing import Any

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_integer
from qiren.networks.encodings import FourierFeatures, normalised_slopes
from qiren.networks.gan.config import FRONTENDS, FrontendConfig
from qiren.quantum.measurement import one_qubit_read
from qiren.quantum.simulators.planar import simulate_on_plane
from qiren.quantum.spectrum import real_series, sum_series
from qiren.torch_utils.devices import check_shape, seeded
from qiren.torch_utils.grids import grid_variance

_MAX_SERIES_TERMS = 2500


class Frontend(nn.Module):
    """A map from coordinates, (points, 2) in [-1, 1], to features, (points, config.width).

    A point's features must depend on that point alone: not on the other points, on chance or on
    train/eval mode. `resolution` is the size of the training grid.
    """

    Config = FrontendConfig
    uses_circuit = False  # Whether it reads config.circuit, and so takes --qubits and the like.

    def __init__(self, config: FrontendConfig, resolution: int, **layer: Any) -> None:
        super().__init__(**layer)  # For a subclass that is also a shared layer.

    @classmethod
    def check(cls, config: FrontendConfig) -> None:
        """Raise UserError for settings that this front end cannot take."""

    def forward(self, coordinates: Tensor) -> Tensor:
        raise NotImplementedError


register_frontend = FRONTENDS.register


def features_of(frontend: Frontend, config: FrontendConfig, coordinates: Tensor) -> Tensor:
    """The front end's output, (points, width), with the shapes checked."""
    check_shape("coordinates", coordinates, None, 2)
    features, expected = frontend(coordinates), (len(coordinates), config.width)
    if (shape := tuple(features.shape)) != expected:
        raise UserError(
            f"front end {config.name} gave shape {shape}, not (points, width) {expected}"
        )
    return features


class GridNormLinear(nn.Module):
    """BatchNorm(W x) of Eq. 7, with the exact statistics of the training grid."""

    def __init__(self, outputs: int, resolution: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, 2))
        self.gain = nn.Parameter(torch.full((outputs,), float(gain)))
        self.shift = nn.Parameter(torch.zeros(outputs))
        self.grid_variance = grid_variance(resolution)

    def slopes(self) -> Tensor:
        """Each output's slopes along x and y, with the normalisation folded in: (outputs, 2)."""
        return normalised_slopes(self.weight, self.gain, self.grid_variance)

    def forward(self, coordinates: Tensor) -> Tensor:
        """Map coordinates, (points, 2), to (outputs, points)."""
        return torch.addmm(self.shift[:, None], self.slopes(), coordinates.T)


class AngleFrontend(Frontend):
    """A front end whose features are periodic functions of angles (Eq. 7).

    Each feature has its own angles, one for each qubit.
    """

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
        if config.circuit.depolarizing:
            check_integer("qubits, under depolarizing,", config.circuit.qubits, 1, 6)
        config.circuit.check_entangles()

    @torch.no_grad()
    def limit_bandwidth(self, limit: float) -> None:
        """Cap how fast each angle turns, by clamping its gain.

        The normalisation leaves the gain alone to decide that.
        """
        self.linear.gain.clamp_(-limit, limit)


def has_angles(name: str) -> bool:
    return issubclass(FRONTENDS.find(name), AngleFrontend)


@register_frontend("qiren")
class QuantumFrontend(AngleFrontend):
    """`width` circuits side by side, each measured on qubit 0 (Eq. 8).

    Shots are drawn from `shot_seed` and the points, so all pictures share one measurement.
    """

    shot_seed = 0

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__(config, resolution)
        self.weights = nn.Parameter(torch.randn(config.width, *self.circuit.weight_shape))

    def forward(self, coordinates: Tensor) -> Tensor:
        affine = torch.cat([self.linear.slopes(), self.linear.shift[:, None]], dim=1)
        affine = affine.view(-1, self.circuit.qubits, 3)
        values = simulate_on_plane(self.circuit, self.weights, affine, coordinates)
        if not self.circuit.shots:
            return one_qubit_read(self.circuit, values).T
        seed = zlib.crc32(coordinates.detach().cpu().contiguous().numpy().data, self.shot_seed)
        with seeded(seed, values.device):
            return one_qubit_read(self.circuit, values).T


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
        if config.circuit != config.circuit.ideal:
            raise UserError(f"noise and shots are for circuits, and {config.name} is classical")
        terms = (2 * config.circuit.uploads + 1) ** config.circuit.qubits
        check_integer("a series' terms, (2 uploads + 1)^qubits,", terms, 1, _MAX_SERIES_TERMS)

    def forward(self, coordinates: Tensor) -> Tensor:
        angles = self.linear(coordinates).unflatten(0, (-1, self.circuit.qubits))
        return sum_series(self.coefficients, angles, self.circuit.uploads).T


@register_frontend("rff")
class RandomFourier(Frontend, FourierFeatures):
    """Fourier features whose frequencies are frozen."""

    learned = False

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        layer = {"inputs": 2, "outputs": config.width, "bandwidth": config.bandwidth}
        super().__init__(config, resolution, learned=self.learned, **layer)

    @classmethod
    def check(cls, config: FrontendConfig) -> None:
        if config.width % 2:
            raise UserError(
                f"{config.name} pairs sines with cosines, so frontend-width must be even, "
                f"not {config.width}"
            )

    def forward(self, coordinates: Tensor) -> Tensor:
        return FourierFeatures.forward(self, coordinates.T).T


@register_frontend("lff")
class LearnedFourier(RandomFourier):
    """Fourier features with M trained: like QIREN, they choose their own frequencies."""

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


@register_frontend("none")
class Coordinates(Frontend):
    """The two coordinates themselves, times the bandwidth."""

    def __init__(self, config: FrontendConfig, resolution: int) -> None:
        super().__init__(config, resolution)
        self.bandwidth = config.bandwidth

    @classmethod
    def check(cls, config: FrontendConfig) -> None:
        if config.width != 2:
            raise UserError(f"without a front end, frontend-width must be 2, not {config.width}")

    def forward(self, coordinates: Tensor) -> Tensor:
        return self.bandwidth * coordinates
