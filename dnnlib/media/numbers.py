"""Signals that are plain numbers: arrays of any dimension, and values at scattered points."""

import dataclasses
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qiren.dnnlib.errors import UserError, check_integer
from qiren.dnnlib.media.layout import (
    MAX_AXES,
    MAX_CHANNELS,
    MAX_POINTS,
    Layout,
    Scale,
    Selection,
    Units,
    scaled_size,
)
from qiren.dnnlib.media.signals import Signal, resample

ARRAY_SUFFIXES = (".npy", ".npz")
_MOST_USUAL_CHANNELS = 4
_MAX_BYTES = 8 * MAX_POINTS * MAX_CHANNELS


class Numbers(NamedTuple):
    """An array, or with `coordinates` the values at those. NaN marks a value that is not known."""

    values: Any
    coordinates: Any = None
    value_names: Sequence[str] = ()
    axis_names: Sequence[str] = ()


def read_numbers(path: Path, key: str | None) -> Numbers:
    """The array in an .npy or .npz, or the points of one that has `coordinates` and `values`."""
    try:
        if not zipfile.is_zipfile(path):
            return Numbers(np.lib.format.open_memmap(path, "r"))
        with np.load(path) as stored:
            names = stored.files
            if key is None and {"coordinates", "values"} <= set(names):
                names = ["values", "coordinates"]
            elif key in names or (key is None and len(names) == 1):
                names = [key or names[0]]
            else:
                raise UserError(
                    f"choose one of its arrays with --key: {', '.join(map(repr, names))}"
                )
            if any(stored.zip.getinfo(f"{x}.npy").file_size > _MAX_BYTES for x in names):
                raise UserError(f"its array exceeds the limit of {MAX_POINTS:,} points")
            return Numbers(*(stored[name] for name in names))
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def as_signal(numbers: Numbers, selection: Selection) -> Signal:
    """The signal, with its values in their own units and in float64 until it is `scaled`."""
    if numbers.coordinates is None:
        selection.refuse("array")
        return _on_grid(real_array("values", numbers.values), selection)
    selection.refuse("set of points")
    values, places = (real_array(x, getattr(numbers, x)) for x in ("values", "coordinates"))
    places = places[:, None] if places.ndim == 1 else places
    leading = places.shape[:-1]
    if leading not in (values.shape, values.shape[:-1]):
        raise UserError(
            "coordinates must be (points, axes) and values (points,) or (points, channels), "
            f"not {places.shape} and {values.shape}"
        )
    count, axes, bare = math.prod(leading), places.shape[-1], values.shape == leading
    check_integer("the number of points", count, 2, MAX_POINTS)
    check_integer("the number of axes", axes, 1, MAX_AXES)
    places, values = places.reshape(count, axes).astype(np.float64), values.reshape(count, -1)
    if not np.isfinite(places).all():
        raise UserError("coordinates must be finite")
    usual = "xyz"[:axes] if axes <= 3 else list(map(str, range(axes)))
    scale = _spanning(numbers.axis_names or usual, places)
    units = Units(axes=scale, values=_plain(values, numbers.value_names), scattered=True, bare=bare)
    side = max(math.floor(count ** (1 / axes) + 1e-6), 2)
    layout = Layout(size=(side,) * axes, channels=values.shape[1], units=units)
    return Signal(layout, _checked(values), (places - scale.centres) / scale.radii)


def scaled(signal: Signal) -> Signal:
    """The signal of `as_signal`, with each channel's trained values brought to span [-1, 1]."""
    units = signal.layout.units
    if units is None or not len(trained := signal.trained):
        return signal
    scale = _spanning(units.values.names, trained)
    values = np.nan_to_num((signal.values - scale.centres) / scale.radii, copy=False)
    layout = dataclasses.replace(signal.layout, units=dataclasses.replace(units, values=scale))
    return dataclasses.replace(signal, layout=layout, values=values.astype(np.float32, order="C"))


def real_array(name: str, given: Any) -> NDArray[Any]:
    try:
        if np.ma.isMaskedArray(given):
            given = np.ma.filled(given.astype(np.float64), np.nan)
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf" or not (array.ndim and array.size):
        raise UserError(
            f"{name} must be an array of real numbers, not {array.dtype} of shape {array.shape}"
        )
    return array


def _on_grid(values: NDArray[Any], selection: Selection) -> Signal:
    usual = values.ndim > 1 and values.shape[-1] <= _MOST_USUAL_CHANNELS
    bare = not (usual if selection.channels is None else selection.channels)
    values = values[..., None] if bare else values
    size = values.shape[-2::-1]
    axes = Scale(
        names=tuple(map(str, reversed(range(len(size))))),
        lows=(-0.5,) * len(size),
        highs=tuple(side - 0.5 for side in size),
    )
    units = Units(axes=axes, values=_plain(values), bare=bare)
    wanted = selection.size
    if wanted is not None and size and values.nbytes <= _MAX_BYTES:  # It may pass the limit so far.
        size = scaled_size(size[::-1], wanted)[::-1]
    layout = Layout(size=size, channels=values.shape[-1], units=units)
    values = _checked(values)
    return Signal(layout, values if values.shape == layout.shape else resample(values, layout))


def _checked(values: NDArray[Any]) -> NDArray[Any]:
    if np.isinf(values := values.astype(np.float64)).any():
        raise UserError("values must not be infinite; NaN marks one that is not known")
    return values


def _plain(values: NDArray[Any], names: Sequence[str] = ()) -> Scale:
    channels = values.shape[-1]
    check_integer("the number of channels", channels, 1, MAX_CHANNELS)
    return Scale.plain(names or [f"value{place}" for place in range(channels)])


def _spanning(names: Sequence[str], rows: NDArray[Any]) -> Scale:
    lows, highs = rows.min(0), rows.max(0)
    margins = np.where(lows == highs, np.maximum(abs(lows), 1), 0)
    lows, highs = (tuple(x.tolist()) for x in (lows - margins, highs + margins))
    return Scale(names=tuple(names), lows=lows, highs=highs)
