"""A fitted signal, as Python programs use it."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qiren.api.arguments import (
    AnyPath,
    AnyPicture,
    checked_path,
    checked_picture,
    new_model_file,
)
from qiren.api.calling import finished, own_or_temporary, training_record, with_gradients
from qiren.dnnlib.console import log
from qiren.dnnlib.errors import MAX_SEED, UserError, check_choice, check_integer, check_number
from qiren.dnnlib.media.layout import AnySize, Layout
from qiren.dnnlib.media.signals import Signal
from qiren.networks.signal import rendering
from qiren.networks.signal.models import (
    SIGNAL_FILE,
    SignalModel,
    load_signal_model,
    noisy_model,
    save_signal_model,
)
from qiren.torch_utils.devices import check_tensor, choose_device, device_of
from qiren.torch_utils.onnx_files import check_onnx, write_onnx

_LEAST_SIDES = {1: 1024, 2: 256, 3: 64}  # Of a grid over scattered points, by its number of axes.


class Fit:
    """A signal as a function of its coordinates. Get one from `qiren.fit` or `qiren.load_fit`.

    Pictures, sounds and videos have coordinates and values from -1 to 1, and nothing is clipped.
    Arrays and points have their own: an array's coordinates are its indices.
    `metrics` is what metrics.json holds, and is empty after `qiren.load_fit`.
    """

    def __init__(self, network: SignalModel, metrics: Mapping[str, Any] | None = None) -> None:
        self._network, self.metrics = network, dict(metrics or {})

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write it to a .safetensors file, or as model.safetensors in a folder."""
        file = new_model_file(path, SIGNAL_FILE, overwrite)
        save_signal_model(file, self._network, training_record(self.metrics))

    def to_onnx(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write its call as an .onnx file, from `coordinates`, (points, axes), to exact `values`.

        Those are float32, or float64 for scattered points, whose units may need the digits.
        """
        check_onnx(file := checked_path("path", path), overwrite)
        network, layout = copy.deepcopy(self._network).cpu(), self._network.config.layout
        for layer in network.circuits:
            layer.fix()
        dtype = torch.float64 if layout.kind == "points" else torch.float32
        examples = {"coordinates": torch.zeros(2, len(layout.size), dtype=dtype)}
        write_onnx(file, network, Fit(network), examples, "values")

    @property
    def axes(self) -> dict[str, tuple[float, float]]:
        """Each axis's name, and the coordinates between which the signal lies."""
        layout = self._network.config.layout
        ranges = zip(layout.axes.lows, layout.axes.highs, strict=True)
        return dict(layout.own_order(list(zip(layout.axes.names, ranges, strict=True))))

    def with_noise(
        self,
        *,
        depolarizing: float | None = None,
        readout_error: float | None = None,
        shots: int | None = None,
    ) -> "Fit":
        """The fit with its circuits under this noise. None keeps what it has, and 0 is none."""
        noise = {"depolarizing": depolarizing, "readout_error": readout_error, "shots": shots}
        network = noisy_model(self._network, noise)
        return self if network is self._network else Fit(network)

    def render(
        self,
        size: AnySize | None = None,
        *,
        rate: float | None = None,
        slice: Mapping[str | int, float] | None = None,
        shots: int | None = None,
        seed: int = 0,
    ) -> NDArray[np.floating]:
        """The values on a grid, such as (height, width, channels) or (samples, channels).

        `size` is the shortest side or all sides, and `rate` the samples or frames a second. `slice`
        holds some `axes` at one coordinate each. `seed` decides the noise and the `shots`, if any.
        """
        network = noisy_model(self._network, {"shots": shots})
        layout, cut = checked_grid(network.config.layout, size, rate, slice or {})
        return rendered(network, layout, cut, seed).in_own_units()

    def __call__(self, coordinates: Tensor) -> Tensor:
        """The values, (..., channels), at coordinates, (..., axes), in the order of `axes`.

        They are differentiable, and have none of the tilts of `--noise`.
        """
        check_tensor("coordinates", coordinates)
        layout = self._network.config.layout
        axes, units = len(layout.size), layout.units
        if coordinates.shape[-1:] != (axes,):
            found = tuple(coordinates.shape)
            raise UserError(f"coordinates must have shape (..., {axes}), not {found}")
        points = coordinates.reshape(-1, axes).to(device_of(self._network))
        if units is None:
            return self._network(points).reshape(*coordinates.shape[:-1], layout.channels)
        # Units such as metres on a map need the digits that the caller has given.
        points = points if points.dtype == torch.float32 else points.double()
        points = points[:, layout.own_order(range(axes))] - points.new_tensor(units.axes.centres)
        values = self._network(points / points.new_tensor(units.axes.radii)).to(points.dtype)
        values = values * values.new_tensor(units.values.radii)
        values = values + values.new_tensor(units.values.centres)
        return values.reshape([*coordinates.shape[:-1], *[layout.channels] * (not units.bare)])

    def __repr__(self) -> str:
        config = self._network.config
        extent = "scattered points" if config.layout.kind == "points" else config.layout.extent
        return f"<qiren.Fit: {config.name} model of {extent}>"


def fit(source: AnyPicture | None = None, outdir: AnyPath | None = None, **settings: Any) -> Fit:
    """Fit one signal. `settings` are the flags of `qiren fit`.

    `source` is a file, a built-in picture's name, a PIL image or a uint8 array. Without it,
    `values` is an array of any dimension or, with `coordinates`, (points, axes), has a row for each
    point. With `outdir`, the fit leaves its files there, and continues an unfinished one.
    """
    from qiren.dnnlib.media.numbers import Numbers
    from qiren.dnnlib.media.signal_sources import BUILTIN_PICTURES, Source
    from qiren.training.signal.folder import complaint, run_fit

    given: Source
    if source is None:
        if settings.get("values") is None:
            raise UserError("give a source, or an array as values")
        given = Numbers(*(_untracked(settings.pop(x, None)) for x in ("values", "coordinates")))
    elif any(hasattr(settings.get(x), "shape") for x in ("values", "coordinates")):
        raise UserError("give a source or arrays of values, not both")
    elif isinstance(source, str) and source in BUILTIN_PICTURES:
        given = source
    elif isinstance(source, str | os.PathLike):
        given = checked_path("source", source)
    else:
        given = checked_picture(source)
    with with_gradients(), own_or_temporary(outdir) as folder:
        flags = settings | {"mask": _untracked(settings.get("mask"))}
        metrics = finished(*run_fit(given, folder, flags))
        if line := complaint(metrics):
            log.warning(f"Warning: {line}.")
        return Fit(load_signal_model(folder).to(choose_device(settings.get("device"))), metrics)


def _untracked(array: Any) -> Any:
    return array.detach().cpu().double() if isinstance(array, Tensor) else array


def load_fit(path: str | os.PathLike[str], device: str | torch.device | None = None) -> Fit:
    """Open a fit's folder or model file, on `device` (by default a GPU when there is one)."""
    return Fit(load_signal_model(Path(path).expanduser()).to(choose_device(device)))


def checked_grid(
    own: Layout, size: AnySize | None, rate: float | None, slice: Mapping[Any, float]
) -> tuple[Layout, dict[int, float]]:
    """The layout that a render asks for, and where in [-1, 1] it cuts which axes."""
    if size is not None and rate is not None:
        raise UserError("give a size or a rate, not both")
    if not isinstance(slice, Mapping):
        raise UserError(f"slice must map axes to coordinates, as in {{'x': 0}}, not {slice!r}")
    axes, cut = own.axes, {}
    for name, place in slice.items():
        check_choice("a slice's axis", str(name), own.own_order(axes.names))
        axis = axes.names.index(str(name))
        check_number(f"the slice along {name}", place, axes.lows[axis], axes.highs[axis])
        cut[axis] = (place - axes.centres[axis]) / axes.radii[axis]
    if len(cut) == len(own.size):
        raise UserError("a slice must leave an axis free")
    layout = own if rate is None else own.resampled(rate)
    least = _LEAST_SIDES.get(len(own.size) - len(cut), 1) if own.kind == "points" else 1
    sides = tuple(1 if axis in cut else max(side, least) for axis, side in enumerate(layout.size))
    layout = dataclasses.replace(layout, size=sides)
    return layout if size is None else layout.resized(size, list(cut)), cut


def rendered(network: SignalModel, layout: Layout, cut: Mapping[int, float], seed: int) -> Signal:
    """The signal on a grid from `checked_grid`. Its values lack the axes that are cut."""
    check_integer("seed", seed, 0, MAX_SEED)
    values = rendering.render(network, layout, seed, cut).values
    return Signal(layout, values.squeeze(tuple(-2 - axis for axis in cut)))
