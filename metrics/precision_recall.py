"""Precision and recall by nearest neighbours (Kynkäänniemi et al., 2019), block by block."""

from collections.abc import Iterator

import torch
from torch import Tensor

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.metrics.protocol import NEIGHBOURS

_BLOCK = 2048
# Of a point's squared length. Else rounding decides whether a copy lies in a ball of radius 0.
_TIE = 1e-10


def precision_recall(samples: Tensor, reals: Tensor, device: torch.device) -> tuple[float, float]:
    """The share of samples inside the real manifold, and of reals inside the samples' manifold.

    A set's manifold is a ball around each point that reaches its third nearest neighbour.
    """
    sample_radii, real_radii = _squared_radii(samples, device), _squared_radii(reals, device)
    realistic = torch.zeros(len(samples), dtype=torch.bool, device=device)
    recalled = torch.zeros(len(reals), dtype=torch.bool, device=device)
    blocks = [(rows, columns) for rows in _blocks(samples) for columns in _blocks(reals)]
    for rows, columns, distances in _squared_distances(samples, reals, blocks, device):
        realistic[rows] |= (distances <= real_radii[columns]).any(1)
        recalled[columns] |= (distances <= sample_radii[rows, None]).any(0)
    return float(realistic.double().mean()), float(recalled.double().mean())


def _squared_radii(points: Tensor, device: torch.device) -> Tensor:
    # A point is its own nearest neighbour, hence one more.
    shape = (len(points), NEIGHBOURS + 1)
    nearest = torch.full(shape, torch.inf, dtype=torch.float64, device=device)

    def merge(part: slice, distances: Tensor) -> None:
        candidates = torch.cat([nearest[part], distances], 1)
        nearest[part] = candidates.topk(NEIGHBOURS + 1, largest=False).values

    parts = _blocks(points)
    upper = [(rows, columns) for index, rows in enumerate(parts) for columns in parts[index:]]
    for rows, columns, distances in _squared_distances(points, points, upper, device):
        merge(rows, distances)
        if rows != columns:
            merge(columns, distances.T)
    return nearest[:, -1] + _TIE * torch.linalg.vector_norm(points, dim=1).to(device).square()


def _blocks(points: Tensor) -> list[slice]:
    return list(slices(len(points), _BLOCK))


def _squared_distances(
    first: Tensor, second: Tensor, blocks: list[tuple[slice, slice]], device: torch.device
) -> Iterator[tuple[slice, slice, Tensor]]:
    with progress_bar("Nearest neighbours", len(blocks), " blocks") as bar:
        for rows, columns in blocks:
            x, y = first[rows].to(device, torch.float64), second[columns].to(device, torch.float64)
            lengths = x.square().sum(1, keepdim=True) + y.square().sum(1)
            yield rows, columns, lengths.addmm_(x, y.T, alpha=-2)
            bar.update()
