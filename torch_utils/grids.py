"""The one coordinate grid: pixel centres in [-1, 1]."""

from collections.abc import Sequence

import torch
from torch import Tensor


def pixel_grid(width: int, height: int, device: torch.device, part: slice = slice(None)) -> Tensor:
    """The (x, y) of each pixel, row by row from the top left, or `part` of them: (pixels, 2)."""
    pixels = torch.arange(*part.indices(width * height), device=device)
    return grid_points((width, height), pixels)


def grid_points(size: Sequence[int], indices: Tensor) -> Tensor:
    """Coordinates of these cells of a grid, whose first axis runs fastest: (indices, axes)."""
    axes = []
    for side in size:
        # Whole numerators, so that grids of different sizes agree where their centres meet.
        axes.append((2 * (indices % side) + 1 - side) / side)
        indices = indices // side
    return torch.stack(axes, dim=1)


def grid_variance(resolution: int) -> float:
    """The variance of the coordinate along an axis. All means and covariances are 0."""
    return (1 - resolution**-2) / 3
