"""The processes that share a run, and what they tell each other."""

import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

import psutil
import torch
from torch import Tensor, distributed
from torch.distributed import FileStore, PrefixStore, Store, rendezvous  # type: ignore[attr-defined]

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.processes import environment
from qiren.torch_utils.tracing import is_traced

# Others wait while rank 0 prepares data or scores a snapshot. A process that dies ends the wait.
_PATIENCE = timedelta(days=7)
_PATIENCE_WITHIN_A_STEP = timedelta(minutes=10)
_SECONDS_BETWEEN_LOOKS = 0.02


class LostRankError(UserError):
    pass


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that share a run.

    By default it is on its own. Every rank must make the same calls, in one order.
    """

    index: int = 0
    count: int = 1
    gradient_group: "distributed.ProcessGroup | None" = None

    def all_reduce(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Each tensor's sum over all ranks."""
        if self.count == 1:
            return tensors
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        with _in_touch():
            if is_traced():  # The form that a graph can hold.
                from torch.distributed import _functional_collectives

                assert self.gradient_group is not None
                total = _functional_collectives.all_reduce(flat, "sum", self.gradient_group)
                flat = _functional_collectives.wait_tensor(total)
            else:
                distributed.all_reduce(flat, group=self.gradient_group)
        totals = flat.split([tensor.numel() for tensor in tensors])
        return [total.view(tensor.shape) for tensor, total in zip(tensors, totals, strict=True)]

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite each tensor with rank 0's."""
        if self.count > 1 and tensors:
            terms = [torch.zeros_like(x) for x in tensors] if self.index else tensors
            for tensor, total in zip(tensors, self.all_reduce(terms), strict=True):
                tensor.copy_(total)

    def all_reduce_max(self, number: int, patient: bool = True) -> int:
        """The largest of all ranks' numbers. It goes through the CPU, so no GPU is kept waiting."""
        if self.count == 1:
            return number
        numbers, options = torch.tensor([number]), distributed.AllreduceOptions()
        options.reduceOp = distributed.ReduceOp(distributed.ReduceOp.MAX)
        options.timeout = _PATIENCE if patient else _PATIENCE_WITHIN_A_STEP
        assert distributed.group.WORLD is not None
        with _in_touch():
            distributed.group.WORLD.allreduce([numbers], options).wait()
        return int(numbers)

    def broadcast_bytes(self, content: bytes = b"") -> bytes:
        """Rank 0's bytes. torch's own functions for objects would unpickle what they are sent."""
        length = self.all_reduce_max(len(content))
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
def join(
    index: int,
    count: int,
    device: torch.device,
    meeting: Path | None = None,
    while_waiting: Callable[[], None] = lambda: None,
) -> Iterator[Ranks]:
    """Meet the others through a file, or where torchrun says."""
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    try:
        if meeting is None:
            store, _, _ = next(rendezvous("env://", index, count, timeout=_PATIENCE))
        else:
            store = FileStore(str(meeting), count)
        store = _fresh_part(store, index, count, while_waiting)
        chosen = {} if meeting else _interface_to_others(store, index, count)
        with environment(**chosen):
            distributed.init_process_group(
                "gloo", store=store, rank=index, world_size=count, timeout=_PATIENCE_WITHIN_A_STEP
            )
    except UserError:
        raise
    except (ValueError, RuntimeError, OSError) as error:
        raise UserError(f"rank {index} cannot reach the others: {_gist(error)}") from error
    try:
        if (
            Ranks(index, count).all_reduce_max(on_gpu)
            + Ranks(index, count).all_reduce_max(not on_gpu)
            > 1
        ):
            raise UserError("some ranks have a GPU and some have none")
        with _in_touch(), environment(**chosen):
            backend = "nccl" if on_gpu else "gloo"
            group = distributed.new_group(timeout=_PATIENCE_WITHIN_A_STEP, backend=backend)
        assert isinstance(group, distributed.ProcessGroup)
        ranks = Ranks(index, count, group)
        yield ranks
        with suppress(LostRankError):  # Leave together. The work is done, whoever is missing.
            ranks.all_reduce_max(0, patient=index > 0)
    except BaseException:
        if not on_gpu:  # NCCL would wait for operations that a lost rank never finishes.
            distributed.destroy_process_group()
        raise
    distributed.destroy_process_group()


def _fresh_part(store: Store, index: int, count: int, while_waiting: Callable[[], None]) -> Store:
    """Agree on a new prefix: after a restart, torchrun's store still has dead ranks' addresses."""
    own = secrets.token_hex(8)
    if index:
        store.set(f"asking/{index}", own)
        while not store.check([f"answer/{own}"]):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        fresh = PrefixStore(store.get(f"answer/{own}").decode(), store)
        fresh.set(f"present/{index}", "")
        return fresh
    fresh = PrefixStore(own, store)
    absent = list(range(1, count))
    while absent := [other for other in absent if not fresh.check([f"present/{other}"])]:
        for other in absent:
            if store.check([f"asking/{other}"]):  # A dead rank's question, or a live one's.
                store.set(f"answer/{store.get(f'asking/{other}').decode()}", own)
        while_waiting()
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return fresh


def _interface_to_others(store: Store, index: int, count: int) -> dict[str, str]:
    """The variable that makes gloo listen where the other machines can reach this one.

    Left alone it listens at the host name's address, which on Debian is on loopback. So a rank
    takes its route to rank 0's machine, and those there take the address at which others reach it.
    """
    master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    with socket.create_connection(master) as connection:
        own, reached = connection.getsockname()[0], connection.getpeername()[0]
    store.set(f"reached/{index}", reached)
    if ip_address(own).is_loopback:
        by_all = (store.get(f"reached/{other}").decode() for other in range(count))
        own = next((x for x in by_all if not ip_address(x).is_loopback), own)
    names = [name for name, has in psutil.net_if_addrs().items() if own in (x.address for x in has)]
    return {"GLOO_SOCKET_IFNAME": names[0]} if names else {}


@contextmanager
def exchanging() -> Iterator[None]:
    """Report a lost rank as `all_reduce` does, around work that holds it among much else.

    A compiled step is such work.
    """
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or "gloo/transport" in str(error)):
            raise
        with _in_touch():
            raise


@contextmanager
def _in_touch() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if "NCCL" in str(error):  # The fault may well be this rank's own.
            raise UserError(f"the GPUs cannot exchange gradients: {error}") from error
        raise LostRankError(f"another rank has stopped ({_gist(error)})") from error


def _gist(error: Exception) -> str:
    """The cause in one of torch's error messages.

    Those start with a place in its source, and end in advice and a stack.
    """
    line = str(error).partition("\n")[0]
    return (line.partition("] ")[2] if line.startswith("[") else line).partition(". ")[0]
