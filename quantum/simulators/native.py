"""The native CPU kernel, kernel.cpp, as a differentiable torch operation."""

import ctypes
import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qiren.dnnlib.console import log
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators import batched
from qiren.quantum.simulators.tables import entangler_tables
from qiren.torch_utils import higher_order
from qiren.torch_utils.native_code import BuildError, load_library

_SOURCE = Path(__file__).with_name("kernel.cpp")
_C_TYPES = {torch.float32: "float", torch.float64: "double"}
_MAX_KEPT_BYTES = 2**26  # Larger last states are computed again in the backward pass.
_MAX_TILES_PER_TASK = 512  # Bounds the rounding in a task's running sums.


class _Job(ctypes.Structure):
    _SIZES = (
        *("circuits", "points", "stages", "blocks", "layers", "tasks_per_circuit", "threads"),
        *("qubit_stride", "point_stride"),
    )
    _ARRAYS = (
        *("sources", "signs", "rotations", "cosines", "sines", "last_states", "values"),
        *("angle_gradients", "rotation_gradients", "coordinates", "affine", "affine_gradients"),
    )
    _fields_ = (
        *((name, ctypes.c_int64) for name in _SIZES),
        *((name, ctypes.c_void_p) for name in _ARRAYS),
    )


def simulate(circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None) -> Tensor:
    """<Z> of all qubits from the native kernel, as `batched.simulate` gives it.

    Call it only where `obstacle` finds none.
    """
    circuits, qubits, _ = angles.shape
    # The kernel reads raw memory.
    assert (weights.shape, qubits) == ((circuits, *circuit.weight_shape), circuit.qubits)
    assert weights.dtype == angles.dtype and weights.is_cpu and angles.is_cpu
    assert tilts is None or (tilts.shape, tilts.dtype) == ((circuits, qubits), angles.dtype)
    return _Simulation.apply(circuit, weights, angles, tilts)


def obstacle(circuit: Circuit, angles: Tensor) -> str | None:
    """Why the kernel cannot run on these angles, if it cannot. The first call builds it."""
    if angles.device.type != "cpu":
        return "it runs only on a CPU or one of NVIDIA's GPUs"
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
    """The kernel for this number of qubits and dtype, or the reason why there is none.

    Loading from the cache is silent. A build, or a slower path, is announced.
    """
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
    log.warning(line)


class _Simulation(torch.autograd.Function):
    """The kernel's simulation as an autograd function.

    Each torch operation here costs about 1% of a pass of 8 qubits at 1,024 points.
    """

    @staticmethod
    def forward(
        ctx: Any, circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None
    ) -> Tensor:
        ctx.call = call = Call(circuit, weights, tilts, angles.shape[2], angles.stride(1) == 1)
        cosines, sines = call.packed(angles.cos()), call.packed(angles.sin())
        values = call.like_the_angles(angles)
        keep = any(ctx.needs_input_grad) and call.state_size * angles.itemsize <= _MAX_KEPT_BYTES
        last_states = angles.new_empty(call.state_size) if keep else None
        call.run("forward", cosines=cosines, sines=sines, last_states=last_states, values=values)
        ctx.save_for_backward(weights, angles, tilts, cosines, sines, last_states)
        return values

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        weights, angles, tilts, cosines, sines, last_states = ctx.saved_tensors
        call = ctx.call
        if higher_order.is_needed(grad_output):
            twin = functools.partial(batched.simulate, call.circuit, tilts=tilts)
            return None, *higher_order.gradients(twin, [weights, angles], grad_output), None

        by_task = call.for_each_task(call.rotations)
        angle_gradients = call.like_the_angles(grad_output)
        inputs = {"values": grad_output, "cosines": cosines, "sines": sines}
        # Hooks on saved tensors may hand them back with other strides.
        inputs = {name: call.packed(tensor) for name, tensor in inputs.items()}
        outputs = {"angle_gradients": angle_gradients, "rotation_gradients": by_task}
        call.run("backward", last_states=last_states, **inputs, **outputs)
        by_stage = by_task.sum(1) if tilts is None else by_task[:, :, :-1].sum(1)
        return None, by_stage.view(weights.shape), angle_gradients, None


class Call:
    """What the two passes share: the kernel, its constant inputs and the division of work."""

    def __init__(
        self,
        circuit: Circuit,
        weights: Tensor,
        tilts: Tensor | None,
        points: int,
        qubits_run_fastest: bool = False,
    ) -> None:
        library = _kernel(circuit.qubits, weights.dtype).library
        assert library
        self.library, self.circuit = library, circuit
        self.rotations = batched.all_rotations(weights, tilts).contiguous()
        self.sources, self.signs = entangler_tables(circuit, weights.device)

        circuits, qubits = len(weights), circuit.qubits
        # Whichever of qubits and points runs fastest stays so, which saves transposing.
        within = (1, qubits) if qubits_run_fastest else (points, 1)
        self.strides = (qubits * points, *within)
        lanes, threads = library.lanes(), torch.get_num_threads()
        tiles = math.ceil(points / lanes)
        self.state_size = circuits * tiles * lanes * 2 * 2**circuit.qubits
        even_shares = threads // math.gcd(threads, circuits)
        tasks = even_shares * math.ceil(tiles / (even_shares * _MAX_TILES_PER_TASK))
        self.job = _Job(
            circuits=circuits,
            points=points,
            stages=self.rotations.shape[1],
            blocks=circuit.blocks,
            layers=circuit.uploads + 1,
            tasks_per_circuit=min(tasks, tiles),
            threads=threads,
            qubit_stride=self.strides[1],
            point_stride=self.strides[2],
            sources=self.sources.data_ptr() if circuit.entangler == "cnot" else None,
            signs=self.signs.data_ptr(),
            rotations=self.rotations.data_ptr(),
        )

    def for_each_task(self, tensor: Tensor) -> Tensor:
        """Room for partial sums of the gradient of a (circuits, ...) tensor, along a new axis 1."""
        return tensor.new_empty(len(tensor), self.job.tasks_per_circuit, *tensor.shape[1:])

    def like_the_angles(self, tensor: Tensor) -> Tensor:
        return tensor.new_empty_strided(tensor.shape, self.strides)

    def packed(self, tensor: Tensor) -> Tensor:
        same = tensor.stride() == self.strides
        return tensor if same else self.like_the_angles(tensor).copy_(tensor)

    def run(self, direction: str, **arrays: Tensor | None) -> None:
        job = _Job.from_buffer_copy(self.job)
        for name, array in arrays.items():
            setattr(job, name, None if array is None else array.data_ptr())
        if not getattr(self.library, direction)(ctypes.byref(job)):
            raise MemoryError("the circuit kernel ran out of memory")
