"""The search that tunes every model, with a fixed number of trials."""

import itertools
from collections.abc import Callable, Mapping

Knobs = dict[str, float]

_FACTORS = (2, 2**0.5, 2**0.25, 4, 8, 16)


def search(first: Mapping[str, float], trials: int, error: Callable[[Knobs], float]) -> Knobs:
    """The best of so many trials, of which `first` is one.

    Each scales one knob of the best so far: on in the same direction after a gain, and otherwise
    the next way.
    """
    errors: dict[tuple[float, ...], float] = {}

    def tried(knobs: Knobs) -> float:
        key = tuple(knobs.values())
        if key not in errors:
            errors[key] = error(knobs)
        return errors[key]

    best = dict(first)
    for step, knob, way in itertools.product(_FACTORS, first, (-1, 1)):
        while len(errors) < trials:
            to_beat = tried(best)
            trial = best | {knob: float(f"{best[knob] * step**way:.3g}")}
            if len(errors) == trials or tried(trial) >= to_beat:
                break
            best = trial
    return best
