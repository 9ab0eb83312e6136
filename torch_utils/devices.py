"""Choosing a device and setting it up."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
import torch

from qiren.dnnlib.errors import UserError

_GPUS = ("cuda", "mps")


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, checked; by default a GPU when there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    match = re.fullmatch(r"cpu|mps|(cuda)(?::(0|[1-9][0-9]*))?", str(name))
    if match is None:
        raise UserError(f"device must be cpu, cuda, cuda:N or mps, not {name!r}")
    if match[1]:
        # device_count() alone also counts GPUs whose driver is too old to use.
        usable = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if int(match[2] or 0) >= usable:
            raise UserError(f"device {name} is not available: PyTorch can use {usable} GPU(s)")
    if match[0] == "mps" and not torch.backends.mps.is_available():
        raise UserError("device mps is not available: PyTorch finds no Apple GPU")
    return torch.device(name)


def for_float64(device: torch.device) -> torch.device:
    """The device, or the CPU if it has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def devices_of_ranks(name: str | None, count: int) -> list[torch.device]:
    """The devices for `count` ranks on this machine."""
    if count == 1:
        return [choose_device(name)]
    return [device_of_rank(name, index) for index in range(count)]


def device_of_rank(name: str | None, local_rank: int) -> torch.device:
    device = choose_device(name)
    if device.index is not None or device.type == "mps":
        raise UserError("several ranks cannot share --device; pick GPUs with CUDA_VISIBLE_DEVICES")
    return device if device.type == "cpu" else choose_device(f"cuda:{local_rank}")


def has_bf16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16.

    Other devices emulate them, which is slow.
    """
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def memory_of(device: torch.device) -> int:
    """The bytes that a GPU has free, or that the machine has and lets this process use."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return min([psutil.virtual_memory().total, *_control_group_limits(Path("/"))])


def _control_group_limits(root: Path) -> Iterator[int]:
    """The memory limits, in bytes, of this process's control groups.

    Containers and Slurm set theirs on the process's group, or on one above it.
    """
    files = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # Of versions 2 and 1.
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents) if controller in files else ():
                file = root / "sys/fs/cgroup" / controller / folder / files[controller]
                if file.is_file() and (text := file.read_text().strip()) != "max":
                    yield int(text)


@contextmanager
def many_steps(device: torch.device) -> Iterator[None]:
    """Use settings that suit many steps of one shape, for as long as those last."""
    if device.type == "cpu":
        # glibc keeps freed blocks up to the size of the largest so far, if that is under 32 MB.
        torch.empty(2**25 - 2**16, dtype=torch.uint8)
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def full_precision() -> Iterator[None]:
    """Compute in true float32 on a GPU within the block.

    By default its convolutions round their inputs to 10 bits (TF32).
    """
    backends = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device without waiting for it.

    A copy from memory that is not pinned may have to wait.
    """
    pin = device.type == "cuda" and tensor.is_cpu
    return (tensor.pin_memory() if pin else tensor).to(device, non_blocking=True)


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, torch.Tensor):
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
        raise UserError(f"{name} must be a torch.Tensor, not {kind}; use torch.as_tensor")


def check_shape(name: str, value: torch.Tensor, *shape: int | None) -> None:
    """Refuse anything but a tensor of this shape, in which None stands for any length."""
    check_tensor(name, value)
    pairs = zip(value.shape, shape, strict=False)
    if value.ndim != len(shape) or any(wanted not in (None, found) for found, wanted in pairs):
        expected = ", ".join("N" if side is None else str(side) for side in shape)
        raise UserError(f"{name} must have shape ({expected}), not {tuple(value.shape)}")


def device_of(module: torch.nn.Module) -> torch.device:
    return next(module.parameters()).device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the CPU's and this device's random numbers, and then give the caller's back."""
    devices = [torch.device("cpu"), *[device] * (device.type in _GPUS)]
    before = [random_state(x) for x in devices]
    try:
        for own in devices:
            set_random_state(torch.Generator(own).manual_seed(seed).get_state(), own)
        yield
    finally:
        for state, own in zip(before, devices, strict=True):
            set_random_state(state, own)


def random_state(device: torch.device) -> torch.Tensor:
    if device.type in _GPUS:
        return torch.get_device_module(device).get_rng_state(device)
    return torch.get_rng_state()


def set_random_state(state: torch.Tensor, device: torch.device) -> None:
    if device.type in _GPUS:
        torch.get_device_module(device).set_rng_state(state, device)
    else:
        torch.set_rng_state(state)


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    if device.type == "meta":  # It has no autocast to turn off.
        return nullcontext()
    return torch.autocast(device.type, enabled=False)
