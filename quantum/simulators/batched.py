"""Many circuits at many points, as matrix products that autograd can follow to any order.

An upload is diagonal, and a parameter layer is the same at every point. On few qubits a layer is
multiplied out into one matrix. On more, each block's rotations are a few small Kronecker factors.

`weights` is (circuits, *circuit.weight_shape) and `angles` is (circuits, qubits, points). `tilts`,
(circuits, qubits), are the angles of RX gates before the measurement. A state is complex, of shape
(circuits, states, points).
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.tables import entangler_tables, z_table
from qiren.torch_utils.devices import without_autocast

MAX_DENSE_QUBITS = 5
_MAX_FACTOR_QUBITS = 4


def simulate(
    circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None = None
) -> Tensor:
    """<Z> of each circuit's qubits: (circuits, qubits, points)."""
    return measure(circuit, final_state(circuit, weights, angles, tilts))


def measure(circuit: Circuit, state: Tensor) -> Tensor:
    circuits, _, points = state.shape
    parts = torch.view_as_real(state).flatten(2)
    z_values = z_table(circuit.qubits, parts.dtype, parts.device)
    with without_autocast(parts.device):  # It leaves the complex products alone by itself.
        signed = z_values.T.expand(circuits, -1, -1) @ (parts * parts)
    real, imaginary = signed.unflatten(2, (points, 2)).unbind(3)
    return real + imaginary


def final_state(
    circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None = None
) -> Tensor:
    evolve = _evolve_densely if circuit.qubits <= MAX_DENSE_QUBITS else _evolve_by_factors
    state = evolve(circuit, _rotations(weights), angles)
    return (
        state if tilts is None else _rotate(kronecker_factors(_rotations(_rx_as_rot(tilts))), state)
    )


def all_rotations(weights: Tensor, tilts: Tensor | None) -> Tensor:
    """The blocks' angles in a row, and any tilts as one more: (circuits, stages, qubits, 3)."""
    blocks = weights.flatten(1, 2)
    return blocks if tilts is None else torch.cat([blocks, _rx_as_rot(tilts)[:, None]], dim=1)


def _rx_as_rot(angles: Tensor) -> Tensor:
    """The angles (phi, theta, omega), on a new last axis, of the Rot that equals RX(angle)."""
    quarter_turn = torch.full_like(angles, math.pi / 2)
    return torch.stack([quarter_turn, angles, -quarter_turn], dim=-1)


def _evolve_densely(circuit: Circuit, rotations: Tensor, angles: Tensor) -> Tensor:
    unentangled = functools.reduce(_kronecker, rotations.unbind(-3)).unbind(2)
    blocks = [_entangle(circuit, block, matrix) for block, matrix in enumerate(unentangled)]
    first, *layers = functools.reduce(lambda earlier, later: later @ earlier, blocks).unbind(1)
    upload = phase_table(angles)
    state = first[..., :1]  # The first layer acts on |0...0>.
    for layer in layers:
        state = layer @ (upload * state)
    return state


def _evolve_by_factors(circuit: Circuit, rotations: Tensor, angles: Tensor) -> Tensor:
    factors = [factor.flatten(1, 2).unbind(1) for factor in kronecker_factors(rotations)]
    upload = phase_table(angles)
    # Until the first upload, one column stands for all points.
    state = torch.eye(2**circuit.qubits, 1, dtype=upload.dtype, device=upload.device)
    state = state.expand(len(angles), -1, -1)
    for step, block_factors in enumerate(zip(*factors, strict=True)):
        layer, block = divmod(step, circuit.blocks)
        if layer > 0 and block == 0:
            state = upload * state
        state = _entangle(circuit, block, _rotate(block_factors, state))
    return state


def phase_table(angles: Tensor) -> Tensor:
    """The diagonal of RZ(angle) on each qubit, up to a phase.

    It multiplies phases, because a sum of large angles would round away their last digits.
    """
    phases = _phase(angles)
    by_qubit = torch.stack([torch.ones_like(phases), phases], dim=2).unbind(1)
    return _outer_product(by_qubit)


def _outer_product(vectors: Sequence[Tensor]) -> Tensor:
    """The vectors' outer product over axis 1.

    It goes by halves, so that only the last product is large.
    """
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    left, right = _outer_product(vectors[:half]), _outer_product(vectors[half:])
    return (left[:, :, None] * right[:, None]).flatten(1, 2)


def _entangle(circuit: Circuit, block: int, state: Tensor) -> Tensor:
    """Apply a block's entanglers, on the second axis from the end."""
    sources, signs = entangler_tables(circuit, state.device)
    if circuit.entangler == "cnot":
        return state.index_select(-2, sources[block].long())
    return state * signs[block, :, None].to(state.dtype) if circuit.pairs(block) else state


def _rotate(factors: Sequence[Tensor], state: Tensor) -> Tensor:
    """Apply Kronecker factors, each (circuits, size, size), in the order of their qubits."""
    circuits, states, points = state.shape
    before = 1
    for factor in factors:
        size = factor.shape[-1]
        after = states // (before * size) * points
        state = factor[:, None] @ state.reshape(circuits, before, size, after)
        before *= size
    return state.reshape(circuits, states, points)


def kronecker_factors(rotations: Tensor) -> list[Tensor]:
    groups = rotations.tensor_split(math.ceil(rotations.shape[-3] / _MAX_FACTOR_QUBITS), dim=-3)
    return [functools.reduce(_kronecker, group.unbind(-3)) for group in groups]


def _rotations(weights: Tensor) -> Tensor:
    """The matrices of Rot, (..., 2, 2), for angles of shape (..., 3)."""
    phi, theta, omega = (weights / 2).unbind(-1)
    diagonal = _phase(-phi - omega) * theta.cos()
    off_diagonal = _phase(omega - phi) * theta.sin()
    entries = [diagonal, -off_diagonal.conj(), off_diagonal, diagonal.conj()]
    return torch.stack(entries, dim=-1).unflatten(-1, (2, 2))


def _phase(angle: Tensor) -> Tensor:
    """exp(i angle). On a CPU this is several times as fast as a complex exp or torch.polar."""
    return torch.complex(angle.cos(), angle.sin())


def _kronecker(left: Tensor, right: Tensor) -> Tensor:
    product = left[..., :, None, :, None] * right[..., None, :, None, :]
    return product.flatten(-4, -3).flatten(-2)
