"""What Z and the entanglers do to basis states, as tables that the simulators share."""

import torch
from torch import Tensor

from qiren.quantum.circuit import Circuit
from qiren.torch_utils.tracing import cached_constant


@cached_constant
def z_table(qubits: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Z of each qubit on each basis state: (states, qubits)."""
    return (1 - 2 * _bits(qubits, device)).to(dtype)


@cached_constant
def entangler_tables(circuit: Circuit, device: torch.device) -> tuple[Tensor, Tensor]:
    """The entanglers' action on basis states, as two int32 tables: sources and signs.

    Block k's entanglers take a state to signs[k] * state[sources[k]].
    """
    bits = _bits(circuit.qubits, device)
    states = torch.arange(len(bits), device=device)
    sources, signs = [], []
    for block in range(circuit.blocks):
        source, sign = states, torch.ones_like(states)
        for control, target in circuit.pairs(block):
            if circuit.entangler == "cnot":
                source = source[states ^ (bits[:, control] << (circuit.qubits - 1 - target))]
            else:
                sign = sign * (1 - 2 * bits[:, control] * bits[:, target])
        sources.append(source)
        signs.append(sign)
    return torch.stack(sources).int(), torch.stack(signs).int()


def _bits(qubits: int, device: torch.device) -> Tensor:
    places = 2 ** torch.arange(qubits - 1, -1, -1, device=device)  # ONNX has no shift of these.
    return torch.arange(2**qubits, device=device)[:, None] // places % 2
