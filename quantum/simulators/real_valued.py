"""Small circuits in real numbers and few operations, which suits GPUs and compilers.

Each entry of RY is a cosine of its half angle, shifted by 0 or a quarter turn. So an entry of a
block's matrix is a product of cosines and one phase. Shapes are those of batched.py.
"""

import functools
import math

import torch
from torch import Tensor

from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.tables import entangler_tables, z_table


def first_qubit(circuit: Circuit, weights: Tensor, angles: Tensor) -> Tensor:
    """<Z> of qubit 0: (circuits, points)."""
    z = z_table(circuit.qubits, weights.dtype, weights.device)
    blocks = _block_matrices(circuit, weights, z).unbind(2)
    first, *layers = functools.reduce(lambda earlier, later: later @ earlier, blocks).unbind(1)

    phases = z / -2 @ angles
    cos, sin = phases.cos(), phases.sin()
    state = first[..., :1]  # The first layer acts on |0...0>.
    for layer in layers:
        real, imaginary = state.chunk(2, dim=1)
        state = layer @ torch.cat([cos * real - sin * imaginary, sin * real + cos * imaginary], 1)
    return (state.square() * z[:, :1].repeat(2, 1)).sum(1)


def _block_matrices(circuit: Circuit, weights: Tensor, z: Tensor) -> Tensor:
    """Each block's real matrix: (circuits, layers, blocks, 2 states, 2 states).

    It acts on real parts followed by imaginary ones.
    """
    sources, signs = entangler_tables(circuit, weights.device)
    # Axes: block, row, column, qubit. Entanglers only reorder the rows and change their signs.
    z_row, z_column = z[sources][:, :, None], z
    phi, theta, omega = (weights[:, :, :, None, None] / 2).unbind(-1)
    by_qubit = (theta + math.pi / 4 * (z_row - z_column)).cos().unbind(-1)
    size = functools.reduce(torch.mul, by_qubit) * signs[..., None]
    phase = -(omega * z_row + phi * z_column).sum(-1)
    real, imaginary = size * phase.cos(), size * phase.sin()
    return torch.cat([torch.cat([real, -imaginary], -1), torch.cat([imaginary, real], -1)], -2)
