"""How near one signal is to another, and where in frequency their power lies."""

import math

import numpy as np
from numpy.typing import NDArray

from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.pictures import Pixels
from qiren.dnnlib.media.signals import Signal, Values

_MAX_BANDS = 512


def scores(target: Signal, fitted: Signal) -> dict[str, float | None]:
    """The errors on the points that were trained on, and apart from them on any held-out ones."""
    parts = {"": ~target.left_out, "held_out_": target.held_out}
    return {
        prefix + name: value
        for prefix, part in parts.items()
        if part is not None
        for name, value in _scores(target.layout, target.values[part], fitted.values[part]).items()
    }


def _scores(layout: Layout, target: Values, fitted: Values) -> dict[str, float | None]:
    """MSE on the scale [-1, 1] and PSNR over that range of 2, with SNR or RMSE where they suit."""
    squares = np.square(fitted - target).mean(0, dtype=np.float64)
    mse = float(squares.mean())
    found = {"mse": mse, "psnr": _decibels(2**2, mse)}
    if layout.is_sound:
        found["snr"] = _decibels(float(np.square(target).mean(dtype=np.float64)), mse)
    if layout.units:
        found["rmse"] = math.sqrt((squares * np.square(layout.units.values.radii)).mean())
    return found


def band_errors(target: Signal, fitted: Signal, cutoff: float) -> tuple[float, float]:
    """The parts of the MSE up to and above `cutoff` cycles a sample. They add up to it."""
    error = (fitted.values - target.values).astype(np.float64)
    sides = error.shape[:-1]
    power = np.abs(np.fft.fftn(error, axes=range(len(sides)), norm="forward")) ** 2
    low = sum(axis**2 for axis in np.ix_(*map(np.fft.fftfreq, sides))) <= cutoff**2
    return float(power.mean(-1)[low].sum()), float(power.mean(-1)[np.logical_not(low)].sum())


def psnr(target: Pixels, picture: Pixels) -> float:
    """The peak signal-to-noise ratio of a picture, in decibels.

    Equal pictures count as one level off in one place, which keeps it finite.
    """
    squares = max(np.square(target.astype(np.int64) - picture).sum(), 1)
    return 10 * math.log10(255**2 * target.size / squares)


def _decibels(power: float, mse: float) -> float | None:
    return 10 * math.log10(power / mse) if mse and power else None  # JSON has no infinity.


def explained(target: Signal, mse: float) -> float:
    """The share of the target's variance that a fit with this error accounts for."""
    variance = float(target.trained.var(0, np.float64).mean())
    return 1 - mse / variance if variance else 1.0


def cycles_holding(signal: Signal, share: float) -> float:
    """The frequency below which this share of the variance lies, in cycles over the signal."""
    from scipy import fft

    # Unlike Fourier's, the cosine transform sees no jump between a signal's ends.
    axes = np.ix_(*map(np.arange, signal.values.shape[:-1]))
    bands = np.rint(np.sqrt(sum(axis**2 for axis in axes))).astype(np.intp).ravel()
    power = sum(fft.dctn(x, norm="ortho") ** 2 for x in np.moveaxis(signal.values, -1, 0))
    below = np.bincount(bands, np.ravel(power))[1:].cumsum()
    return (1 + float(np.searchsorted(below, share * below[-1]))) / 2


def power_spectrum(signal: Signal) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Bands of |frequency|, in cycles a sample, and their mean power.

    White noise has its variance in every band.
    """
    from scipy import fft

    *sides, channels = signal.values.shape
    axes = np.ix_(*map(fft.fftfreq, sides[:-1]), fft.rfftfreq(sides[-1]))
    radii = np.sqrt(sum(axis**2 for axis in axes))
    spacing = max(1 / max(sides), 0.5 / _MAX_BANDS)
    bands = np.rint(radii / spacing).astype(np.intp).ravel()
    planes = np.moveaxis(signal.values, -1, 0)
    power = sum(np.abs(fft.rfftn(plane, norm="ortho")) ** 2 for plane in planes) / channels
    counts = np.bincount(bands)
    (used,) = counts.nonzero()
    return used * spacing, np.bincount(bands, np.ravel(power))[used] / counts[used]
