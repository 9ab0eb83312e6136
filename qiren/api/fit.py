"""A fitted picture or sound, as Python programs use it."""

import os
from pathlib import Path

import torch
from torch import Tensor

from qiren.api.arguments import AnySize
from qiren.dnnlib.errors import MAX_SEED, UserError, check_integer
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.signals import Values
from qiren.networks.signal import rendering
from qiren.networks.signal.models import SignalModel, load_signal_model
from qiren.torch_utils.devices import check_tensor, choose_device, device_of


class Fit:
    """A signal as a function of its coordinates. Get one from `qiren.load_fit`.

    Values are on the scale of the fit, on which the target lies in [-1, 1], and are not clipped.
    """

    def __init__(self, network: SignalModel) -> None:
        self._network = network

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
        """(..., 2) as (x, y), or (..., 1) as time, to (..., channels): without noise, and
        differentiable. The signal spans [-1, 1] along each axis.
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
