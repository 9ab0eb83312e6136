"""A fitted picture or sound, as Python programs use it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from PIL import Image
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
from qiren.dnnlib.errors import MAX_SEED, UserError, check_integer
from qiren.dnnlib.media.layout import AnySize, Layout
from qiren.dnnlib.media.signals import Values
from qiren.networks.signal import rendering
from qiren.networks.signal.models import (
    SIGNAL_FILE,
    SignalModel,
    load_signal_model,
    save_signal_model,
)
from qiren.torch_utils.devices import check_tensor, choose_device, device_of


class Fit:
    """A signal as a function of its coordinates. Get one from `qiren.fit` or `qiren.load_fit`.

    Values are on the scale of the fit, on which the target lies in [-1, 1], and are not clipped.
    `metrics` is what metrics.json holds, and is empty after `qiren.load_fit`.
    """

    def __init__(self, network: SignalModel, metrics: Mapping[str, Any] | None = None) -> None:
        self._network, self.metrics = network, dict(metrics or {})

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write it to a .safetensors file, or as model.safetensors in a folder."""
        file = new_model_file(path, SIGNAL_FILE, overwrite)
        save_signal_model(file, self._network, training_record(self.metrics))

    def render(
        self,
        size: AnySize | None = None,
        *,
        rate: float | None = None,
        shots: int | None = None,
        seed: int = 0,
    ) -> Values:
        """A float32 array of shape (height, width, channels) or (samples, channels).

        `size` is a picture's shorter side or (width, height), or a sound's count of samples; `rate`
        is a sound's samples a second. `seed` decides the noise and the `shots`, if there are any.
        """
        layout = checked_layout(self._network, size, rate, shots, seed)
        return rendering.render(self._network, layout, seed, shots).values

    def __call__(self, coordinates: Tensor) -> Tensor:
        """The values, (..., channels), at (..., 2) as (x, y) or at (..., 1) as time.

        They have no noise, and are differentiable. The signal spans [-1, 1] along each axis.
        """
        check_tensor("coordinates", coordinates)
        layout = self._network.config.layout
        axes = len(layout.size)
        if coordinates.shape[-1:] != (axes,):
            found = tuple(coordinates.shape)
            raise UserError(f"coordinates must have shape (..., {axes}), not {found}")
        points = coordinates.reshape(-1, axes).to(device_of(self._network))
        return self._network(points).reshape(*coordinates.shape[:-1], layout.channels)

    def __repr__(self) -> str:
        config = self._network.config
        return f"<qiren.Fit: {config.name} model of {config.layout.extent}>"


def fit(source: AnyPicture, outdir: AnyPath | None = None, **settings: Any) -> Fit:
    """Fit one picture or sound. `settings` are the flags of `qiren fit`.

    `source` is a file, a built-in picture's name, a PIL image or a uint8 array. With `outdir`, the
    fit leaves its files there, and continues an unfinished one.
    """
    from qiren.dnnlib.media.signal_sources import BUILTIN_PICTURES
    from qiren.training.signal.folder import complaint, run_fit

    given: str | Path | Image.Image
    if isinstance(source, str) and source in BUILTIN_PICTURES:
        given = source
    elif isinstance(source, str | os.PathLike):
        given = checked_path("source", source)
    else:
        given = checked_picture(source)
    with with_gradients(), own_or_temporary(outdir) as folder:
        metrics = finished(*run_fit(given, folder, settings))
        if line := complaint(metrics):
            log.warning(f"Warning: {line}.")
        return Fit(load_signal_model(folder).to(metrics["device"]), metrics)


def load_fit(path: str | os.PathLike[str], device: str | torch.device | None = None) -> Fit:
    """Open a fit's folder or model file, on `device` (by default a GPU when there is one)."""
    return Fit(load_signal_model(Path(path).expanduser()).to(choose_device(device)))


def checked_layout(
    network: SignalModel, size: AnySize | None, rate: float | None, shots: int | None, seed: int
) -> Layout:
    """Check what a render asks for, and give its layout."""
    check_integer("seed", seed, 0, MAX_SEED)
    if shots is not None and not network.circuits:
        raise UserError(f"shots are for circuits, and this {network.config.name} model has none")
    if size is not None and rate is not None:
        raise UserError("give a size or a rate, not both")
    layout = network.config.layout
    if rate is not None:
        return layout.resampled(rate)
    return layout if size is None else layout.resized(size)
