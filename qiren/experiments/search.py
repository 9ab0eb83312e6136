"""The search that tunes every model, with a fixed number of trials."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

Knobs = dict[str, float]

_FACTORS = (2, 2**0.5, 2**0.25, 4, 8, 16)


def is_lower(errors: Sequence[float], others: Sequence[float], margin: float = 1) -> bool:
    """Whether these errors beat those of the same seeds, by default beyond the seeds' noise.

    The mean relative gain must exceed `margin` times its standard deviation. A run that diverged
    has an infinite error, and fewer of those beat any gain.
    """
    if difference := others.count(math.inf) - errors.count(math.inf):
        return difference > 0
    pairs = (pair for pair in zip(errors, others, strict=True) if math.inf not in pair)
    gains = [(other - own) / (abs(other) + abs(own) or 1) for own, other in pairs] or [0.0]
    return statistics.mean(gains) > margin * (statistics.stdev(gains) if len(gains) > 1 else 0)


def search(
    first: Mapping[str, float],
    trials: int,
    errors: Callable[[Knobs], Sequence[float]],
    second: Mapping[str, float] | None = None,
) -> Knobs:
    """The best of so many trials. `errors` gives a trial's error for each of its seeds.

    With a `second` start, half of the trials go on from each: a start that loses may still lie
    nearer to the best settings.
    """
    if second is None or trials < 2:
        return _descend(first, trials, errors)[0]
    own, to_beat = _descend(first, trials - trials // 2, errors)
    other, found = _descend(second, trials // 2, errors)
    return other if is_lower(found, to_beat) else own


def _descend(
    start: Mapping[str, float], trials: int, errors: Callable[[Knobs], Sequence[float]]
) -> tuple[Knobs, Sequence[float]]:
    """The best of so many trials, of which `start` is one, and its errors.

    Each scales one knob of the best so far: on in the same direction after a clear gain, and
    otherwise the next way.
    """
    known: dict[tuple[float, ...], Sequence[float]] = {}

    def tried(knobs: Knobs) -> Sequence[float]:
        key = tuple(knobs.values())
        if key not in known:
            known[key] = errors(knobs)
        return known[key]

    best, held = dict(start), [dict(start)]
    for step, knob, way in itertools.product(_FACTORS, start, (-1, 1)):
        while len(known) < trials:
            to_beat, trial = tried(best), best | {knob: float(f"{best[knob] * step**way:.3g}")}
            # Clear gains need not add up, so a return to an earlier best could go round for ever.
            if len(known) == trials or trial in held or not is_lower(tried(trial), to_beat):
                break
            held.append(best := trial)
    return best, known.get(tuple(best.values()), [])
