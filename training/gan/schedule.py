"""What differs from step to step. All of it follows from the settings and the images seen."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from qiren.training.gan.augment import STEPS_PER_ADJUSTMENT
from qiren.training.gan.config import Settings

_LEAST_R1_FACTOR = 0.1


class Due(NamedTuple):
    """A kind of step. Lazy regularisers join the loss at intervals, weighted by the interval."""

    r1: bool
    path_length: bool

    @classmethod
    def at(cls, settings: Settings, images_seen: int) -> "Due":
        steps = images_seen // settings.batch
        return cls(
            r1=settings.gamma > 0 and steps % settings.r1_interval == 0,
            path_length=settings.pl_weight > 0 and steps % settings.pl_interval == 0,
        )


def cycle(settings: Settings) -> list[Due]:
    """The kinds of the first steps, which then repeat."""
    steps = math.lcm(settings.r1_interval, settings.pl_interval)
    return [Due.at(settings, step * settings.batch) for step in range(steps)]


def step_rates(settings: Settings, images_seen: int) -> Tensor:
    """How far the step moves the average to the generator, 1 if it adjusts augmentation, and the
    factors of the learning rates and of R1's weight.

    They are a tensor so that one compiled step serves for all their values.
    """
    batch, after = settings.batch, images_seen + settings.batch
    half_life = min(1000 * settings.ema_kimg, settings.ema_ramp * after)
    kept = 0.5 ** (batch / half_life) if half_life else 0.0
    adjusts = after // batch % STEPS_PER_ADJUSTMENT == 0
    return torch.tensor([1 - kept, adjusts, *annealing(settings, after / 1000)])


def annealing(settings: Settings, kimg: float) -> tuple[float, float]:
    """The factors of the learning rates and of R1's weight.

    They know no end, so a run that the clock stops has them too, and a run can be extended.
    """
    warmth = min(kimg / settings.warmup_kimg, 1.0) if settings.warmup_kimg else 1.0
    decay = 1 / (1 + kimg / settings.anneal_kimg) if settings.anneal_kimg else 1.0
    return warmth * max(math.sqrt(decay), settings.least_rate_factor), max(decay, _LEAST_R1_FACTOR)
