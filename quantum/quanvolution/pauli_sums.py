"""A fixed circuit's outputs as polynomials in the sines and cosines of its input angles.

Taken backwards through its light cone, a measurement of Z becomes a sum of Pauli strings. On the
state RY(t)|0>, X has the mean sin t, Y has 0 and Z has cos t, so each string is a plain product.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qiren.quantum.gates import pauli_transfer, unitary
from qiren.quantum.quanvolution.random_circuit import FixedGate

MAX_STRINGS = 2**18  # Of one output. Deep circuits pass it, and are left to a state vector.

# A string is a number in base 4, with the digit 0 to 3 for I, X, Y or Z on each qubit.
_X, _Y, _Z = 1, 2, 3

_Sum = tuple[NDArray[np.int64], NDArray[np.float64]]


@dataclass(frozen=True)
class PauliSums:
    """A fixed circuit's outputs as weighted sums of products of sines and cosines.

    `factors`, (most factors, terms), are rows of [1, sin of each angle, cos of each angle].
    `weights`, (outputs, terms), are zero for the outputs in `left_out`, whose sums grew too long.
    """

    factors: Tensor
    weights: Tensor
    left_out: tuple[int, ...]

    @classmethod
    def of(cls, gates: Sequence[FixedGate], qubits: int) -> "PauliSums":
        sums = {output: _pull_back(gates, output) for output in range(qubits)}
        found = {output: terms for output, terms in sums.items() if terms}
        strings = np.concatenate([np.zeros(0, np.int64), *(x for x, _ in found.values())])
        weights = np.zeros((qubits, len(strings)))
        owners = [output for output, (x, _) in found.items() for _ in x]
        weights[owners, range(len(strings))] = [w for _, each in found.values() for w in each]

        digits = strings >> 2 * np.arange(qubits)[:, None] & 3
        kept = (digits != _Y).all(0)
        rows = 1 + np.arange(qubits)[:, None]
        factors = ((digits == _X) * rows + (digits == _Z) * (qubits + rows))[:, kept]
        most = np.count_nonzero(factors, axis=0).max(initial=1)
        return cls(
            torch.from_numpy(np.sort(factors, axis=0)[-most:]),
            torch.from_numpy(weights[:, kept]),
            tuple(output for output in sums if output not in found),
        )

    def __call__(self, angles: Tensor) -> Tensor:
        """<Z> of each qubit, (points, qubits), from angles of the same shape."""
        columns = angles.mT
        values = torch.cat([torch.ones_like(columns[:1]), columns.sin(), columns.cos()])
        rows = (values.index_select(0, factor) for factor in self.factors.to(angles.device))
        return (self.weights.to(angles) @ functools.reduce(torch.mul, rows)).mT


def _pull_back(gates: Sequence[FixedGate], output: int) -> _Sum | None:
    """U* Z U as Pauli strings and their weights, or None if there come to be too many."""
    strings, weights = np.array([_Z << 2 * output], np.int64), np.ones(1)
    for gate in reversed(gates):
        shifts, shape = [2 * qubit for qubit in gate.qubits], [4] * len(gate.qubits)
        before = np.ravel_multi_index([strings >> shift & 3 for shift in shifts], shape)
        if not before.any():  # Outside the light cone.
            continue
        shares = _transfer(gate)[before]
        terms, after = np.nonzero(shares)
        strings, weights = strings[terms], weights[terms] * shares[terms, after]
        for shift, digit in zip(shifts, np.unravel_index(after, shape), strict=True):
            strings = strings & ~(3 << shift) | digit << shift
        strings, places = np.unique(strings, return_inverse=True)
        weights = np.bincount(places, weights).astype(np.float64)
        if len(strings) > MAX_STRINGS:
            return None
    return strings, weights


@functools.lru_cache(1024)
def _transfer(gate: FixedGate) -> NDArray[np.float64]:
    return pauli_transfer(unitary(gate.name, gate.angle or 0.0))
