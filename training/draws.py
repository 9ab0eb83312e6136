"""All randomness of training, as a function of the seed and the number of images seen.

It is drawn on the CPU, so that every device trains on the same numbers.
"""

import functools
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_STEP_STREAM, _ORDER_STREAM = 0, 1


class Draws:
    """The random numbers of one step, in order. `axis` is the one that counts pictures."""

    def __init__(self, seed: int, images_seen: int, device: torch.device) -> None:
        self._random = np.random.default_rng([seed, _STEP_STREAM, images_seen])
        self._device = device

    def normal(self, *shape: int, axis: int = 0) -> Tensor:
        return self._send(self._random.standard_normal(shape, dtype=np.float32))

    def uniform(self, *shape: int, axis: int = 0) -> Tensor:
        """In [0, 1)."""
        return self._send(self._random.random(shape, dtype=np.float32))

    def _send(self, values: NDArray[np.float32]) -> Tensor:
        return torch.from_numpy(values).to(self._device, non_blocking=True)


class BatchDraws:
    """Draws once for a whole batch, so that a picture's numbers do not depend on how it is cut."""

    def __init__(self, draws: Draws, batch: int) -> None:
        self.draws, self.batch = draws, batch
        self._drawn: dict[str, list[Tensor]] = defaultdict(list)

    def of(self, purpose: str, part: range) -> Draws:
        """Asking again for a purpose gives its numbers again, from the first."""
        return _PartDraws(self, self._drawn[purpose], part)


class _PartDraws(Draws):
    def __init__(self, whole: BatchDraws, drawn: list[Tensor], part: range) -> None:
        self._whole, self._drawn, self._part, self._taken = whole, drawn, part, 0

    def normal(self, *shape: int, axis: int = 0) -> Tensor:
        return self._next(self._whole.draws.normal, shape, axis)

    def uniform(self, *shape: int, axis: int = 0) -> Tensor:
        return self._next(self._whole.draws.uniform, shape, axis)

    def _next(self, draw: Callable[..., Tensor], shape: tuple[int, ...], axis: int) -> Tensor:
        assert shape[axis] == len(self._part)
        if self._taken == len(self._drawn):
            self._drawn.append(draw(*shape[:axis], self._whole.batch, *shape[axis + 1 :]))
        self._taken += 1
        return self._drawn[self._taken - 1].narrow(axis, self._part.start, len(self._part))


def batch_indices(seed: int, images_seen: int, batch: int, count: int) -> NDArray[np.int64]:
    """The next `batch` of `count` pictures, which are shuffled anew for each epoch."""
    epochs, places = np.divmod(np.arange(images_seen, images_seen + batch), count)
    orders = ((_order(seed, int(epoch), count), epochs == epoch) for epoch in np.unique(epochs))
    return np.concatenate([order[places[within]] for order, within in orders])


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER_STREAM, epoch]).permutation(count)
