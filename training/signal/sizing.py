"""The model, length and bandwidth that suit a signal larger than the paper's."""

import bisect
from collections.abc import Mapping
from typing import Any

import numpy as np

from qiren.dnnlib.media.holding_out import filled
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.signals import Signal
from qiren.metrics.signals import cycles_holding
from qiren.networks.signal.config import SignalConfig
from qiren.training.signal.defaults import TUNED, count_parameters, resolve

_MOST_POINTS_OF_THE_PAPER = 2048
_SIZE_FLAGS = {"circuits", "qubits", "width", "depth"}
_QUBITS = 3  # Many small circuits give more parameters for the time than a large one.
_VALUES_PER_PARAMETER, _MOST_PARAMETERS = 2, 85_000  # With the most steps, minutes on two cores.
_MOST_RADIANS_A_STEP = 0.2
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 32, 3000, 10_000
# A signal with gaps is fitted for the values in those, which fine detail would spoil.
_SHARE_OF_POWER, _SHARE_WITH_GAPS, _MANY_GAPS = 0.9, 0.7, 0.1
# The bandwidths in TUNED suit a signal that has that share of its power within so many cycles.
_TUNED_CYCLES, _CYCLES_OF_OTHERS = {"picture": 0.6, "sound": 134.0}, 1.7


def sized(name: str, signal: Signal, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given flags, and those that the signal suggests in the place of the missing ones."""
    layout, flags = signal.layout, {x: given[x] for x in given if given[x] is not None}
    points = len(signal.trained)
    is_large = points > _MOST_POINTS_OF_THE_PAPER
    if name == "pure" or (layout.is_classic and not is_large):
        return flags
    if is_large and flags.keys().isdisjoint(_SIZE_FLAGS):
        wanted = min(points * layout.channels // _VALUES_PER_PARAMETER, _MOST_PARAMETERS)
        flags |= _size(name, layout, flags, wanted)
    unsized = resolve(name, layout, flags, points)
    suggested: dict[str, Any] = {"bandwidth": float(f"{_bandwidth(unsized.model, signal):.2g}")}
    if is_large:
        steps = np.clip(_PASSES * points // unsized.batch, _FEWEST_STEPS, _MOST_STEPS)
        optimizer = "soap" if unsized.schedule == "cosine" else "adam"
        suggested |= {"steps": int(steps), "optimizer": optimizer}
        if unsized.model.normalisation == "none":  # The bandwidth then scales the first steps too.
            bandwidth = (suggested | flags)["bandwidth"]
            suggested["lr"] = min(unsized.lr, _MOST_RADIANS_A_STEP / bandwidth)
    return suggested | flags


def _bandwidth(model: SignalConfig, signal: Signal) -> float:
    layout, tuned, whole = model.layout, TUNED[model.name], filled(signal)
    like = "picture" if layout.size[1:] else "sound"

    def for_share(share: float) -> float:
        usual = _CYCLES_OF_OTHERS if like == "picture" else _TUNED_CYCLES[like]
        found = cycles_holding(whole, share) / usual * tuned[like].bandwidth
        return max(found, tuned["picture"].bandwidth)

    if layout.is_classic:
        detail = max(cycles_holding(whole, _SHARE_OF_POWER) / _TUNED_CYCLES[like], 1)
        # A model has no use for much finer detail than its parameters can hold.
        sharp = min(detail * tuned[like].bandwidth, 4 * model.bandwidth)
    else:
        sharp = for_share(_SHARE_OF_POWER)
    gaps = 1 if layout.kind == "points" else min(signal.left_out.mean() / _MANY_GAPS, 1)
    return sharp ** (1 - gaps) * for_share(_SHARE_WITH_GAPS) ** gaps if gaps else sharp


def _size(name: str, layout: Layout, flags: Mapping[str, Any], parameters: int) -> dict[str, int]:
    """The flags of the narrowest model that has so many parameters."""

    def size(units: int) -> dict[str, int]:
        return {"circuits": units, "qubits": _QUBITS} if name == "qiren" else {"width": 2 * units}

    def count(units: int) -> int:
        return count_parameters(resolve(name, layout, {**flags, **size(units)}).model)

    return size(bisect.bisect_left(range(128), parameters, lo=1, key=count))
