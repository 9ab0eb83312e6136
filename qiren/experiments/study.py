"""One model on one task: trials that choose its settings, and then a run for each seed."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

from qiren.experiments.jobs import ERROR, Job, Store
from qiren.experiments.search import Knobs, search

TUNING_SEED = 100  # No reported run has it.

AnyJob = TypeVar("AnyJob", bound=Job, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Study(Generic[AnyJob]):
    """A job's tuning trials, and its runs over several seeds.

    `trial` is what the trials run, if not `job` itself: a shorter one, or on other data.
    """

    job: AnyJob
    seeds: int
    knobs: tuple[str, ...] = ()
    trials: int = 0
    trial: AnyJob | None = None

    def runs(self, store: Store) -> list[AnyJob]:
        """The runs that are reported, at the best settings so far."""
        best, _ = self._tune(store)
        return [self.job.changed(**best, seed=seed) for seed in range(self.seeds)]

    def remaining(self, store: Store) -> tuple[list[AnyJob], list[AnyJob]]:
        """The trials and runs that are left.

        Beyond the first trial they are guesses, good for timing alone.
        """
        _, trials = self._tune(store)
        return trials, [job for job in self.runs(store) if store.outcome(job) is None]

    def ready(self, store: Store) -> list[AnyJob]:
        trials, runs = self.remaining(store)
        return trials[:1] or runs

    def _tune(self, store: Store) -> tuple[Knobs, list[AnyJob]]:
        missing = []

        def error(knobs: Knobs) -> float:
            job = (self.trial or self.job).changed(**knobs, seed=TUNING_SEED)
            if (outcome := store.outcome(job)) is None:
                missing.append(job)
            return (outcome or {}).get(ERROR, math.inf)

        first = {knob: self.job.value(knob) for knob in self.knobs}
        return search(first, self.trials, error), missing
