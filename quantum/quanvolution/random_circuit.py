"""The fixed random circuit of a quanvolution, and its plain simulation."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qiren.quantum.simulators.reference import TWO_QUBIT_GATES, apply_gate, measure_z, rx, ry, rz

ROTATIONS = {"rx": rx, "ry": ry, "rz": rz}
_CNOT_SHARE = 0.3  # As in PennyLane's RandomLayers.


class FixedGate(NamedTuple):
    """One gate of the fixed circuit.

    `name` is rx, ry or rz, with an angle in radians, or cnot, on (control, target).
    """

    name: str
    qubits: tuple[int, ...]
    angle: float | None = None


def draw_gates(qubits: int, layers: int, seed: int) -> tuple[FixedGate, ...]:
    """Random gates on random qubits, until there are `qubits` rotations for each layer."""
    random = np.random.RandomState(seed)  # Its numbers stay the same in every NumPy.
    gates, rotations = [], 0
    while rotations < qubits * layers:
        if qubits > 1 and random.rand() < _CNOT_SHARE:
            gates.append(FixedGate("cnot", tuple(random.choice(qubits, 2, replace=False).tolist())))
        else:
            name = list(ROTATIONS)[random.randint(len(ROTATIONS))]
            gates.append(FixedGate(name, (random.randint(qubits),), random.uniform(0, math.tau)))
            rotations += 1
    return tuple(gates)


def gate_matrix(gate: FixedGate) -> Tensor:
    if gate.angle is None:
        return torch.tensor(TWO_QUBIT_GATES[gate.name], dtype=torch.complex128, device="cpu")
    return ROTATIONS[gate.name](torch.tensor(gate.angle, dtype=torch.float64, device="cpu"))


def light_cone(
    gates: Sequence[FixedGate], outputs: Collection[int]
) -> tuple[list[int], list[FixedGate]]:
    """The qubits and gates that can reach the measurement of these qubits."""
    reached, kept = set(outputs), []
    for gate in reversed(gates):
        if reached.intersection(gate.qubits):
            reached.update(gate.qubits)
            kept.append(gate)
    return sorted(reached), kept[::-1]


def simulate_cone(gates: Sequence[FixedGate], outputs: Sequence[int], angles: Tensor) -> Tensor:
    """<Z> of `outputs`, (points, outputs), after RY(`angles`), (points, qubits), and the gates."""
    qubits, gates = light_cone(gates, outputs)
    state = angles.new_ones(len(angles), 1)
    for qubit in qubits:
        state = (state[:, :, None] * ry(angles[:, qubit])[:, None, :, 0]).flatten(1)
    state = state.unflatten(1, [2] * len(qubits))
    for gate in gates:
        state = apply_gate(state, gate_matrix(gate).to(state), *map(qubits.index, gate.qubits))
    return torch.stack([measure_z(state, qubits.index(qubit)) for qubit in outputs], dim=1)
