"""KID's distance: the unbiased squared maximum mean discrepancy under a cubic kernel."""

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.bars import progress_bar

SUBSETS = 100
SUBSET_SIZE = 1000


def kernel_distance(samples: Tensor, reals: Tensor, seed: int, device: torch.device) -> float:
    """The mean over random subsets of two (rows, size) sets. It can be negative."""
    size = min(SUBSET_SIZE, len(samples), len(reals))
    repeats = 1 if len(samples) == len(reals) == size else SUBSETS
    random = np.random.RandomState(seed)

    def draw(rows: Tensor) -> Tensor:
        return rows[random.choice(len(rows), size, replace=False)].to(device, torch.float64)

    total = 0.0
    with progress_bar("Kernel distance", repeats, " subsets") as bar:
        for _ in range(repeats):
            x, y = draw(samples), draw(reals)
            within = (_kernel(x, x) + _kernel(y, y)).fill_diagonal_(0).sum() / (size * (size - 1))
            total += float(within - 2 * _kernel(x, y).mean())
            bar.update()
    return total / repeats


def _kernel(x: Tensor, y: Tensor) -> Tensor:
    return (x @ y.T / x.shape[1] + 1) ** 3
