"""The GPU's kernel, triton_kernel.py, as a differentiable torch operation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.console import log
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators import batched
from qiren.quantum.simulators.tables import entangler_tables
from qiren.torch_utils import higher_order
from qiren.torch_utils.tracing import cached_constant

MAX_QUBITS = 8  # Triton's code for a gather grows with the square of the state's length.
_AMPLITUDES, _WARPS = 1024, 4  # Of a program.
_TOLERANCE = 1e-3
_MAX_ANGLES = 2**31  # Of one circuit: the kernel finds a qubit's in 32 bits.

# As one of torch's operations, so that a captured step knows what it reads and writes.
torch.library.define(
    "qiren::circuit",
    "(Tensor rotations, Tensor angles, Tensor[] tables, int layers, Tensor? grad_output) "
    "-> Tensor[]",
)


def simulate(circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None) -> Tensor:
    """<Z> of all qubits, as `batched.simulate` gives it. Call it where `obstacle` finds none."""
    circuits, qubits, _ = angles.shape
    # The kernel reads raw memory.
    assert (weights.shape, qubits) == ((circuits, *circuit.weight_shape), circuit.qubits)
    assert (weights.dtype, weights.device) == (angles.dtype, angles.device)
    assert tilts is None or tilts.shape == (circuits, qubits)
    assert qubits * angles.shape[2] < _MAX_ANGLES
    return _Simulation.apply(circuit, weights, angles, tilts)


def obstacle(circuit: Circuit, like: Tensor) -> str | None:
    """Why the kernel cannot run on such tensors, if it cannot. The first call tries it."""
    if circuit.qubits > MAX_QUBITS:
        return f"on a GPU it takes up to {MAX_QUBITS} qubits"
    return _failure(circuit.qubits, like.dtype, like.device)


@functools.cache
def _failure(qubits: int, dtype: torch.dtype, device: torch.device) -> str | None:
    try:
        _check_against_twin(Circuit(qubits=qubits), dtype, device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton may be missing, or lack a C compiler, or not know the GPU.
        failure = f"Triton fails ({str(error).strip().partition(chr(10))[0]})"
        log.warning(f"Circuits run in plain torch, which is slower: {failure}.")
        return failure
    return None


@torch.inference_mode(False)
@torch.enable_grad()
def _check_against_twin(circuit: Circuit, dtype: torch.dtype, device: torch.device) -> None:
    """Raise RuntimeError unless the kernel's values and gradients are those of plain torch."""
    random = np.random.default_rng(0)
    points = (2, circuit.qubits, (_AMPLITUDES >> circuit.qubits) + 1)  # For two programs.
    drawn = [random.normal(size=x) for x in ((2, *circuit.weight_shape), points, points)]

    def results(simulator: Callable[..., Tensor], **place: Any) -> Tensor:
        weights, angles, pull = (torch.tensor(x, requires_grad=True, **place) for x in drawn)
        values = simulator(circuit, weights, angles, tilts=None)
        gradients = torch.autograd.grad(values, (weights, angles), pull.detach())
        return torch.cat([x.detach().flatten() for x in (values, *gradients)]).cpu()

    found = results(simulate, dtype=dtype, device=device)
    if not (found - results(batched.simulate, device="cpu")).abs().max() < _TOLERANCE:
        raise RuntimeError("its results are wrong")


class _Simulation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None
    ) -> Tensor:
        ctx.circuit = circuit
        ctx.save_for_backward(weights, angles, tilts)
        return _run(circuit, weights, angles, tilts, None)[0]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        weights, angles, tilts = ctx.saved_tensors
        if higher_order.is_needed(grad_output):
            twin = functools.partial(batched.simulate, ctx.circuit, tilts=tilts)
            return None, *higher_order.gradients(twin, [weights, angles], grad_output), None
        by_program, of_angles = _run(ctx.circuit, weights, angles, tilts, grad_output)
        by_stage = (by_program if tilts is None else by_program[:, :, :-1]).sum(1)
        return None, by_stage.view(weights.shape), of_angles, None


def _run(
    circuit: Circuit,
    weights: Tensor,
    angles: Tensor,
    tilts: Tensor | None,
    grad_output: Tensor | None,
) -> list[Tensor]:
    rotations, tables = batched.all_rotations(weights, tilts), _tables(circuit, weights.device)
    return torch.ops.qiren.circuit.default(
        rotations, angles, tables, circuit.uploads + 1, grad_output
    )


@cached_constant
def _tables(circuit: Circuit, device: torch.device) -> list[Tensor]:
    """The entanglers' sources, the inverse of those, and their signs."""
    sources, signs = entangler_tables(circuit, device)
    return [sources, sources.argsort(1).int(), signs]


def _launch(
    rotations: Tensor, angles: Tensor, tables: list[Tensor], layers: int, grad_output: Tensor | None
) -> list[Tensor]:
    """The values or, given their gradient, that of the rotations by program and of the angles."""
    from qiren.quantum.simulators import triton_kernel

    angles, (circuits, qubits, points) = _dense(angles), angles.shape
    tiles = math.ceil(points / (_AMPLITUDES >> qubits))
    result = angles.new_empty_strided(angles.shape, angles.stride())
    if grad_output is None:
        values = by_program = result
    else:
        values = _dense(grad_output)
        by_program = rotations.new_empty(circuits, tiles, *rotations.shape[1:])
    with torch.cuda.device(angles.get_device()):
        triton_kernel.simulate[(circuits * tiles,)](
            *(rotations.contiguous(), angles, values, by_program, result, *tables),
            *(points, rotations.shape[1], len(tables[0]), layers),
            *(*angles.stride()[1:], *values.stride()[1:]),
            QUBITS=qubits,
            PADDED_QUBITS=1 << (qubits - 1).bit_length(),
            POINTS=_AMPLITUDES >> qubits,
            BACKWARD=grad_output is not None,
            num_warps=_WARPS,
        )
    return [result] if grad_output is None else [by_program, result]


def _dense(x: Tensor) -> Tensor:
    """The tensor without gaps. Whichever of qubits and points runs fastest stays so."""
    return x if x.mT.is_contiguous() else x.contiguous()


torch.library.impl("qiren::circuit", ("cpu", "cuda"), _launch)  # A CPU has Triton's interpreter.
