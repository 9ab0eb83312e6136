"""The search that tunes every model, with a fixed number of trials."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

Knobs = dict[str, float]

_FACTORS = (2, 2**0.5, 2**0.25, 4, 8, 16)


def is_clearly_lower(errors: Sequence[float], others: Sequence[float]) -> bool:
    """Whether these errors beat those of the same seeds by more than the seeds' noise.

    The mean relative gain must exceed its standard deviation. A run that diverged has an infinite
    error, and fewer of those beat any gain.
    """
    if difference := others.count(math.inf) - errors.count(math.inf):
        return difference > 0
    pairs = (pair for pair in zip(errors, others, strict=True) if math.inf not in pair)
    gains = [(other - own) / (abs(other) + abs(own) or 1) for own, other in pairs] or [0.0]
    return statistics.mean(gains) > (statistics.stdev(gains) if len(gains) > 1 else 0)


def search(
    first: Mapping[str, float],
    trials: int,
    errors: Callable[[Knobs], Sequence[float]],
    second: Mapping[str, float] | None = None,
) -> Knobs:
    """The best of so many trials, which begin with `first` and any `second`.

    Each later one scales a knob of the best so far: on in the same direction after a clear gain,
    and otherwise the next way. `errors` gives a trial's error for each of its seeds.
    """
    known: dict[tuple[float, ...], Sequence[float]] = {}

    def tried(knobs: Knobs) -> Sequence[float]:
        key = tuple(knobs.values())
        if key not in known:
            known[key] = errors(knobs)
        return known[key]

    best, held = dict(first), [dict(first)]

    def replaces_best(trial: Knobs) -> bool:
        if len(known) == trials:
            return False
        to_beat = tried(best)
        # Clear gains need not add up, so going back to an earlier best could go round for ever.
        return trial not in held and len(known) < trials and is_clearly_lower(tried(trial), to_beat)

    if second and replaces_best(trial := best | dict(second)):
        held.append(best := trial)
    for step, knob, way in itertools.product(_FACTORS, first, (-1, 1)):
        while replaces_best(trial := best | {knob: float(f"{best[knob] * step**way:.3g}")}):
            held.append(best := trial)
    return best
