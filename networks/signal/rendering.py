"""Running a signal model over a whole grid, in parts of bounded size."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.signals import Signal
from qiren.networks.signal.config import SignalConfig
from qiren.networks.signal.layers import NormAffine
from qiren.networks.signal.models import SignalModel
from qiren.quantum.simulators.choice import draw_tilts
from qiren.torch_utils.devices import device_of, seeded
from qiren.torch_utils.grids import grid_points

_NUMBERS_AT_ONCE = 2**21


def numbers_per_point(config: SignalConfig) -> int:
    """The numbers that a point takes: a layer's features or, with circuits, their amplitudes."""
    if config.circuit is None:
        return config.width
    return config.width // config.circuit.qubits * 2**config.circuit.qubits


def draw_noise(model: SignalModel) -> None:
    for layer in model.circuits:
        layer.tilts = draw_tilts(model.config.noise, layer.weights)


@torch.no_grad()
def freeze_statistics(model: SignalModel) -> None:
    """Give each normalisation the exact statistics of the training grid, at the mean noise."""
    model.eval()
    for layer in model.circuits:
        if layer.tilts is not None:
            layer.tilts = torch.full_like(layer.tilts, model.config.noise / 2)
    for index, norm in enumerate(model.layers):
        if isinstance(norm, NormAffine):
            parts = _parts(model, model.config.layout, "Normalising")
            norm.freeze(model.layers[:index](points.T) for _, points in parts)


@torch.no_grad()
def render(model: SignalModel, layout: Layout, seed: int = 0, shots: int | None = None) -> Signal:
    """The model's signal on the layout's grid.

    `seed` decides the shots, and the noise, of which one draw serves all points. A grid that is
    coarser than the fit's is reduced from that, since its own points would alias.
    """
    dense = tuple(map(max, layout.size, model.config.layout.size))
    if dense != layout.size:
        return render(model, dataclasses.replace(layout, size=dense), seed, shots).reduced(layout)
    values = np.empty((layout.points, layout.channels), np.float32)
    try:
        with seeded(seed, device_of(model)):
            draw_noise(model)
            for layer in model.circuits:
                layer.shots = shots
            for part, points in _parts(model, layout, "Rendering"):
                values[part] = model(points).cpu().numpy()
    finally:
        for layer in model.circuits:
            layer.tilts = layer.shots = None
    return Signal(layout, values.reshape(layout.shape))


def _parts(model: SignalModel, layout: Layout, title: str) -> Iterator[tuple[slice, Tensor]]:
    length = max(_NUMBERS_AT_ONCE // numbers_per_point(model.config), 16)
    with progress_bar(title, layout.points, " points", unit_scale=True) as bar:
        for part in slices(layout.points, length):
            indices = torch.arange(*part.indices(layout.points), device=device_of(model))
            yield part, grid_points(layout.size, indices)
            bar.update(len(indices))
