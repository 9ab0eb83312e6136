"""All randomness of training, as a function of the seed and the number of images seen.

It is drawn on the CPU, so that every device trains on the same numbers, and for the whole batch,
so that a picture's numbers do not depend on how the batch is cut.
"""

import functools
import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qiren.networks.gan.config import MultiscaleConfig
from qiren.networks.gan.discriminators import deviation_group
from qiren.torch_utils.pixels import from_uint8
from qiren.training.gan.augment import draw_augmentation
from qiren.training.gan.config import Settings

_STEP_STREAM, _ORDER_STREAM, _SHOT_STREAM = 0, 1, 2


def draw_step(settings: Settings, images_seen: int, path_length: bool) -> dict[str, Tensor]:
    """The random numbers that a step uses under these settings, with a row for each picture.

    Runs continue from stored checkpoints as they would have gone on, so the order must stay.
    """
    random = np.random.default_rng([settings.seed, _STEP_STREAM, images_seen])
    batch, config = settings.batch, settings.generator
    drawn = {}
    if settings.mirror:
        drawn["mirror"] = random.random(batch, np.float32)
    shape = (2 if settings.mixing else 1, batch, config.latent_size)
    drawn["latents"] = random.standard_normal(shape, np.float32).swapaxes(0, 1)
    if settings.mixing:
        drawn["mixing"] = random.random((2, batch), np.float32).T
    if settings.augment.mode != "noaug":
        drawn["augment_reals"] = draw_augmentation(random, batch)
        drawn["augment_fakes"] = draw_augmentation(random, batch)
    if path_length:
        image = (config.channels, config.inr_resolution, config.inr_resolution)
        drawn["path_noise"] = random.standard_normal((batch, *image), np.float32)
    if isinstance(config, MultiscaleConfig):
        # Its upsampler takes one picture a group, and every other one of those is real.
        group = deviation_group(batch)
        drawn["paired"] = ((np.arange(batch) // group + images_seen // batch) % 2).astype(
            np.float32
        )
        share = math.ceil(config.noise_size / group)
        drawn["upsampler_noise"] = random.standard_normal((batch, share), np.float32)
    elif config.noise_size:
        drawn["layer_noise"] = random.standard_normal((batch, config.noise_size), np.float32)
    return {name: torch.from_numpy(np.ascontiguousarray(x)) for name, x in drawn.items()}


def shot_seed(settings: Settings, images_seen: int, frontend: int) -> int:
    entropy = [settings.seed, _SHOT_STREAM, images_seen, frontend]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


class Lookahead:
    """The draws of steps without path length, each made in a thread during the step before.

    An upsampler's noise takes about as long to draw as a GPU takes for the whole step.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._thread = settings, ThreadPoolExecutor(1)
        self._coming: dict[int, Future[dict[str, Tensor]]] = {}

    def draw(self, images_seen: int) -> dict[str, Tensor]:
        own = self._coming.get(images_seen) or self._start(images_seen)
        later = images_seen + self._settings.batch
        self._coming = {later: self._start(later)}
        return own.result()

    def _start(self, images_seen: int) -> Future[dict[str, Tensor]]:
        return self._thread.submit(draw_step, self._settings, images_seen, False)


def real_images(inputs: Mapping[str, Tensor]) -> Tensor:
    """A pass's real pictures as images, mirrored where the step's numbers say so."""
    reals = from_uint8(inputs["pictures"])
    if "mirror" not in inputs:
        return reals
    return torch.where(inputs["mirror"].view(-1, 1, 1, 1) < 0.5, reals.flip(3), reals)


def batch_indices(seed: int, images_seen: int, batch: int, count: int) -> NDArray[np.int64]:
    """The next `batch` of `count` pictures, which are shuffled anew for each epoch."""
    epochs, places = np.divmod(np.arange(images_seen, images_seen + batch), count)
    orders = ((_order(seed, int(epoch), count), epochs == epoch) for epoch in np.unique(epochs))
    return np.concatenate([order[places[within]] for order, within in orders])


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER_STREAM, epoch]).permutation(count)
