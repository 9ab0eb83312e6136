"""Estimates of <Z> from a finite number of measurements. Shapes are those of batched.py."""

import torch
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.errors import check_integer
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.batched import final_state
from qiren.torch_utils.devices import for_float64

_AMPLITUDES_AT_ONCE = 2**21


@torch.no_grad()
def estimate(
    circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None, shots: int
) -> Tensor:
    """An estimate of each qubit's <Z> from `shots` measurements.

    Each shot measures all qubits, so their errors are correlated as on a device.
    """
    check_integer("shots", shots, 1, 10**9)
    values = torch.empty_like(angles)
    at_once = max(_AMPLITUDES_AT_ONCE // (len(angles) * 2**circuit.qubits), 1)
    for part in slices(angles.shape[2], at_once):
        state = final_state(circuit, weights, angles[..., part], tilts)
        probabilities = state.abs().to(for_float64(state.device)).double().square()
        values[..., part] = (1 - 2 * _count_ones(probabilities, shots) / shots).to(values.dtype)
    return values


def _count_ones(probabilities: Tensor, shots: int) -> Tensor:
    """The number of shots in which each qubit reads 1.

    Shots are dealt out qubit by qubit, given the bits so far, at a cost free of their number.
    """
    marginals = [probabilities]
    while marginals[-1].shape[1] > 2:
        marginals.append(marginals[-1].unflatten(1, (-1, 2)).sum(2))
    counts = torch.full_like(probabilities[:, :1], shots)
    ones_by_qubit = []
    for marginal in reversed(marginals):
        zero, one = marginal.unflatten(1, (-1, 2)).unbind(2)
        ones = torch.binomial(counts, torch.where(zero + one == 0, 0, one / (zero + one)))
        counts = torch.stack([counts - ones, ones], dim=2).flatten(1, 2)
        ones_by_qubit.append(ones.sum(1))
    return torch.stack(ones_by_qubit, dim=1)
