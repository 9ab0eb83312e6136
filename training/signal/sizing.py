"""The model, length and bandwidth that suit a signal larger than the paper's."""

import bisect
from collections.abc import Mapping
from typing import Any

import numpy as np

from qiren.dnnlib.media.signals import Signal
from qiren.metrics.signals import cycles_holding
from qiren.training.signal.defaults import TUNED, count_parameters, resolve

_MOST_POINTS_OF_THE_PAPER = 2048
_SIZE_FLAGS = {"circuits", "qubits", "width", "depth"}
_QUBITS = 3  # Many small circuits give more parameters for the time than a large one.
_VALUES_PER_PARAMETER, _MOST_PARAMETERS = 2, 85_000  # With the most steps, minutes on two cores.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 32, 3000, 10_000
_SHARE_OF_POWER = 0.9
# The bandwidths in TUNED suit a signal that has that share of its power within so many cycles.
_TUNED_CYCLES = {"picture": 0.6, "sound": 134.0}


def sized(name: str, signal: Signal, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given flags, and those that the signal suggests in the place of the missing ones."""
    layout, flags = signal.layout, {x: given[x] for x in given if given[x] is not None}
    if layout.points <= _MOST_POINTS_OF_THE_PAPER or name == "pure":
        return flags
    if flags.keys().isdisjoint(_SIZE_FLAGS):

        def size(units: int) -> dict[str, int]:
            return (
                {"circuits": units, "qubits": _QUBITS} if name == "qiren" else {"width": 2 * units}
            )

        def count(units: int) -> int:
            return count_parameters(resolve(name, layout, flags | size(units)).model)

        wanted = min(signal.values.size // _VALUES_PER_PARAMETER, _MOST_PARAMETERS)
        flags |= size(bisect.bisect_left(range(128), wanted, lo=1, key=count))
    unsized = resolve(name, layout, flags)
    steps = np.clip(_PASSES * layout.points // unsized.batch, _FEWEST_STEPS, _MOST_STEPS)
    detail = max(cycles_holding(signal, _SHARE_OF_POWER) / _TUNED_CYCLES[layout.kind], 1)
    # A model has no use for much finer detail than its parameters can hold.
    bandwidth = min(detail * TUNED[name][layout.kind].bandwidth, 4 * unsized.model.bandwidth)
    return {"steps": int(steps), "bandwidth": float(f"{bandwidth:.2g}")} | flags
