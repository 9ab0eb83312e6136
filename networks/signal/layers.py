"""Layers of the models that fit one signal. Each maps (features, points) to (features, points)."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qiren.networks.encodings import NORM_EPSILON, normalised_slopes
from qiren.quantum import measurement
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.choice import random_angles
from qiren.torch_utils.devices import for_float64
from qiren.torch_utils.grids import grid_variance

_LARGEST_EXPONENT = 20  # Far smaller numbers would slow a CPU down.


class Affine(nn.Module):
    """The layer scale (W x + b), with W from U(-bound, bound).

    By default it starts as torch.nn.Linear does.
    """

    def __init__(
        self, inputs: int, outputs: int, scale: float = 1.0, bound: float | None = None
    ) -> None:
        super().__init__()
        usual = 1 / math.sqrt(inputs)
        bound = usual if bound is None else bound
        self.weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-usual, usual))
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, x, alpha=self.scale, beta=self.scale)


class NormAffine(nn.Module):
    """BatchNorm(W x + b) of Eq. 7. Evaluation uses the statistics that `freeze` measured.

    The normalisation cancels b. It is kept so that parameters count as in the paper.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.affine = Affine(inputs, outputs)
        self.gain = nn.Parameter(torch.full((outputs,), float(gain)))
        self.shift = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("variance", torch.ones(outputs))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = (None, None) if self.training else (self.mean, self.variance)
        rows = self.affine(x)[None]
        return F.batch_norm(
            rows, mean, variance, self.gain, self.shift, self.training, eps=NORM_EPSILON
        )[0]

    def freeze(self, inputs: Iterable[Tensor]) -> None:
        """Take the exact statistics of all these batches together."""
        zeros = self.mean.to(for_float64(self.mean.device)).double() * 0
        count, sums, squares = 0, zeros, zeros.clone()
        for batch in inputs:
            rows = self.affine(batch).to(zeros.device).double()
            count += rows.shape[1]
            sums += rows.sum(1)
            squares += rows.square().sum(1)
        self.mean.copy_(sums / count)
        self.variance.copy_((squares / count - (sums / count).square()).clamp(min=0))


class GridNormAffine(nn.Module):
    """NormAffine on coordinates, whose statistics follow from the weights and the grid's size.

    A batch's own would jitter every phase, by radians at the frequencies of a sound.
    """

    variances: Tensor

    def __init__(self, size: Sequence[int], gains: Tensor, shifts: Tensor) -> None:
        super().__init__()
        self.affine = Affine(len(size), len(gains))
        self.gain = nn.Parameter(gains)
        self.shift = nn.Parameter(shifts)
        variances = torch.tensor([grid_variance(side) for side in size])
        self.register_buffer("variances", variances, persistent=False)

    def forward(self, coordinates: Tensor) -> Tensor:
        slopes = normalised_slopes(self.affine.weight, self.gain, self.variances)
        return torch.addmm(self.shift[:, None], slopes, coordinates)


class Circuits(nn.Module):
    """Circuits side by side, from their angles to <Z> of all their qubits (Eq. 8)."""

    _fixed: Callable[[Tensor], Tensor] | None = None

    def __init__(self, circuit: Circuit, count: int) -> None:
        super().__init__()
        self.circuit = circuit
        self.weights = nn.Parameter(random_angles(count, *circuit.weight_shape))
        # How they are run, which is no part of the model.
        self.backend = "auto"
        self.tilts: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        angles = x.unflatten(0, (len(self.weights), -1))
        if self._fixed:
            return self._fixed(angles).flatten(0, 1)
        operands = self.circuit, self.weights, angles, self.tilts
        return measurement.expectations(*operands, backend=self.backend).flatten(0, 1)

    def fix(self) -> None:
        """From now on give exact values for the present weights, in a form that exports well."""
        self._fixed = measurement.fixed(self.circuit, self.weights)


class Gabor(nn.Module):
    """WIRE's layer (Saragadam et al. 2023): exp(i z - |z|^2) of z = scale (W x + b).

    Complex features are their real parts, then their imaginary ones. A first layer takes real ones.
    """

    def __init__(self, inputs: int, outputs: int, scale: float, first: bool) -> None:
        super().__init__()
        self.real = Affine(inputs, outputs, scale)
        self.imaginary = None if first else Affine(inputs, outputs, scale)

    def forward(self, x: Tensor) -> Tensor:
        if self.imaginary is None:
            phase = self.real(x)
            exponent = phase.square()
        else:
            a, b = x.chunk(2)
            phase = self.real(a).addmm(self.imaginary.weight, b, alpha=-self.real.scale)
            decay = self.imaginary(a).addmm(self.real.weight, b, alpha=self.real.scale)
            exponent = phase.square() + decay.square() + decay
        size = (-exponent.clamp(max=_LARGEST_EXPONENT)).exp()
        return torch.cat([size * phase.cos(), size * phase.sin()])


class Fixed(nn.Module):
    """A function without parameters."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)
