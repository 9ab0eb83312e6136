"""What the benchmarks share: timing jobs in turns, and printing tables."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

SECONDS_PER_TURN = 0.2

Job = Callable[[], object]
Name = TypeVar("Name")


def median_seconds(jobs: Mapping[Name, Job], rounds: int = 7) -> dict[Name, float]:
    """Of one call. The jobs take turns, so that a machine's changing pace meets all alike."""
    calls: dict[Name, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()  # Each is timed as in a training loop, not in the caches that the last one left.
            end = time.perf_counter() + SECONDS_PER_TURN
            while (start := time.perf_counter()) < end:
                job()
                calls[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in calls.items()}


def print_table(heads: list[str], rows: Iterable[Iterable[str]]) -> None:
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|", flush=True)
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()
