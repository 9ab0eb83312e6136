"""Running a signal model over a whole grid or many points, in parts of bounded size."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.signals import Signal, Values
from qiren.networks.signal.config import SignalConfig
from qiren.networks.signal.hybrid import measure_statistics
from qiren.networks.signal.models import SignalModel
from qiren.quantum.simulators.choice import draw_tilts
from qiren.torch_utils.devices import device_of, seeded
from qiren.torch_utils.grids import grid_points

_NUMBERS_AT_ONCE = 2**21


def numbers_per_point(config: SignalConfig) -> int:
    """The numbers that a point takes: a layer's features or, with circuits, their states."""
    if config.circuit is None:
        return config.width
    return config.width // config.circuit.qubits * config.circuit.state_size


def draw_noise(model: SignalModel) -> None:
    for layer in model.circuits:
        layer.tilts = draw_tilts(model.config.noise, layer.circuit.qubits, layer.weights)


def trained_coordinates(target: Signal) -> Tensor | None:
    """The coordinates of the points to train on, or None if those are the whole grid."""
    kept = torch.from_numpy(~target.left_out).flatten()
    if target.coordinates is not None:
        return torch.from_numpy(target.coordinates)[kept]
    return None if kept.all() else grid_points(target.layout.size, kept.nonzero()[:, 0])


@torch.no_grad()
def freeze_statistics(model: SignalModel, coordinates: Tensor | None = None) -> None:
    """Give each normalisation the exact statistics of these points or else of the training grid.

    They are taken at the mean tilt.
    """
    for layer in model.circuits:
        if layer.tilts is not None:
            layer.tilts = torch.full_like(layer.tilts, model.config.noise / 2)
    where = model.config.layout if coordinates is None else coordinates
    measure_statistics(model, lambda: (x for _, x in _parts(model, where, "Normalising")))


def render(
    model: SignalModel, layout: Layout, seed: int = 0, cut: Mapping[int, float] | None = None
) -> Signal:
    """The model's signal on the layout's grid.

    `cut` holds some axes, which have one point, at other coordinates than 0. `seed` decides the
    shots, and the tilts, of which one draw serves all points. A grid that is coarser than the fit's
    is reduced from that, since its own points would alias.
    """
    cut, sides = cut or {}, enumerate(zip(layout.size, model.config.layout.size, strict=True))
    dense = tuple(1 if axis in cut else max(pair) for axis, pair in sides)
    if dense != layout.size and layout.kind != "points":
        return render(model, dataclasses.replace(layout, size=dense), seed, cut).reduced(layout)
    shift = torch.tensor([cut.get(axis, 0.0) for axis in range(len(dense))])
    return Signal(layout, _evaluate(model, layout, seed, shift).reshape(layout.shape))


def reconstruct(model: SignalModel, target: Signal) -> Signal:
    """The model's values at all of the target's points."""
    if target.coordinates is None:
        return render(model, target.layout)
    values = _evaluate(model, torch.from_numpy(target.coordinates), 0, torch.zeros(1))
    return Signal(target.layout, values, target.coordinates)


@torch.no_grad()
def _evaluate(model: SignalModel, where: Layout | Tensor, seed: int, shift: Tensor) -> Values:
    values = np.empty((_count(where), model.config.layout.channels), np.float32)
    try:
        with seeded(seed, device_of(model)):
            draw_noise(model)
            for part, points in _parts(model, where, "Rendering"):
                values[part] = model(points + shift.to(points)).cpu().numpy()
    finally:
        for layer in model.circuits:
            layer.tilts = None
    return values


def _count(where: Layout | Tensor) -> int:
    return where.points if isinstance(where, Layout) else len(where)


def _parts(
    model: SignalModel, where: Layout | Tensor, title: str
) -> Iterator[tuple[slice, Tensor]]:
    length, count = max(_NUMBERS_AT_ONCE // numbers_per_point(model.config), 16), _count(where)
    with progress_bar(title, count, " points", unit_scale=True) as bar:
        for part in slices(count, length):
            if isinstance(where, Layout):
                indices = torch.arange(*part.indices(count), device=device_of(model))
                points = grid_points(where.size, indices)
            else:
                points = where[part].to(device_of(model))
            yield part, points
            bar.update(len(points))
