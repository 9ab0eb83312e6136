"""What differs from step to step. All of it follows from the settings and the images seen."""

import math

import torch
from torch import Tensor

from qiren.training.gan.augment import STEPS_PER_ADJUSTMENT
from qiren.training.gan.config import Settings

_LEAST_R1_FACTOR = 0.1
_UPSAMPLER_WARMUP, _UPSAMPLER_ANNEALING, _KIMG_OF_ERRORS_ALONE = 2, 150, 12
_LEAST_UPSAMPLER_FACTOR = 0.3


def step_factors(settings: Settings, images_seen: int) -> Tensor:
    """The numbers that change between steps, as a tensor, so that one compiled step serves all.

    They are how far the EMA moves to the generator, 1 if augmentation is adjusted, and the factors
    of the learning rates and of R1's weight.
    """
    batch, after = settings.batch, images_seen + settings.batch
    half_life = min(1000 * settings.ema_kimg, settings.ema_ramp * after)
    kept = 0.5 ** (batch / half_life) if half_life else 0.0
    adjusts = after // batch % STEPS_PER_ADJUSTMENT == 0
    return torch.tensor([1 - kept, adjusts, *annealing(settings, after / 1000)])


def upsampling_factors(settings: Settings, images_seen: int) -> Tensor:
    """The factors of an upsampler's rates, and of its discriminator's verdict.

    It may be younger than the INR, so they go by its own age. At first only its errors count.
    """
    kimg = (images_seen + settings.batch) / 1000
    warmth, kimg = min(kimg / _UPSAMPLER_WARMUP, 1), kimg + settings.upsampling.age
    decay = max((1 + kimg / _UPSAMPLER_ANNEALING) ** -0.5, _LEAST_UPSAMPLER_FACTOR)
    adversarial = min(max(kimg / _KIMG_OF_ERRORS_ALONE - 1, 0), 1)
    return torch.tensor([warmth * decay, adversarial])


def annealing(settings: Settings, kimg: float) -> tuple[float, float]:
    """The factors of the learning rates and of R1's weight.

    They know no end, so a run that the clock stops has them too, and a run can be extended.
    """
    warmth = min(kimg / settings.warmup_kimg, 1.0) if settings.warmup_kimg else 1.0
    kimg += settings.anneal_from
    decay = 1 / (1 + kimg / settings.anneal_kimg) if settings.anneal_kimg else 1.0
    return warmth * max(math.sqrt(decay), settings.least_lr_factor), max(decay, _LEAST_R1_FACTOR)
