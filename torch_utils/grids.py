"""The one coordinate grid: pixel centres in [-1, 1]."""

import torch
from torch import Tensor


def pixel_grid(width: int, height: int, device: torch.device, part: slice = slice(None)) -> Tensor:
    """(x, y) of each pixel, row by row from the top left, or `part` of that list: (pixels, 2)."""
    pixels = torch.arange(*part.indices(width * height), device=device)
    # Whole numerators, so that grids of different sizes agree where their centres meet.
    x = (2 * (pixels % width) + 1 - width) / width
    y = (2 * (pixels // width) + 1 - height) / height
    return torch.stack([x, y], dim=1)


def grid_variance(resolution: int) -> float:
    """The variance of either coordinate over a square grid. Their means and covariance are 0."""
    return (1 - resolution**-2) / 3
