"""A circuit's Fourier series (Eq. 17-19).

Each angle enters with the whole frequencies -uploads..uploads and no others, so the discrete
Fourier transform of 2 uploads + 1 values along each angle is the series itself, not an estimate.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.errors import UserError
from qiren.quantum.circuit import Circuit
from qiren.quantum.measurement import expectations
from qiren.quantum.simulators.choice import simulate

_MAX_TERMS = 400_000
_MAX_AMPLITUDES = 2**27  # Over all terms.
_AMPLITUDES_AT_ONCE = 2**20


@torch.no_grad()
def fourier_series(
    circuit: Circuit, weights: Tensor, observables: Sequence[str] | None = None
) -> tuple[Tensor, Tensor]:
    """Frequencies k, (terms, qubits), and complex coefficients c, (terms, observables).

    Without noise, output j at the angles h is the sum of c[:, j] exp(i k . h). `weights` are those
    of one circuit.
    """
    side, qubits = 2 * circuit.uploads + 1, circuit.qubits
    terms = side**qubits
    limit = min(_MAX_TERMS, _MAX_AMPLITUDES // 2**qubits)
    if terms > limit:
        raise UserError(
            f"{qubits} qubits with {circuit.uploads} uploads have {terms:,} Fourier terms; "
            f"at most {limit:,} are computed"
        )
    frequencies = torch.cartesian_prod(*[torch.arange(side) - circuit.uploads] * qubits)
    frequencies = frequencies.view(terms, qubits)
    angles = frequencies.T[None].double() * (2 * math.pi / side)
    exact = weights.to("cpu", torch.float64)[None]
    parts = slices(terms, _AMPLITUDES_AT_ONCE // 2**qubits)
    found = (expectations(circuit.ideal, exact, angles[..., x], None, observables) for x in parts)
    values = torch.cat(list(found), dim=2)[0]

    # One axis at a time: torch's FFT takes at most seven at once.
    series = values.T.reshape(*[side] * qubits, -1)
    for axis in range(qubits):
        centred = torch.fft.ifftshift(series, axis)
        series = torch.fft.fftshift(torch.fft.fft(centred, dim=axis, norm="forward"), axis)
    return frequencies, series.reshape(terms, -1)


@torch.no_grad()
def real_series(circuit: Circuit, weights: Tensor) -> Tensor:
    """<Z> of each circuit's qubit 0, as the coefficients that `sum_series` takes."""
    side, qubits = 2 * circuit.uploads + 1, circuit.qubits
    nodes = torch.arange(side, dtype=torch.float64) * (2 * math.pi / side)
    angles = torch.cartesian_prod(*[nodes] * qubits).view(-1, qubits).T
    values = [
        simulate(circuit, x[None].double(), angles[None], None, "torch")[0, 0] for x in weights
    ]
    series = torch.stack(values).view(-1, *[side] * qubits)
    inverse = _waves(nodes, circuit.uploads).inverse()
    for _ in range(qubits):  # Each turn transforms the first axis, and leaves it last.
        series = series.movedim(1, -1) @ inverse
    return series.flatten(1).to(weights.dtype)


def sum_series(coefficients: Tensor, angles: Tensor, uploads: int) -> Tensor:
    """The value of each Fourier series at each point: (series, points).

    `coefficients` is (series, terms), and `angles` is (series, qubits, points). A term is a product
    of one of 1, cos(k h) and sin(k h) for each qubit, with k up to `uploads`.
    """
    side = 2 * uploads + 1
    first, *others = _waves(angles, uploads).unbind(1)
    sums = coefficients.unflatten(1, (side, -1)).mT @ first
    for waves in others:
        sums = (sums.unflatten(1, (side, -1)) * waves[:, :, None]).sum(1)
    return sums[:, 0]


def _waves(angles: Tensor, uploads: int) -> Tensor:
    """The waves 1, cos(k h) and sin(k h) of angles, (..., points): (..., 2 uploads + 1, points)."""
    phases = [k * angles for k in range(1, uploads + 1)]
    waves = [torch.ones_like(angles), *map(torch.cos, phases), *map(torch.sin, phases)]
    return torch.stack(waves, dim=-2)
