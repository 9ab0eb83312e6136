"""Starting further ranks on this machine, and seeing that none outlives the others."""

import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.processes import (
    become_child_of,
    environment,
    keep_freed_memory,
    starting_children,
)
from qiren.torch_utils.devices import using_threads
from qiren.torch_utils.distributed import LostRankError, Ranks, join

Job = Callable[[Ranks, torch.device], None]

_SECONDS_TO_NOTICE = 20.0


@contextmanager
def local_ranks(devices: Sequence[torch.device], job: Job) -> Iterator[Ranks]:
    """Be rank 0, while a new process runs `job` on each of the other devices."""
    # A spawned process imports the user's script, and with it their own front ends.
    context, count, done = multiprocessing.get_context("spawn"), len(devices), threading.Event()
    with _sharing_this_machine(count) as threads, tempfile.TemporaryDirectory() as folder:
        meeting = Path(folder, "meeting")
        helpers = [
            context.Process(target=_help, args=(job, index, devices, meeting, threads, os.getpid()))
            for index in range(1, count)
        ]
        try:
            with starting_children():
                for helper in helpers:
                    helper.start()
            threading.Thread(target=_watch, args=(helpers, done), daemon=True).start()
            with join(0, count, devices[0], meeting, partial(_check_started, helpers)) as ranks:
                yield ranks
        finally:
            done.set()
            for helper in helpers:
                if helper.pid is not None:
                    helper.kill()  # They write nothing of the run's.
                    helper.join()


@contextmanager
def _sharing_this_machine(count: int) -> Iterator[int]:
    """Divide the cores, and talk over loopback: by default, anyone on the network could connect."""
    threads = max(torch.get_num_threads() // count, 1)
    interface = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    names = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface} if interface else {}
    with using_threads(threads), environment(**names):
        yield threads


def _help(
    job: Job, index: int, devices: Sequence[torch.device], meeting: Path, threads: int, parent: int
) -> None:
    become_child_of(parent)
    keep_freed_memory()
    torch.set_num_threads(threads)
    try:
        # Rank 0 speaks for all about a lost rank, and about Ctrl-C.
        with (
            suppress(LostRankError, KeyboardInterrupt),
            join(index, len(devices), devices[index], meeting) as ranks,
        ):
            job(ranks, devices[index])
    except (UserError, OSError, torch.OutOfMemoryError) as error:
        sys.exit(f"Error in rank {index}: {error}")


def _check_started(helpers: Sequence[BaseProcess]) -> None:
    if not all(helper.is_alive() for helper in helpers):
        raise LostRankError(
            "another rank ended as it started; a script must call qiren.main or qiren.train under "
            '`if __name__ == "__main__":`'
        )


def _watch(helpers: Sequence[BaseProcess], done: threading.Event) -> None:
    """End this process if another rank dies and it does not notice in time.

    Rank 0 learns of a death at its next exchange, unless it is scoring or hangs in NCCL.
    """
    wait([helper.sentinel for helper in helpers])
    if not done.wait(_SECONDS_TO_NOTICE):
        print("Error: another rank has stopped", file=sys.stderr, flush=True)
        os._exit(1)  # As safe as a kill: every file is written whole or not at all.
