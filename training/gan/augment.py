"""Adaptive discriminator augmentation (Karras et al. 2020, "Training GANs with limited data").

The `full` pipeline is that paper's appendix B: pixel blitting, geometry and colour. `shift` is its
whole-pixel shifts alone. In both, each transformation meets an image with probability `strength`.
`jitter` shifts and recolours every image, by amounts that grow with `strength`: small changes
leave a small discriminator its capacity for judging. Gradients pass through all.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from qiren.training.gan.config import MAX_STRENGTH, AugmentConfig

STEPS_PER_ADJUSTMENT = 4
_WARP_DRAWS, _COLOUR_DRAWS = (14, 4), (7, 3)  # Uniform and normal numbers for each picture.


class Augmenter:
    """The augmentation's strength, steered so that E[sign D(real)] stays at the target."""

    def __init__(self, config: AugmentConfig, device: torch.device) -> None:
        self.config = config
        self.strength = torch.full((), config.p if config.mode == "fixed" else 0.0, device=device)
        self.sign_sum = torch.zeros((), device=device)  # Since the last adjustment.

    @property
    def is_at_cap(self) -> bool:
        """Whether ADA would go higher. Near the cap, it steps down and up again."""
        return self.config.mode == "ada" and float(self.strength) >= 0.99 * MAX_STRENGTH

    def observe(self, mean_sign: Tensor, batch: int, adjust: Tensor) -> None:
        """Note a step's mean sign of D(real). `adjust` is 1 each STEPS_PER_ADJUSTMENT, else 0."""
        if self.config.mode != "ada":
            return
        # Rounded to the whole number that it is, however the batch was cut.
        self.sign_sum += (mean_sign * batch).round()
        count = STEPS_PER_ADJUSTMENT * batch
        direction = adjust * (self.sign_sum / count - self.config.target).sign()
        self.strength += direction * count / (1000 * self.config.ramp_kimg)
        self.strength.clamp_(0, MAX_STRENGTH)
        self.sign_sum *= 1 - adjust


def draw_augmentation(random: np.random.Generator, batch: int) -> NDArray[np.float32]:
    """The random numbers that `augment` takes, with a row for each picture."""
    columns = []
    for uniform, normal in (_WARP_DRAWS, _COLOUR_DRAWS):
        columns.append(random.random((uniform, batch), np.float32))
        columns.append(random.standard_normal((normal, batch), np.float32))
    return np.concatenate(columns).T


def augment(images: Tensor, strength: Tensor, draws: Tensor, pipeline: str = "full") -> Tensor:
    """Transform each of (batch, channels, size, size) square images in its own way."""
    for_warp, for_colour = draws.T.split([sum(_WARP_DRAWS), sum(_COLOUR_DRAWS)])
    if pipeline == "shift":
        return _shift(images, _whole_pixels(images.shape[-1], strength, for_warp))
    if pipeline == "jitter":
        return _jitter(images, strength * for_warp[-4:-2], strength * for_colour[-3:])
    return _recolour(_warp(images, strength, for_warp), strength, for_colour)


def _whole_pixels(size: int, strength: Tensor, draws: Tensor) -> Tensor:
    """Each picture's shift along x and y, of up to an eighth of its side: (2, batch)."""
    gate, uniform = draws[2], draws[12:14]
    return (gate < strength) * ((uniform - 0.5) * (size / 4)).round()


def _jitter(images: Tensor, for_shift: Tensor, for_colour: Tensor) -> Tensor:
    """Shift and recolour every image by random amounts.

    `for_shift` and `for_colour` are rows of normal numbers, times the strength.
    """
    size = images.shape[-1]
    images = _shift(images, (for_shift * (size / 16)).round().clamp(-(size // 4), size // 4))
    brightness, contrast, saturation = for_colour[..., None, None, None]
    luma = images.mean(1, keepdim=True)
    chroma = (images - luma) * (0.5 * saturation).exp2()
    return (luma + chroma + 0.2 * brightness) * (0.3 * contrast).exp2()


def _shift(images: Tensor, offsets: Tensor) -> Tensor:
    """Shift images by whole pixels as `_warp` would, without the cost of resampling."""
    batch, channels, _, size = images.shape
    places = offsets.long()[:, :, None] + torch.arange(size, device=images.device)
    columns, rows = places.maximum(-1 - places).minimum(2 * size - 1 - places)  # Reflected.
    sources = (size * rows[:, :, None] + columns[:, None]).view(batch, 1, -1)
    return images.flatten(2).gather(2, sources.expand(-1, channels, -1)).view(images.shape)


def _warp(images: Tensor, strength: Tensor, draws: Tensor) -> Tensor:
    size = images.shape[-1]
    gates, spin_gates, uniform, normal = draws.split([6, 2, 6, 4])
    flip, turn, _, zoom, stretch, slide = gates < strength
    # Two rotations surround the stretch; at least one of them happens with probability `strength`.
    first_spin, second_spin = spin_gates < 1 - (1 - strength).sqrt()

    mirror = 1 - 2.0 * (flip & (uniform[0] < 0.5))
    quarter_turns = turn * (4 * uniform[1]).floor() * (math.pi / 2)
    first_angle = quarter_turns + first_spin * (2 * uniform[2] - 1) * math.pi
    second_angle = second_spin * (2 * uniform[3] - 1) * math.pi
    scale = (zoom * 0.2 * normal[0]).exp2()
    aspect = (stretch * 0.2 * normal[1]).exp2()
    whole_pixels = _whole_pixels(size, strength, draws)
    offset = 2 * (whole_pixels / size + slide * 0.125 * normal[2:])  # The picture is 2 wide.

    # This maps each output position to the input position that it shows.
    matrix = (
        torch.diag_embed(torch.stack([mirror * scale, scale], dim=1))
        @ _rotation(first_angle)
        @ torch.diag_embed(torch.stack([aspect, 1 / aspect], dim=1))
        @ _rotation(second_angle)
    )
    affine = torch.cat([matrix, offset.T[:, :, None]], dim=2).to(images.dtype)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    # Bicubic copies pixels that it hits exactly, and between them blurs less than bilinear.
    return functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False)


def _rotation(angle: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sin, sin, cos], dim=1).unflatten(1, (2, 2))


def _recolour(images: Tensor, strength: Tensor, draws: Tensor) -> Tensor:
    gates, uniform, normal = draws[..., None, None, None].split([5, 2, 3])
    brighten, contrast, invert, hue, saturate = gates < strength

    images = (images + brighten * 0.2 * normal[0]) * (contrast * 0.5 * normal[1]).exp2()
    luma = images.mean(1, keepdim=True)
    new_luma = torch.where(invert & (uniform[0] < 0.5), -luma, luma)
    if images.shape[1] == 1:
        return new_luma

    # Rodrigues' rotation about the grey axis; `across` is that axis crossed with the colour.
    angle = hue * (2 * uniform[1] - 1) * math.pi
    across = (images.roll(1, dims=1) - images.roll(-1, dims=1)) / math.sqrt(3)
    chroma = (images - luma) * angle.cos() + across * angle.sin()
    return new_luma + chroma * (saturate * normal[2]).exp2()
