"""Spreading a job over all cores."""

import itertools
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Future
from typing import TypeVar

from qiren.dnnlib.errors import UserError

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_TASKS_NOT_WORTH_PROCESSES = 2


def map_on_all_cores(
    job: Callable[[Task], Outcome], tasks: Iterable[Task]
) -> Generator[Outcome, None, None]:
    """As `map`, in other processes, with only a few tasks in memory at a time."""
    # Not the standard library's pool, whose workers would run the user's script again, and which
    # counts cores that a container may not use.
    import loky

    cores, remaining = loky.cpu_count(), iter(tasks)
    first = list(itertools.islice(remaining, max(cores, _TASKS_NOT_WORTH_PROCESSES + 1)))
    if cores == 1 or len(first) <= _TASKS_NOT_WORTH_PROCESSES:
        yield from map(job, itertools.chain(first, remaining))
        return

    count = min(cores, len(first))
    pool = loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),))
    pending: deque[Future[Outcome]] = deque()
    try:
        for task in itertools.chain(first, remaining):
            pending.append(pool.submit(job, task))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise UserError("a worker process was killed, perhaps for lack of memory") from error
    finally:
        pool.shutdown()


def exit_with_parent(parent: int) -> None:
    """End this process once `parent` is gone, even if that was killed without warning."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":  # Elsewhere an orphan keeps its parent's id.
        threading.Thread(target=watch, daemon=True).start()


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer.
    exit_with_parent(parent)
