import itertools

import pennylane as qml
import pytest
import torch


@pytest.fixture(scope="session")
def pennylane_values():
    """The circuit from PennyLane's own gates and templates; Circuit.pairs takes no part."""

    def values(circuit, weights, angles, tilts=()):
        wires = list(range(circuit.qubits))
        gate = {"cnot": qml.CNOT, "cz": qml.CZ, "none": None}[circuit.entangler]

        def parameter_layer(blocks):
            if gate and circuit.wiring != "chain" and circuit.qubits > 1:
                ranges = [1] * circuit.blocks if circuit.wiring == "ring" else None
                qml.StronglyEntanglingLayers(blocks, wires, ranges=ranges, imprimitive=gate)
                return
            for block in blocks:
                for wire in wires:
                    qml.Rot(*block[wire], wires=wire)
                for pair in itertools.pairwise(wires) if gate else ():
                    gate(wires=pair)

        @qml.qnode(qml.device("default.qubit", wires=wires), interface="torch")
        def run():
            parameter_layer(weights[0])
            for layer in weights[1:]:
                for wire in wires:
                    qml.RZ(angles[..., wire], wires=wire)
                parameter_layer(layer)
            for wire, tilt in enumerate(tilts):
                qml.RX(tilt, wires=wire)
            return [qml.expval(qml.Z(wire)) for wire in wires]

        return torch.stack(run(), dim=-1)

    return values
