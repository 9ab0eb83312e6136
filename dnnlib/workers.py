"""Spreading a job over all cores."""

import itertools
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.processes import become_child_of, starting_children, unwinding_on_signals

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_TASKS_NOT_WORTH_PROCESSES = 2


def map_on_all_cores(
    job: Callable[[Task], Outcome], tasks: Iterable[Task]
) -> Generator[Outcome, None, None]:
    """Map `job` over the tasks in other processes, with only a few in memory at a time."""
    import loky

    cores, remaining = loky.cpu_count(), iter(tasks)
    first = list(itertools.islice(remaining, max(cores, _TASKS_NOT_WORTH_PROCESSES + 1)))
    childless = multiprocessing.current_process().daemon  # As in a pool of the user's.
    if cores == 1 or childless or len(first) <= _TASKS_NOT_WORTH_PROCESSES:
        yield from map(job, itertools.chain(first, remaining))
        return

    count = min(cores, len(first))
    with process_pool(count, "a worker process was killed, perhaps for lack of memory") as pool:
        with starting_children():  # The workers start with the first task.
            pending = deque(pool.submit(job, task) for task in first)
        for task in remaining:
            pending.append(pool.submit(job, task))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def process_pool(count: int, if_killed: str) -> Iterator[Executor]:
    """Workers that end with this process. Submit their first tasks within `starting_children`."""
    # Not the standard library's pool, whose workers would run the user's script again, and which
    # counts cores that a container may not use.
    import loky

    with starting_children():
        pool = loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),))
    try:
        with unwinding_on_signals():
            yield pool
        pool.shutdown()
    except BrokenExecutor as error:
        raise UserError(if_killed) from error
    finally:
        pool.shutdown(kill_workers=True)  # Cut short, there is nothing to wait for.


def _start_worker(parent: int) -> None:
    become_child_of(parent)
    tqdm.set_lock(threading.RLock())  # Its default is a semaphore, which a killed worker leaks.
