"""Choosing a wiring under which the one measured qubit sees all the angles."""

from dataclasses import replace

import torch

from qiren.quantum.circuit import WIRINGS, Circuit
from qiren.quantum.simulators.choice import simulate

_ROUNDING = 1e-9


def well_wired(circuit: Circuit) -> Circuit:
    """The circuit with its own wiring, unless another lets qubit 0 see more angles."""
    options = (
        replace(circuit, wiring=wiring) for wiring in dict.fromkeys((circuit.wiring, *WIRINGS))
    )
    return max(options, key=_count_angles_seen)


def _count_angles_seen(circuit: Circuit) -> int:
    """The number of angles that can move <Z> of qubit 0.

    Under random weights, an angle that can move it does.
    """
    random, qubits = torch.Generator().manual_seed(0), circuit.qubits
    weights = torch.randn(1, *circuit.weight_shape, generator=random, dtype=torch.float64)
    moved = 1 + torch.eye(qubits, qubits + 1, dtype=torch.float64)  # The last point moves none.
    values = simulate(circuit.ideal, weights, moved[None], None, "torch")[0, 0]
    return int(((values[:-1] - values[-1]).abs() > _ROUNDING).sum())
