"""The processes that share a run, and what they tell each other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from qiren.dnnlib.errors import UserError

# Others wait while rank 0 prepares data or scores a snapshot. A process that dies ends the wait.
_PATIENCE = timedelta(days=7)
_PATIENCE_WITHIN_A_STEP = timedelta(minutes=10)


class LostRankError(UserError):
    pass


@dataclass(frozen=True)
class Ranks:
    """By default, one process on its own. Every rank must make the same calls, in one order."""

    index: int = 0
    count: int = 1
    gradient_group: "distributed.ProcessGroup | None" = None

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over all ranks."""
        if self.count == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        with _in_touch():
            distributed.all_reduce(flat, group=self.gradient_group)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))

    def highest(self, number: int) -> int:
        """Of all ranks' numbers. It goes through the CPU, so no GPU is kept waiting."""
        if self.count == 1:
            return number
        numbers = torch.tensor([number])
        with _in_touch():
            distributed.all_reduce(numbers, distributed.ReduceOp.MAX)
        return int(numbers)

    def from_first(self, content: bytes = b"") -> bytes:
        """Rank 0's bytes. torch's own functions for objects would unpickle what they are sent."""
        length = self.highest(len(content))
        if self.count == 1 or not length:
            return content
        buffer = bytearray(length if self.index else content)
        with _in_touch():
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
        return bytes(buffer)


def launched_ranks() -> tuple[int, int, int] | None:
    """This process's rank, the number of ranks and its GPU, if torchrun or the like started it."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
    if not all(os.environ.get(name, "").isdecimal() for name in names):
        return None
    index, count, gpu = (int(os.environ[name]) for name in names)
    return (index, count, gpu) if count > 1 else None


@contextmanager
def join(index: int, count: int, device: torch.device, meeting: str = "env://") -> Iterator[Ranks]:
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    try:
        distributed.init_process_group("gloo", meeting, _PATIENCE, count, index)
    except (ValueError, RuntimeError) as error:
        raise UserError(f"rank {index} cannot reach the others: {_gist(error)}") from error
    try:
        if Ranks(index, count).highest(on_gpu) + Ranks(index, count).highest(not on_gpu) > 1:
            raise UserError("some ranks have a GPU and some have none")
        with _in_touch():
            backend = "nccl" if on_gpu else "gloo"
            group = distributed.new_group(timeout=_PATIENCE_WITHIN_A_STEP, backend=backend)
        assert isinstance(group, distributed.ProcessGroup)
        ranks = Ranks(index, count, group)
        yield ranks
        with suppress(LostRankError):  # Leave together. The work is done, whoever is missing.
            ranks.highest(0)
    except BaseException:
        if not on_gpu:  # NCCL would wait for operations that a lost rank never finishes.
            distributed.destroy_process_group()
        raise
    distributed.destroy_process_group()


@contextmanager
def _in_touch() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostRankError(f"another rank has stopped ({_gist(error)})") from error


def _gist(error: Exception) -> str:
    """torch's messages start with a place in its source, and end in advice and a stack."""
    line = str(error).partition("\n")[0]
    return (line.partition("] ")[2] if line.startswith("[") else line).partition(". ")[0]
