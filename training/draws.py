"""All randomness of training, as a function of the seed and the number of images seen.

It is drawn on the CPU, so that every device trains on the same numbers.
"""

import functools

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_STEP_STREAM, _ORDER_STREAM = 0, 1


class Draws:
    """The random numbers of one step."""

    def __init__(self, seed: int, images_seen: int, device: torch.device) -> None:
        self._random = np.random.default_rng([seed, _STEP_STREAM, images_seen])
        self._device = device

    def normal(self, *shape: int) -> Tensor:
        return self._send(self._random.standard_normal(shape, dtype=np.float32))

    def uniform(self, *shape: int) -> Tensor:
        """In [0, 1)."""
        return self._send(self._random.random(shape, dtype=np.float32))

    def _send(self, values: NDArray[np.float32]) -> Tensor:
        return torch.from_numpy(values).to(self._device, non_blocking=True)


def batch_indices(seed: int, images_seen: int, batch: int, count: int) -> NDArray[np.int64]:
    """The next `batch` of `count` pictures, which are shuffled anew for each epoch."""
    epochs, places = np.divmod(np.arange(images_seen, images_seen + batch), count)
    orders = ((_order(seed, int(epoch), count), epochs == epoch) for epoch in np.unique(epochs))
    return np.concatenate([order[places[within]] for order, within in orders])


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER_STREAM, epoch]).permutation(count)
