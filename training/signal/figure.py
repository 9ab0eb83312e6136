"""The figure of a fit: target, fit, error and spectrum."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qiren.dnnlib.media.signals import Signal
from qiren.metrics.signals import power_spectrum

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_SIDE = 1024
_MAX_COLUMNS = 2000
_COLOURS = {"Target": "black", "Fit": "tab:blue", "Error": "tab:red"}


def plot_fit(path: Path, target: Signal, fitted: Signal, title: str) -> None:
    from qiren.dnnlib.media.figures import (  # Slow to import, and a fit should start at once.
        Figure,
        save,
    )

    error = Signal(target.layout, fitted.values - target.values)
    signals = dict(zip(_COLOURS, (target, fitted, error), strict=True))
    sound = target.layout.is_sound
    figure = Figure(figsize=(10, 9) if sound else (15, 4), layout="constrained")
    *panels, last = figure.subplots(4, 1) if sound else figure.subplots(1, 4)
    for axes, (name, signal) in zip(panels, signals.items(), strict=True):
        axes.set_title(name, fontsize="medium")
        (_draw_sound if sound else _draw_picture)(axes, name, signal)
        _draw_spectrum(last, name, signal)
    last.margins(y=0.15)  # Room for the legend.
    figure.suptitle(title)
    save(figure, path, "fit")


def _draw_picture(axes: "Axes", name: str, signal: Signal) -> None:
    stride = math.ceil(max(signal.layout.size) / _MAX_SIDE)
    values = signal.values[::stride, ::stride]
    axes.set_axis_off()
    if name == "Error":
        shown = axes.imshow(np.sqrt(np.square(values).mean(-1)), cmap="magma", vmin=0)
        axes.figure.colorbar(shown, ax=axes, shrink=0.8)
    else:
        axes.imshow((values.clip(-1, 1) + 1) / 2, cmap="gray", vmin=0, vmax=1)


def _draw_sound(axes: "Axes", name: str, signal: Signal) -> None:
    assert signal.layout.sample_rate
    starts = np.arange(0, len(signal.values), math.ceil(len(signal.values) / _MAX_COLUMNS))
    # Up and down through each column's range, which for a short sound is the wave itself.
    extremes = [reducer.reduceat(signal.values, starts) for reducer in (np.minimum, np.maximum)]
    trace = np.stack(extremes, axis=1).reshape(-1, signal.layout.channels)
    axes.plot(starts.repeat(2) / signal.layout.sample_rate, trace, color=_COLOURS[name], lw=0.6)
    axes.set(xlabel="seconds", ylim=None if name == "Error" else (-1.1, 1.1))


def _draw_spectrum(axes: "Axes", name: str, signal: Signal) -> None:
    frequencies, power = power_spectrum(signal)
    decibels = 10 * np.log10(power.clip(1e-12))
    rate = signal.layout.sample_rate
    axes.plot(frequencies * (rate or 1), decibels, color=_COLOURS[name], lw=0.9, label=name)
    axes.set_title("Spectrum", fontsize="medium")
    axes.set(xlabel="Hz" if rate else "cycles a pixel", ylabel="power (dB)")
    axes.legend(loc="upper center", ncols=3, fontsize="small")
