"""Catmull-Rom interpolation of square lattices, whose knots are pixel centres in [-1, 1].

Its slope is continuous and it keeps ramps straight, so that enlarged pictures show no lattice.
torch's own bicubic has another kernel, which ripples. Past the border, the last knots repeat.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

_FEW_CHANNELS = 4  # Matrix products this narrow are slow, so such lattices go plane by plane.


def sampler(coordinates: Tensor, columns: int | None = None) -> Callable[[Tensor], Tensor]:
    """A function from lattices, (N, side, side, C), to their values at (points, 2) coordinates.

    It gives (N, 1, points, C). With `columns`, the points are whole rows of a grid that is so wide.
    That takes only two matrix products, and gives (N, rows, columns, C).
    """
    if columns is None:
        return functools.partial(_at_points, coordinates)
    matrices: dict[int, list[Tensor]] = {}

    def on_grid(lattices: Tensor) -> Tensor:
        count, side, _, channels = lattices.shape
        if side not in matrices:
            axes = coordinates[::columns, 1], coordinates[:columns, 0]
            matrices[side] = [_matrix(positions, side) for positions in axes]
        down, across = (matrix.to(lattices.dtype) for matrix in matrices[side])
        if channels < _FEW_CHANNELS:
            return (down @ lattices.movedim(3, 1) @ across.T).movedim(1, 3)
        rows = torch.bmm(down.expand(count, -1, -1), lattices.flatten(2)).view(-1, side, channels)
        points = torch.bmm(across.expand(rows.shape[0], -1, -1), rows)
        return points.view(count, len(down), columns, channels)

    return on_grid


def _at_points(coordinates: Tensor, lattices: Tensor) -> Tensor:
    (columns, across), (rows, down) = (_taps(x, lattices.shape[1]) for x in coordinates.T)
    near = lattices[:, rows[:, :, None], columns[:, None]]
    weights = (down[:, :, None] * across[:, None]).to(lattices.dtype)
    return (near * weights[..., None]).sum((2, 3))[:, None]


def _matrix(positions: Tensor, side: int) -> Tensor:
    """The weight of each knot of one axis at each position: (positions, side)."""
    knots, weights = _taps(positions, side)
    return weights.new_zeros(len(positions), side).scatter_add(1, knots, weights)


def _taps(positions: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The four knots around each position, and their weights (Keys 1981, with a = -1/2)."""
    places = ((positions + 1) * side - 1) / 2
    knots = places.detach().floor()[:, None] + torch.arange(-1, 3, device=positions.device)
    gap = (knots - places[:, None]).abs()
    weights = torch.where(gap < 1, 1 + gap**2 * (1.5 * gap - 2.5), (1 - gap) * (2 - gap) ** 2 / 2)
    return knots.long().clamp(0, side - 1), weights
