"""State-vector simulation of many small circuits at many points, as one batched computation.

A parameter layer is the same at every point, so it is multiplied out into one matrix per circuit.
An upload is diagonal. A pass is then one product and one matrix product per upload.
"""

import functools

import torch
from torch import Tensor

from qiren.quantum.circuit import Circuit


def simulate(circuit: Circuit, weights: Tensor, angles: Tensor, measured: int) -> Tensor:
    """<Z> of the first `measured` qubits of each circuit: (circuits, measured, points).

    `weights` is (circuits, *circuit.weight_shape) and `angles` is (circuits, qubits, points).
    """
    z_values, entanglers = _constants(circuit, angles.dtype, angles.device)
    first, *later = _layer_matrices(weights, entanglers).unbind(1)
    upload = _phase((-0.5 * z_values).expand(len(angles), -1, -1) @ angles)

    state = first[..., :1]  # The first layer acts on |0...0>.
    for layer in later:
        state = layer @ (upload * state)

    squares = torch.view_as_real(state).square().flatten(2)
    signed = z_values.T[:measured].expand(len(angles), -1, -1) @ squares
    real, imaginary = signed.unflatten(2, (angles.shape[2], 2)).unbind(3)
    return real + imaginary


def _phase(angle: Tensor) -> Tensor:
    """exp(i angle). On a CPU this is several times as fast as a complex exp or torch.polar."""
    return torch.complex(angle.cos(), angle.sin())


def _layer_matrices(weights: Tensor, entanglers: Tensor) -> Tensor:
    """Each parameter layer as a unitary: (circuits, layers, states, states)."""
    phi, theta, omega = (weights / 2).unbind(-1)
    diagonal = _phase(-phi - omega) * theta.cos()
    off_diagonal = _phase(omega - phi) * theta.sin()
    entries = [diagonal, -off_diagonal.conj(), off_diagonal, diagonal.conj()]
    rotations = torch.stack(entries, dim=-1).unflatten(-1, (2, 2))
    blocks = entanglers @ functools.reduce(_kronecker, rotations.unbind(-3))
    return functools.reduce(lambda earlier, later: later @ earlier, blocks.unbind(2))


def _kronecker(left: Tensor, right: Tensor) -> Tensor:
    product = left[..., :, None, :, None] * right[..., None, :, None, :]
    return product.flatten(-4, -3).flatten(-2)


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)  # Training may later reuse what was cached while sampling.
def _constants(circuit: Circuit, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Z on the basis states, (states, qubits), and the entanglers, (blocks, states, states)."""
    states = torch.arange(2**circuit.qubits, device=device)
    shifts = torch.arange(circuit.qubits - 1, -1, -1, device=device)
    bits = (states[:, None] >> shifts) & 1

    matrices = []
    for block in range(circuit.blocks):
        matrix = torch.eye(len(states), dtype=dtype.to_complex(), device=device)
        for control, target in circuit.pairs(block):
            if circuit.entangler == "cnot":
                matrix = matrix[states ^ (bits[:, control] << shifts[target])]
            else:
                matrix = matrix * (1 - 2 * bits[:, control] * bits[:, target])[:, None]
        matrices.append(matrix)
    return (1 - 2 * bits).to(dtype), torch.stack(matrices)
