"""A circuit as a QNode of PennyLane's, which can run on any of its devices."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from qiren.dnnlib.errors import needing_extra
from qiren.quantum.circuit import DEPOLARIZE, UPLOAD, Circuit

_NAMES = {"h": "Hadamard", "rot": "Rot", "rxx": "IsingXX", "ryy": "IsingYY", "rzz": "IsingZZ"}


def to_qnode(
    circuit: Circuit,
    weights: Tensor,
    draw_tilts: Callable[[], Tensor | None],
    observables: Sequence[str],
    device: Any,
    **options: Any,
) -> Any:
    """A QNode from angles, (qubits,) or (points, qubits), to a value for each observable."""
    with needing_extra("pennylane", "to_pennylane"):
        import pennylane as qml

    wires = range(circuit.qubits)

    def run(angles: Tensor) -> list[Any]:
        for name, qubits, place in circuit.gates():
            if name == UPLOAD:
                getattr(qml, f"R{circuit.encoding.upper()}")(angles[..., qubits[0]], qubits)
            elif name == DEPOLARIZE:
                for wire in qubits:
                    qml.DepolarizingChannel(circuit.depolarizing, wire)
            else:
                own = weights[place] if place else ()
                getattr(qml, _NAMES.get(name, name.upper()))(*own, wires=qubits)
        for wire, tilt in enumerate(() if (tilts := draw_tilts()) is None else tilts[0]):
            qml.RX(tilt, wire)
        for wire in wires if circuit.readout_error else ():
            # Whatever axis is then measured, this flips its bit with the chance of the error.
            qml.DepolarizingChannel(1.5 * circuit.readout_error, wire)
        return [qml.expval(qml.pauli.string_to_pauli_word(x)) for x in observables]

    if device is None:
        device = (
            "default.mixed" if circuit.depolarizing or circuit.readout_error else "default.qubit"
        )
    device = qml.device(device, wires=wires) if isinstance(device, str) else device
    return qml.QNode(run, device, **({"shots": circuit.shots} if circuit.shots else {}) | options)
