"""One model on one task: trials that choose its settings, and then a run for each seed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from qiren.experiments.jobs import ERROR, Job, Store
from qiren.experiments.search import Knobs, is_lower, search

# No reported run has these.
TRIAL_SEEDS, CONFIRMING_SEEDS = range(100, 103), range(103, 106)
TUNING_NOTE = (
    f"A trial has {len(TRIAL_SEEDS)} seeds of its own, and wins only by a gain beyond their "
    f"spread. The winner is kept only if it also beats the starting settings on average, "
    f"at full length and on {len(CONFIRMING_SEEDS)} more seeds."
)

AnyJob = TypeVar("AnyJob", bound=Job, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Study(Generic[AnyJob]):
    """A job's tuning trials, and its runs over several seeds.

    The trials start from the job's own values of the `knobs`, and from any `second_start`.
    `trial` is what they run, if not `job` itself: a shorter one, or on other data. `confirmation`
    is likewise what compares their winner with the start, at full length.
    """

    job: AnyJob
    seeds: int
    knobs: tuple[str, ...] = ()
    trials: int = 0
    second_start: Mapping[str, float] | None = None
    trial: AnyJob | None = None
    confirmation: AnyJob | None = None

    def runs(self, store: Store) -> list[AnyJob]:
        """The runs that are reported, at the best settings so far."""
        best, _ = self._tune(store)
        return [self.job.changed(**best, seed=seed) for seed in range(self.seeds)]

    def remaining(self, store: Store) -> list[list[AnyJob]]:
        """The jobs that are left, in stages that each wait for the one before.

        Beyond the first stage they are guesses, good for timing alone.
        """
        _, stages = self._tune(store)
        runs = [job for job in self.runs(store) if store.outcome(job) is None]
        return [stage for stage in (*stages, runs) if stage]

    def ready(self, store: Store) -> list[AnyJob]:
        return next(iter(self.remaining(store)), [])

    def _tune(self, store: Store) -> tuple[Knobs, list[list[AnyJob]]]:
        stages: list[list[AnyJob]] = []

        def errors(knobs: Knobs, confirming: bool = False) -> list[float]:
            job = (self.confirmation if confirming else self.trial) or self.job
            seeds = CONFIRMING_SEEDS if confirming else TRIAL_SEEDS
            jobs = [job.changed(**knobs, seed=seed) for seed in seeds]
            outcomes = list(map(store.outcome, jobs))
            stages.append([x for x, outcome in zip(jobs, outcomes, strict=True) if outcome is None])
            return [(outcome or {}).get(ERROR, math.inf) for outcome in outcomes]

        first = {knob: self.job.value(knob) for knob in self.knobs}
        best = search(first, self.trials, errors, self.second_start)
        if any(stages) and self.trials > 1:  # Whichever wins, it takes as long to confirm.
            best = {knob: value / 2 for knob, value in first.items()}
        if best == first:
            return first, stages
        found, to_beat = (errors(knobs, confirming=True) for knobs in (best, first))
        # A second margin on so few seeds would throw away gains of a third.
        confirmed = not any(stages) and is_lower(found, to_beat, margin=0)
        return best if confirmed else first, stages
