"""The fixed random circuit of a quanvolution, and its plain simulation."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from qiren.quantum.simulators.reference import State, z_values

ROTATIONS = ("rx", "ry", "rz")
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
            name = ROTATIONS[random.randint(len(ROTATIONS))]
            gates.append(FixedGate(name, (random.randint(qubits),), random.uniform(0, math.tau)))
            rotations += 1
    return tuple(gates)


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
    state = State.start(len(qubits), False, angles[None])
    for place, qubit in enumerate(qubits):
        state = state.turned("ry", place, angles[None, :, qubit])
    for name, own, angle in gates:
        turn = None if angle is None else angles.new_full((1, 1), angle)
        state = state.after(name, list(map(qubits.index, own)), turn)
    return z_values(state.probabilities())[0, list(map(qubits.index, outputs))].T
