"""The slow, obvious simulator: one circuit, one gate at a time. Faster ones must agree with it."""

import torch
from torch import Tensor

from qiren.quantum.circuit import Circuit

TWO_QUBIT_GATES = {
    "cnot": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]],
    "cz": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, -1]],
}


def simulate_reference(circuit: Circuit, weights: Tensor, angles: Tensor) -> Tensor:
    """<Z> of each qubit, (points, qubits), from `angles` of that shape and one set of weights."""
    state = angles.new_zeros((len(angles), 2**circuit.qubits), dtype=angles.dtype.to_complex())
    state[:, 0] = 1
    state = state.unflatten(1, [2] * circuit.qubits)

    for name, qubits, place in circuit.gates():
        if name == "rot":
            phi, theta, omega = weights[place]
            matrix = rz(omega) @ ry(theta) @ rz(phi)
        elif name == "upload":
            matrix = rz(angles[:, qubits[0]])
        else:
            matrix = state.new_tensor(TWO_QUBIT_GATES[name])
        state = apply_gate(state, matrix, *qubits)

    return torch.stack([measure_z(state, qubit) for qubit in range(circuit.qubits)], dim=1)


def rz(angle: Tensor) -> Tensor:
    return torch.diag_embed(torch.stack([(-0.5j * angle).exp(), (0.5j * angle).exp()], dim=-1))


def rx(angle: Tensor) -> Tensor:
    cos, sin = (angle / 2).cos() + 0j, -1j * (angle / 2).sin()
    return torch.stack([cos, sin, sin, cos], dim=-1).unflatten(-1, (2, 2))


def ry(angle: Tensor) -> Tensor:
    cos, sin = (angle / 2).cos(), (angle / 2).sin()
    return torch.stack([cos, -sin, sin, cos], dim=-1).unflatten(-1, (2, 2)) + 0j


def apply_gate(state: Tensor, gate: Tensor, *qubits: int) -> Tensor:
    """Apply one matrix, or one per point, to a state of shape (points, 2, ..., 2)."""
    axes = [1 + qubit for qubit in qubits]
    front = list(range(1, 1 + len(qubits)))
    moved = state.movedim(axes, front)
    columns = moved.reshape(len(state), 2 ** len(qubits), 2 ** (state.ndim - 1 - len(qubits)))
    return (gate @ columns).reshape(moved.shape).movedim(front, axes)


def measure_z(state: Tensor, qubit: int) -> Tensor:
    probabilities = (state * state.conj()).real.movedim(1 + qubit, 1)
    marginal = probabilities.unsqueeze(-1).flatten(2).sum(2)
    return marginal[:, 0] - marginal[:, 1]
