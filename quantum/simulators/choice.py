"""Choosing a simulator. Shapes are those of batched.py."""

import math
from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from qiren.dnnlib.console import log
from qiren.dnnlib.errors import UserError, check_choice, check_number
from qiren.quantum.circuit import BACKENDS, Circuit
from qiren.quantum.simulators import batched, fused, gpu, native, reference
from qiren.quantum.simulators.torchquantum_backend import (
    import_torchquantum,
    simulate_with_torchquantum,
)
from qiren.torch_utils.tracing import is_traced

_SIMULATORS: dict[str, Callable[[Circuit, Tensor, Tensor, Tensor | None], Tensor]] = {
    "torchquantum": simulate_with_torchquantum,
    "native": lambda circuit, weights, angles, tilts: _kernel_of(weights).simulate(
        circuit, weights, angles, tilts
    ),
    "general": reference.simulate,
    "fused": fused.simulate,
    "batched": lambda circuit, weights, angles, tilts: batched.simulate(
        circuit, weights, angles, tilts=tilts
    ),
}


def simulate(
    circuit: Circuit,
    weights: Tensor,
    angles: Tensor,
    tilts: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """<Z> of every qubit before it is read out: (circuits, qubits, points).

    All tensors have one dtype and device.
    """
    return _SIMULATORS[choose(circuit, backend, weights, angles)](circuit, weights, angles, tilts)


def choose(circuit: Circuit, backend: str, *tensors: Tensor) -> str:
    """The name of the simulator for these tensors: that of the first row that applies."""
    check_choice("backend", backend, BACKENDS)
    if backend in ("native", "torchquantum") and not circuit.is_standard:
        raise UserError(
            f"backend {backend} has no other encoding, own gates or depolarizing; leave it at auto"
        )
    table: list[tuple[str, Callable[[], bool]]] = [
        ("general", lambda: is_general(circuit)),
        ("batched", lambda: not all(x.numel() for x in tensors)),
        ("torchquantum", lambda: backend == "torchquantum"),
        ("batched", lambda: is_traced(*tensors)),  # The others hide their work from torch.
        ("native", lambda: backend != "torch" and _has_kernel(circuit, tensors[0], backend)),
        ("fused", lambda: circuit.qubits > batched.MAX_DENSE_QUBITS),
        ("batched", lambda: True),
    ]
    return next(name for name, applies in table if applies())


def is_general(circuit: Circuit) -> bool:
    """Whether only the general simulator will do. ONNX lacks the others' complex numbers."""
    return not circuit.is_standard or torch.compiler.is_exporting()


def _kernel_of(like: Tensor) -> ModuleType:
    return gpu if like.is_cuda else native


def _has_kernel(circuit: Circuit, like: Tensor, backend: str) -> bool:
    obstacle = _kernel_of(like).obstacle(circuit, like)
    if obstacle and backend == "native":
        raise UserError(f"the native kernel cannot be used: {obstacle}")
    return not obstacle


def announce(circuit: Circuit, like: Tensor, backend: str) -> str:
    """The backend that tensors like this one go to, once a logged line has named it."""
    chosen = choose(circuit, backend, like.new_zeros(1))
    if chosen == "torchquantum":
        import_torchquantum()
        log.warning("Circuits run on TorchQuantum.")
    elif like.is_cpu and backend != "torch" and circuit.is_standard:
        native.announce(circuit, like.dtype)
    else:
        way = "on the native kernel" if chosen == "native" else "in plain torch"
        log.warning(f"Circuits run {way}.")
    return chosen if chosen in BACKENDS else "torch"


def random_angles(*shape: int) -> Tensor:
    return 2 * math.pi * torch.rand(shape)


def check_noise(noise: float) -> None:
    check_number("noise", noise, 0, 2 * math.pi)


def draw_tilts(noise: float, qubits: int, weights: Tensor) -> Tensor | None:
    """The noise of Fig. A5: an RX angle from U(0, noise) for each qubit, shared by all points."""
    check_noise(noise)
    return noise * torch.rand_like(weights.new_empty(len(weights), qubits)) if noise else None
