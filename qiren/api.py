"""A trained generator, as Python programs use it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from qiren.dnnlib.errors import MAX_SEED, UserError, check_integer, check_number
from qiren.dnnlib.pictures import Pixels
from qiren.networks import sampling
from qiren.networks.generator import InrGenerator
from qiren.networks.model_file import load_generator
from qiren.torch_utils.devices import choose_device

_MAX_SIDE = 16384
_MAX_STEPS = 10_000

Seeds = int | Iterable[int]
AnySize = int | tuple[int, int] | None


class Generator:
    """Makes pictures from seeds. Get one from `qiren.load`.

    `size` is a side in pixels or (width, height); it defaults to the training resolution. `trunc`
    below 1 pulls pictures towards the average one. Pictures are uint8 arrays of shape
    (height, width, channels), with 3 channels for colour and 1 for grey.
    """

    def __init__(self, network: InrGenerator) -> None:
        self._network = network

    @property
    def resolution(self) -> int:
        """The side, in pixels, of the pictures that it was trained on."""
        return self._network.config.resolution

    @property
    def channels(self) -> int:
        return self._network.config.channels

    def generate(self, seeds: Seeds, *, size: AnySize = None, trunc: float = 1.0) -> Pixels:
        """One picture for each seed: (seeds, height, width, channels)."""
        seeds = _checked_seeds(seeds)
        return self._collect(self.stream(seeds, size=size, trunc=trunc), len(seeds), size)

    def stream(self, seeds: Seeds, *, size: AnySize = None, trunc: float = 1.0) -> Iterator[Pixels]:
        """The pictures of `generate` one by one, for more than memory holds."""
        seeds, trunc = _checked_seeds(seeds), _checked_trunc(trunc)
        return sampling.sample(self._network, seeds, self._checked_size(size), trunc)

    def interpolate(
        self, seeds: Seeds, steps: int = 9, *, size: AnySize = None, trunc: float = 1.0
    ) -> Pixels:
        """Blend the INRs' parameters from each seed to the next: (frames, height, width, channels).

        Each stretch has `steps` frames, counting both ends, and neighbouring stretches share one.
        """
        seeds, trunc = _checked_seeds(seeds), _checked_trunc(trunc)
        if len(seeds) < 2:
            raise UserError("an interpolation needs at least two seeds")
        check_integer("steps", steps, 2, _MAX_STEPS)
        frames = sampling.interpolate(self._network, seeds, steps, self._checked_size(size), trunc)
        return self._collect(frames, (len(seeds) - 1) * (steps - 1) + 1, size)

    def __repr__(self) -> str:
        frontend = self._network.config.frontend.name
        colour = "grey" if self.channels == 1 else "colour"
        return f"<qiren.Generator: {frontend} front end, {self.resolution} px, {colour}>"

    def _checked_size(self, size: AnySize) -> sampling.Size:
        size = self.resolution if size is None else size
        sides = size if isinstance(size, tuple | list) else (size, size)
        if len(sides) != 2:
            raise UserError(f"size must be one number or (width, height), not {size!r}")
        for side in sides:
            check_integer("size", side, 1, _MAX_SIDE)
        return int(sides[0]), int(sides[1])

    def _collect(self, pictures: Iterator[Pixels], count: int, size: AnySize) -> Pixels:
        width, height = self._checked_size(size)
        collected = np.empty((count, height, width, self.channels), np.uint8)
        for index, picture in enumerate(pictures):
            collected[index] = picture
        return collected


def load(path: str | os.PathLike[str], device: str | torch.device | None = None) -> Generator:
    """Open a model file or a run folder, on `device` (by default a GPU when there is one)."""
    return Generator(load_generator(Path(path).expanduser()).to(choose_device(device)))


def _checked_seeds(seeds: Seeds) -> list[int]:
    if isinstance(seeds, np.ndarray | torch.Tensor):
        seeds = seeds.tolist()
    listed = list(seeds) if isinstance(seeds, Iterable) else [seeds]
    for seed in listed:
        check_integer("a seed", seed, 0, MAX_SEED)
    return listed


def _checked_trunc(trunc: float) -> float:
    check_number("trunc", trunc, -10, 10)
    return float(trunc)
