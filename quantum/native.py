"""The native CPU kernel, kernel.cpp, as a differentiable torch operation."""

import ctypes
import functools
import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qiren.quantum import batched
from qiren.quantum.circuit import Circuit
from qiren.quantum.tables import entangler_tables
from qiren.torch_utils.native_code import BuildError, load_library
from qiren.torch_utils.tracing import is_traced

_SOURCE = Path(__file__).with_name("kernel.cpp")
_C_TYPES = {torch.float32: "float", torch.float64: "double"}
_MAX_KEPT_BYTES = 2**26  # Larger last states are computed again in the backward pass.
_MAX_TILES_PER_TASK = 512  # Bounds the rounding in a task's running sums.
_TASKS_PER_THREAD = 2


class _Job(ctypes.Structure):
    _SIZES = ("circuits", "points", "stages", "blocks", "layers", "tasks_per_circuit", "threads")
    _ARRAYS = (
        *("sources", "signs", "rotations", "cosines", "sines", "last_states", "values"),
        *("angle_gradients", "rotation_gradients"),
    )
    _fields_ = (
        *((name, ctypes.c_int64) for name in _SIZES),
        *((name, ctypes.c_void_p) for name in _ARRAYS),
    )


def simulate(circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None) -> Tensor:
    """As batched.simulate, for all qubits. Only where `obstacle` finds none."""
    circuits, qubits, _ = angles.shape
    # The kernel reads raw memory.
    assert (weights.shape, qubits) == ((circuits, *circuit.weight_shape), circuit.qubits)
    assert weights.dtype == angles.dtype and weights.is_cpu and angles.is_cpu
    assert tilts is None or (tilts.shape, tilts.dtype) == ((circuits, qubits), angles.dtype)
    return _Simulation.apply(circuit, weights, angles, tilts)


def obstacle(circuit: Circuit, angles: Tensor) -> str | None:
    """Why the kernel cannot run on these angles, if it cannot. The first call builds it."""
    if angles.device.type != "cpu":
        return "it runs only on a CPU"
    return _kernel(circuit.qubits, angles.dtype).failure


def announce(circuit: Circuit, dtype: torch.dtype) -> None:
    """Say which path the CPU takes, unless building has already said so."""
    _say_once(_kernel(circuit.qubits, dtype).line)


class _Kernel(NamedTuple):
    library: ctypes.CDLL | None
    line: str
    failure: str | None = None


@functools.cache
def _kernel(qubits: int, dtype: torch.dtype) -> _Kernel:
    """Loading from the cache is silent. A build, or a slower path, is announced."""
    size = [f"-DQUBITS={qubits}", f"-DREAL={_C_TYPES[dtype]}"]
    # With OpenMP it shares torch's threads. Apple's compiler, for one, comes without.
    for threading, note in ((["-fopenmp"], ""), ([], ", on one thread: OpenMP is missing")):
        try:
            library, built = load_library(_SOURCE, [*size, *threading])
        except BuildError as error:
            failure = str(error)
            continue
        line = f"Circuits run on the native kernel{note}."
        if built or note:
            _say_once(line)
        return _Kernel(library, line)
    line = f"Circuits run in plain torch, which is slower: {failure}."
    _say_once(line)
    return _Kernel(None, line, failure)


@functools.cache
def _say_once(line: str) -> None:
    logging.getLogger("qiren").warning(line)


class _Simulation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None
    ) -> Tensor:
        call = _Call(circuit, weights, angles, tilts)
        packed = angles.contiguous()
        cosines, sines, values = packed.cos(), packed.sin(), torch.empty_like(packed)
        size = len(angles) * call.tiles * call.lanes * 2 * 2**circuit.qubits
        keep = any(ctx.needs_input_grad) and size * angles.itemsize <= _MAX_KEPT_BYTES
        last_states = angles.new_empty(size) if keep else None
        call.run("forward", cosines=cosines, sines=sines, last_states=last_states, values=values)
        ctx.circuit = circuit
        ctx.save_for_backward(weights, angles, tilts, cosines, sines, last_states)
        return values

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        weights, angles, tilts, cosines, sines, last_states = ctx.saved_tensors
        # The kernel's gradients have no derivatives of their own, and take one `pull` at a time.
        if torch.is_grad_enabled() or is_traced() or not torch._C._has_storage(pull):
            return None, *_gradients_in_torch(ctx.circuit, weights, angles, tilts, pull), None

        call = _Call(ctx.circuit, weights, angles, tilts)
        circuits, *shape = call.rotations.shape
        by_task = torch.zeros(circuits, call.tasks, *shape, dtype=torch.float64, device="cpu")
        angle_gradients = torch.empty_like(cosines)
        inputs = {"cosines": cosines, "sines": sines, "last_states": last_states}
        outputs = {"angle_gradients": angle_gradients, "rotation_gradients": by_task}
        call.run("backward", values=pull.contiguous(), **inputs, **outputs)
        blocks = weights.shape[1] * weights.shape[2]
        weight_gradients = by_task[:, :, :blocks].sum(1).to(weights.dtype).view(weights.shape)
        return None, weight_gradients, angle_gradients, None


def _gradients_in_torch(
    circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None, pull: Tensor
) -> list[Tensor | None]:
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, because the angles may themselves depend on these weights.
        weights, angles = weights.view_as(weights), angles.view_as(angles)
        values = batched.simulate(circuit, weights, angles, tilts=tilts)
    wanted = [tensor for tensor in (weights, angles) if tensor.requires_grad]
    found = iter(torch.autograd.grad(values, wanted, pull, create_graph=differentiable))
    return [next(found) if tensor.requires_grad else None for tensor in (weights, angles)]


class _Call:
    """What the two passes share: the kernel, its rotations and the division of work."""

    def __init__(
        self, circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None
    ) -> None:
        library = _kernel(circuit.qubits, angles.dtype).library
        assert library
        self.library, self.circuit = library, circuit
        self.circuits, _, self.points = angles.shape
        rotations = weights.flatten(1, 2)
        if tilts is not None:
            rotations = torch.cat([rotations, batched.rx_as_rot(tilts)[:, None]], dim=1)
        self.rotations = rotations.contiguous()
        self.lanes = library.lanes()
        self.tiles = math.ceil(self.points / self.lanes)
        self.threads = torch.get_num_threads()
        to_share = math.ceil(_TASKS_PER_THREAD * self.threads / self.circuits)
        self.tasks = min(max(to_share, math.ceil(self.tiles / _MAX_TILES_PER_TASK)), self.tiles)

    def run(self, direction: str, **arrays: Tensor | None) -> None:
        sources, signs = entangler_tables(self.circuit, self.rotations.device)
        arrays |= {"signs": signs, "rotations": self.rotations}
        arrays["sources"] = sources if self.circuit.entangler == "cnot" else None
        job = _Job(
            circuits=self.circuits,
            points=self.points,
            stages=self.rotations.shape[1],
            blocks=self.circuit.blocks,
            layers=self.circuit.uploads + 1,
            tasks_per_circuit=self.tasks,
            threads=self.threads,
            **{name: array.data_ptr() for name, array in arrays.items() if array is not None},
        )
        if not getattr(self.library, direction)(ctypes.byref(job)):
            raise MemoryError("the circuit kernel ran out of memory")
