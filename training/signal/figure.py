"""The figure of a fit: target, fit, error and spectrum."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from qiren.dnnlib.media.signals import Signal
from qiren.metrics.signals import power_spectrum

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_SIDE = 1024
_MAX_COLUMNS = 2000
_MAX_DOTS, _SHARE_IN_A_SLICE = 5000, 0.2
_LEFT_OUT = (0.2, 0.4, 0.9)
_COLOURS = {"Target": "black", "Fit": "tab:blue", "Error": "tab:red"}


def plot_fit(path: Path, target: Signal, fitted: Signal, title: str) -> None:
    from qiren.dnnlib.media.figures import (  # Slow to import, and a fit should start at once.
        Figure,
        save,
    )

    # Where nothing is known, there is no error to show.
    known = target.values
    if target.unknown is not None:
        known = np.where(target.unknown[..., None], fitted.values, known)
    values = known, fitted.values, fitted.values - known
    signals = {x: replace(target, values=y) for x, y in zip(_COLOURS, values, strict=True)}
    scattered = target.coordinates is not None
    sound = len(target.layout.size) == 1 and not scattered
    figure = Figure(figsize=(10, 9) if sound else (15, 4), layout="constrained")
    *panels, last = figure.subplots(4, 1) if sound else figure.subplots(1, 4)
    for axes, (name, signal) in zip(panels, signals.items(), strict=True):
        axes.set_title(name, fontsize="medium")
        (_draw_points if scattered else _draw_wave if sound else _draw_picture)(axes, name, signal)
        if not scattered:
            _draw_spectrum(last, name, signal)
    if scattered:
        _draw_agreement(last, target, fitted)
    last.margins(y=0.15)  # Room for the legend.
    figure.suptitle(title)
    save(figure, path, "fit")


def _draw_picture(axes: "Axes", name: str, signal: Signal) -> None:
    """A picture, or the middle slice of more axes. The target is blue where it is left out."""
    stride = math.ceil(max(signal.layout.size[:2]) / _MAX_SIDE)
    shown = (*(side // 2 for side in signal.values.shape[:-3]), *[slice(None, None, stride)] * 2)
    values = signal.values[shown]
    axes.set_axis_off()
    if name == "Error":
        errors = axes.imshow(np.sqrt(np.square(values).mean(-1)), cmap="magma", vmin=0)
        axes.figure.colorbar(errors, ax=axes, shrink=0.8)
        return
    colours = (values[..., [0, 1, 2] if values.shape[-1] == 3 else [0] * 3].clip(-1, 1) + 1) / 2
    if name == "Target":
        colours[signal.left_out[shown]] = _LEFT_OUT
    axes.imshow(colours)


def _draw_wave(axes: "Axes", name: str, signal: Signal) -> None:
    rate = signal.layout.sample_rate
    starts = np.arange(0, len(signal.values), math.ceil(len(signal.values) / _MAX_COLUMNS))
    # Up and down through each column's range, which for a short sound is the wave itself.
    extremes = [reducer.reduceat(signal.values, starts) for reducer in (np.minimum, np.maximum)]
    trace = np.stack(extremes, axis=1).reshape(-1, signal.layout.channels)
    axes.plot(starts.repeat(2) / (rate or 1), trace, color=_COLOURS[name], lw=0.6)
    axes.set(xlabel="seconds" if rate else "index", ylim=None if name == "Error" else (-1.1, 1.1))


def _draw_points(axes: "Axes", name: str, signal: Signal) -> None:
    """The first channel over the first two axes, at the points nearest the middle of the others."""
    assert signal.coordinates is not None
    coordinates, names = signal.coordinates, signal.layout.axes.names
    shown = _some(len(coordinates))
    if names[2:]:
        count = min(_MAX_DOTS, math.ceil(_SHARE_IN_A_SLICE * len(coordinates)))
        shown = np.square(coordinates[:, 2:]).sum(1).argsort()[:count]
    own = (coordinates[shown] * signal.layout.axes.radii + signal.layout.axes.centres).T
    values = signal.values[shown, 0]
    axes.set_xlabel(names[0], parse_math=False)
    if not names[1:]:
        axes.scatter(own[0], values, s=4, color=_COLOURS[name])
        return
    limit = np.abs(values).max() if name == "Error" else 1
    dots = axes.scatter(own[0], own[1], s=6, c=values, cmap="coolwarm", vmin=-limit, vmax=limit)
    axes.set_ylabel(names[1], parse_math=False)
    axes.figure.colorbar(dots, ax=axes, shrink=0.8)


def _draw_agreement(axes: "Axes", target: Signal, fitted: Signal) -> None:
    for label, part in (("Trained on", ~target.left_out), ("Held out", target.held_out)):
        if part is not None:
            wanted, found = (x.values[part, 0][_some(int(part.sum()))] for x in (target, fitted))
            axes.scatter(wanted, found, s=4, label=label)
    axes.set(xlabel="target", ylabel="fit")
    axes.legend(loc="upper center", ncols=2, fontsize="small")


def _some(count: int) -> NDArray[np.intp]:
    return np.arange(0, count, math.ceil(count / _MAX_DOTS))


def _draw_spectrum(axes: "Axes", name: str, signal: Signal) -> None:
    frequencies, power = power_spectrum(signal)
    decibels = 10 * np.log10(power.clip(1e-12))
    rate = signal.layout.sample_rate
    axes.plot(frequencies * (rate or 1), decibels, color=_COLOURS[name], lw=0.9, label=name)
    axes.set_title("Spectrum", fontsize="medium")
    axes.set(xlabel="Hz" if rate else "cycles a point", ylabel="power (dB)")
    axes.legend(loc="upper center", ncols=3, fontsize="small")
