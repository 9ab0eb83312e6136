"""Running studies on the cores or GPUs that there are."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import loky
import torch

from qiren.dnnlib.processes import (
    keep_freed_memory,
    starting_children,
)
from qiren.dnnlib.workers import process_pool
from qiren.experiments.jobs import Job, Store
from qiren.experiments.study import Study
from qiren.torch_utils.devices import choose_device, many_steps, using_threads


@dataclass(frozen=True)
class Workers:
    """The workers that run jobs, one for each entry of `devices`."""

    devices: tuple[torch.device, ...]
    threads: int

    @classmethod
    def choose(cls, device_name: str | None, count: int | None, most: int) -> "Workers":
        """The workers to use: by default one for each GPU or core, up to `most`.

        Spare cores become threads.
        """
        # loky knows a container's limit, and torch the physical cores and OMP_NUM_THREADS.
        device, cores = choose_device(device_name), min(loky.cpu_count(), torch.get_num_threads())
        places = [device]
        if device.type == "cuda" and device.index is None:
            places = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        count = min(count or (cores if device.type == "cpu" else len(places)), most)
        devices = tuple(places[index % len(places)] for index in range(count))
        return cls(devices, max(cores // count, 1))

    def __str__(self) -> str:
        count, first = len(self.devices), self.devices[0]
        if first.type == "cuda":
            place = f"on {len(set(self.devices))} x {torch.cuda.get_device_name(first)}"
        else:
            place = (
                f"with {self.threads} CPU thread{'s' * (self.threads > 1)}{' each' * (count > 1)}"
            )
        return f"{count} worker{'s' * (count > 1)} {place}"


def forecast(studies: Sequence[Study[Job]], store: Store, workers: Workers) -> tuple[int, float]:
    """The most jobs that are left, and their seconds from start to end."""
    seconds: dict[Path, float] = {}
    longest = 0.0
    with using_threads(workers.threads):
        for study in studies:
            stages = study.remaining(store)
            for job in itertools.chain(*stages):
                seconds[store.file(job)] = job.estimate(store.folder(job), workers.devices[0])
            in_a_row = sum(max(seconds[store.file(job)] for job in stage) for stage in stages)
            longest = max(longest, in_a_row)
    return len(seconds), max(sum(seconds.values()) / len(workers.devices), longest)


def complete(
    studies: Sequence[Study[Job]], store: Store, workers: Workers
) -> Generator[Job, None, None]:
    """Run all that is left, and give each job when it ends."""
    if len(workers.devices) > 1:
        yield from _in_parallel(studies, store, workers)
        return
    for study in studies:
        while jobs := study.ready(store):
            _work(store, jobs[0], workers.devices[0], workers.threads)
            yield jobs[0]


def _in_parallel(studies: Sequence[Study[Job]], store: Store, workers: Workers) -> Iterator[Job]:
    unfinished, running = list(studies), dict[Future[None], tuple[int, Job]]()
    with ExitStack() as stack:
        # A pool of its own for each worker, so that a process sees one GPU.
        killed = "a worker was killed, perhaps for lack of memory: lower --workers"
        pools = [stack.enter_context(process_pool(1, killed)) for _ in workers.devices]
        while True:
            for slot in set(range(len(pools))) - {slot for slot, _ in running.values()}:
                taken = {store.file(job) for _, job in running.values()}
                if job := _next_job(unfinished, store, taken):
                    with starting_children():
                        place = workers.devices[slot], workers.threads
                        running[pools[slot].submit(_work, store, job, *place)] = slot, job
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                yield running.pop(future)[1]


def _next_job(unfinished: list[Study[Job]], store: Store, taken: set[Path]) -> Job | None:
    """The first job that is ready and not taken, if there is one.

    It drops finished studies from the list on its way.
    """
    for study in list(unfinished):
        if not (jobs := study.ready(store)):
            unfinished[:] = [other for other in unfinished if other is not study]
        for job in jobs:
            if store.file(job) not in taken:
                return job
    return None


def _work(store: Store, job: Job, device: torch.device, threads: int) -> None:
    keep_freed_memory()
    with using_threads(threads), many_steps(device):
        store.complete(job, device)
