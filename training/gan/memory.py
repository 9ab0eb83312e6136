"""The memory that a GAN's step needs, estimated from its settings, and a pass that fits."""

import itertools

import torch

from qiren.dnnlib.errors import UserError
from qiren.networks.gan import fast_inr
from qiren.networks.gan.config import BATCH_NORM, DISCRIMINATORS, InrConfig, MultiscaleConfig
from qiren.networks.gan.discriminators import deviation_group
from qiren.networks.gan.frontends import has_angles
from qiren.torch_utils.devices import memory_of
from qiren.training.gan.batch_split import passes_of_rank
from qiren.training.gan.config import Settings

_USABLE_SHARE = 0.8
_LIBRARIES = 10**9
# Of each weight: its gradient, moments and average, and a checkpoint's copies of those.
_COPIES_OF_A_WEIGHT = 14


def estimate(settings: Settings, pictures: int, device: torch.device, dtype: torch.dtype) -> int:
    """The peak bytes of a rank that takes so many pictures at a time."""
    generator, discriminator = settings.generator, settings.discriminator
    pixels = generator.inr_resolution**2
    shared = _COPIES_OF_A_WEIGHT * settings.main_weights
    if isinstance(generator, InrConfig):
        frontend, on_cpu = generator.frontend, device.type == "cpu"
        per_feature = 8
        circuit = frontend.circuit
        if frontend.name == "qiren" and not circuit.is_standard:  # It keeps a state for each gate.
            per_feature += 2 * circuit.state_size * len(list(circuit.gates()))
        elif has_angles(frontend.name) and not (on_cpu and frontend.name == "qiren"):
            per_feature += 4 * circuit.state_size * (circuit.uploads + 1)
        shared += pixels * frontend.width * per_feature
        widths = (frontend.width, *generator.hidden)
        inr_weights = sum(a * b for a, b in itertools.pairwise(widths))
        normalised = generator.architecture == BATCH_NORM
        in_kernel = on_cpu and not settings.pl_weight and not normalised
        in_kernel = in_kernel and fast_inr.has_kernel_for(generator.activation, inr_weights)
        drawn = 0 if in_kernel else pixels * (sum(generator.hidden) + 3 * max(generator.hidden))
        drawn += 6 * inr_weights + normalised * pixels * sum(generator.hidden)
    else:
        drawn = 14 * pixels * generator.widest
    drawn = drawn * (3 if settings.pl_weight else 1) + 30 * pixels * generator.channels
    if isinstance(generator, MultiscaleConfig):
        levels = sum(a * b**2 for a, b in zip(generator.widths, generator.sides, strict=True))
        large = generator.resolution**2
        upsampled = 6 * levels + large * (settings.upsampling.width // 2 + 10 * generator.channels)
        drawn += upsampled // deviation_group(settings.batch) + 4 * large * generator.channels
    # Reals and fakes, and on the reals a second derivative.
    kind = DISCRIMINATORS.find(discriminator.name)
    kept = kind.activations(discriminator, generator.inr_resolution)
    judged = kept * (4 if settings.gamma else 3)
    return _LIBRARIES + 4 * shared + pictures * (4 * drawn + dtype.itemsize * judged)


def steps_that_fit(
    settings: Settings, pictures: int, device: torch.device, dtype: torch.dtype
) -> float:
    """How many times a step's own memory the device has to give."""
    own = estimate(settings, pictures, device, dtype) - _LIBRARIES
    return _USABLE_SHARE * memory_of(device) / own


def fitting_pass(
    settings: Settings, ranks: int, device: torch.device, dtype: torch.dtype
) -> int | None:
    """The --batch-gpu that memory asks for, or None if a rank's whole share of the batch fits."""
    usable = _USABLE_SHARE * memory_of(device) / (ranks if device.type == "cpu" else 1)
    (share,) = map(len, passes_of_rank(settings.batch, ranks - 1, ranks, None))  # The largest.
    group = deviation_group(settings.batch)
    for pictures in range(share, 0, -group):
        if (needed := estimate(settings, pictures, device, dtype)) <= usable:
            return None if pictures == share else pictures
    raise UserError(
        f"even {group} pictures at a time need about {needed / 1e9:.1f} GB, and {device} has "
        f"{usable / 1e9:.1f} to give; lower the resolution or the networks' widths, "
        f"or try it anyway with --batch-gpu {group}"
    )
