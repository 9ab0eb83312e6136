"""`inr.evaluate` on the native CPU kernel, inr_kernel.cpp, wherever that applies."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qiren.dnnlib.console import log
from qiren.networks.gan import inr
from qiren.networks.layers import LEAKY_SLOPE
from qiren.torch_utils import higher_order
from qiren.torch_utils.native_code import BuildError, load_library
from qiren.torch_utils.tracing import is_traced

_SOURCE = Path(__file__).with_name("inr_kernel.cpp")
_SLOPES = {"lrelu": LEAKY_SLOPE, "relu": 0.0}
_MAX_WEIGHTS = 2**17  # Of one picture. The kernel counts on their staying in the cache.
_MAX_PARTIAL_SUMS = 2**27  # Each task of the backward pass has its own gradient of the features.
_MAX_THREADS_PER_TASK = 4  # With more of them idle, torch is the faster.


class _Job(ctypes.Structure):
    _SIZES = ("pictures", "points", "layers", "tasks", "threads", "bf16")
    _ARRAYS = (
        *("widths", "weights", "biases", "features", "colours"),
        *("weight_gradients", "bias_gradients", "feature_gradients"),
    )
    _fields_ = (
        *((name, ctypes.c_int64) for name in _SIZES),
        ("slope", ctypes.c_double),
        *((name, ctypes.c_void_p) for name in _ARRAYS),
    )


def evaluate(
    layers: Sequence[inr.Layer], features: Tensor, activation: str, bf16_gradients: bool = False
) -> Tensor:
    """Run each picture's MLP on the same (points, width) features: (pictures, channels, points).

    `bf16_gradients` lets the kernel's backward pass multiply in bfloat16, where the CPU can.
    """
    tensors = [features, *(tensor for layer in layers for tensor in layer)]
    if (
        all(x.is_cpu and x.dtype == torch.float32 and x.numel() for x in tensors)
        and not is_traced(*tensors)
        and _suits_the_kernel(layers, features, any(x.requires_grad for x in tensors))
        and has_kernel_for(activation, sum(weight.shape[1:].numel() for weight, _ in layers))
    ):
        return _Evaluation.apply(activation, bf16_gradients, *tensors)
    return inr.evaluate(layers, features, activation)


def has_kernel_for(activation: str, weights: int) -> bool:
    """Whether the kernel can run an MLP with this activation and this many weights a picture."""
    return activation in _SLOPES and weights <= _MAX_WEIGHTS and _library() is not None


def _suits_the_kernel(layers: Sequence[inr.Layer], features: Tensor, trained: bool) -> bool:
    pictures = len(layers[0].weight)
    busy_threads = _MAX_THREADS_PER_TASK * _backward_tasks(pictures, features)
    return not (trained and torch.is_grad_enabled()) or busy_threads >= torch.get_num_threads()


def _backward_tasks(pictures: int, features: Tensor) -> int:
    """The number of tasks in the backward pass, each of which takes whole pictures."""
    return min(torch.get_num_threads(), pictures, max(_MAX_PARTIAL_SUMS // features.numel(), 1))


@functools.cache
def _library() -> ctypes.CDLL | None:
    """The kernel's library, or None if it cannot be built with OpenMP.

    OpenMP shares torch's threads. On one thread of many, the kernel would be the slower way.
    """
    try:
        return load_library(_SOURCE, ["-fopenmp"])[0]
    except BuildError as error:
        log.warning(f"The INR runs in plain torch, which is slower: {error}.")
        return None


class _Evaluation(torch.autograd.Function):
    """The kernel's MLP as an autograd function.

    Its tensors are the features, then each layer's weight and bias.
    """

    @staticmethod
    def forward(
        ctx: Any, activation: str, bf16: bool, features: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.activation, ctx.bf16 = activation, bf16
        ctx.save_for_backward(features, *parameters)
        pictures, channels, _ = parameters[-2].shape
        assert features.shape[1] == parameters[0].shape[2]
        colours = features.new_empty(pictures, channels, len(features))
        arrays = {"features": features.T.contiguous(), "colours": colours}
        _run("forward", activation, parameters, torch.get_num_threads(), arrays, {})
        return colours

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        features, *parameters = ctx.saved_tensors
        if higher_order.is_needed(grad_output):
            twin = functools.partial(_twin, ctx.activation)
            return None, None, *higher_order.gradients(twin, [features, *parameters], grad_output)

        library = _library()
        assert library
        width, tasks = features.shape[1], _backward_tasks(len(grad_output), features)
        padded = functional.pad(features, (0, -width % library.lanes())).contiguous()
        by_task = padded.new_zeros(tasks if ctx.needs_input_grad[2] else 0, *padded.shape)
        weights = [weight.new_empty(weight.shape) for weight in parameters[::2]]
        biases = [weight.new_empty(weight.shape[:2]) for weight in weights]
        arrays = {
            "features": padded,
            "colours": grad_output.contiguous(),
            "feature_gradients": by_task,
        }
        lists = {"weight_gradients": weights, "bias_gradients": biases}
        _run("backward", ctx.activation, parameters, tasks, arrays, lists, ctx.bf16)
        by_layer = (x for w, b in zip(weights, biases, strict=True) for x in (w, b.sum(0)))
        return None, None, by_task.sum(0)[:, :width] if len(by_task) else None, *by_layer


def _run(
    direction: str,
    activation: str,
    parameters: Sequence[Tensor],
    tasks: int,
    arrays: Mapping[str, Tensor],
    gradients: Mapping[str, Sequence[Tensor]],
    bf16: bool = False,
) -> None:
    weights, biases = ([x.contiguous() for x in parameters[start::2]] for start in (0, 1))
    pictures, channels, points = arrays["colours"].shape
    widths = [*(weight.shape[2] for weight in weights), channels]
    # The kernel reads raw memory.
    assert [x.shape for x in biases] == [(outputs,) for outputs in widths[1:]]
    assert [x.shape[:2] for x in weights] == [(pictures, outputs) for outputs in widths[1:]]

    lists = {
        name: (ctypes.c_void_p * len(weights))(*(x.data_ptr() for x in tensors))
        for name, tensors in {"weights": weights, "biases": biases, **gradients}.items()
    }
    sizes = (ctypes.c_int64 * len(widths))(*widths)
    job = _Job(
        pictures=pictures,
        points=points,
        layers=len(weights),
        tasks=tasks,
        threads=torch.get_num_threads(),
        bf16=bf16,
        slope=_SLOPES[activation],
        widths=ctypes.addressof(sizes),
        **{name: array.data_ptr() for name, array in arrays.items() if array.numel()},
        **{name: ctypes.addressof(pointers) for name, pointers in lists.items()},
    )
    if not getattr(_library(), direction)(ctypes.byref(job)):
        raise MemoryError("the INR's kernel ran out of memory")


def _twin(activation: str, features: Tensor, *parameters: Tensor) -> Tensor:
    layers = list(map(inr.Layer, parameters[::2], parameters[1::2]))
    return inr.evaluate(layers, features, activation)
