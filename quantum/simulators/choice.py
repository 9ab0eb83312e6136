"""Choosing a simulator. Shapes are those of batched.py."""

import logging
import math

import torch
from torch import Tensor

from qiren.dnnlib.errors import UserError, check_choice, check_number
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators import batched, fused, native
from qiren.quantum.simulators.torchquantum_backend import (
    import_torchquantum,
    simulate_with_torchquantum,
)
from qiren.torch_utils.tracing import is_traced

BACKENDS = ("auto", "native", "torch", "torchquantum")


def simulate(
    circuit: Circuit,
    weights: Tensor,
    angles: Tensor,
    tilts: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """<Z> of every qubit: (circuits, qubits, points). All tensors have one dtype and device."""
    if angles.numel() > 0 and backend == "torchquantum":
        return simulate_with_torchquantum(circuit, weights, angles, tilts)
    if angles.numel() > 0 and not is_traced(weights, angles):
        if choose(circuit, angles, backend) == "native":
            return native.simulate(circuit, weights, angles, tilts)
        if circuit.qubits > batched.MAX_DENSE_QUBITS:
            return fused.simulate(circuit, weights, angles, tilts)
    return batched.simulate(circuit, weights, angles, tilts=tilts)


def choose(circuit: Circuit, like: Tensor, backend: str) -> str:
    """The simulator that tensors like this one go to."""
    check_choice("backend", backend, BACKENDS)
    if backend not in ("auto", "native"):
        return backend
    obstacle = native.obstacle(circuit, like)
    if obstacle and backend == "native":
        raise UserError(f"the native kernel cannot be used: {obstacle}")
    return "torch" if obstacle else "native"


def announce(circuit: Circuit, like: Tensor, backend: str) -> str:
    """As `choose`, and see that one logged line has named the simulator."""
    chosen = choose(circuit, like, backend)
    if chosen == "torchquantum":
        import_torchquantum()
        logging.getLogger("qiren").warning("Circuits run on TorchQuantum.")
    elif backend == "torch" or not like.is_cpu:
        logging.getLogger("qiren").warning("Circuits run in plain torch.")
    else:
        native.announce(circuit, like.dtype)
    return chosen


def random_angles(*shape: int) -> Tensor:
    return 2 * math.pi * torch.rand(shape)


def check_noise(noise: float) -> None:
    check_number("noise", noise, 0, 2 * math.pi)


def draw_tilts(noise: float, weights: Tensor) -> Tensor | None:
    """The noise of Fig. A5: an RX angle from U(0, noise) for each qubit, shared by all points."""
    check_noise(noise)
    return noise * torch.rand_like(weights[:, 0, 0, :, 0]) if noise else None
