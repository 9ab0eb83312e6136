"""The same circuits on TorchQuantum, gate by gate. Shapes are those of batched.py."""

from types import ModuleType

import torch
from torch import Tensor

from qiren.dnnlib.errors import UserError
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.batched import measure


def simulate_with_torchquantum(
    circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None
) -> Tensor:
    if angles.dtype != torch.float32:
        raise UserError(f"TorchQuantum computes only in float32, not in {angles.dtype}")
    torchquantum = import_torchquantum()
    states = []
    for index, (own_weights, own_angles) in enumerate(zip(weights, angles, strict=True)):
        device = torchquantum.QuantumDevice(
            circuit.qubits, bsz=angles.shape[2], device=angles.device
        )
        for name, qubits, place in circuit.gates():
            if name == "rot":
                device.rot(wires=qubits[0], params=own_weights[place][None])
            elif name == "upload":
                device.rz(wires=qubits[0], params=own_angles[qubits[0], :, None])
            else:
                getattr(device, name)(wires=list(qubits))
        for qubit, tilt in enumerate(() if tilts is None else tilts[index]):
            device.rx(wires=qubit, params=tilt.view(1, 1))
        states.append(device.get_states_1d().T)
    return measure(circuit, torch.stack(states))


def import_torchquantum() -> ModuleType:
    try:
        import torchquantum
    except ImportError as error:
        raise UserError(
            f"TorchQuantum cannot be imported ({error}); install QIREN with its extra: "
            "pip install '.[torchquantum]'"
        ) from error
    return torchquantum
