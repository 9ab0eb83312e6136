"""Adaptive discriminator augmentation (Karras et al. 2020, "Training GANs with limited data").

The transformations are those of that paper's appendix B: pixel blitting, geometry and colour.
Each is applied to an image with probability `strength`, and gradients pass through all of them.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from qiren.dnnlib.errors import check_choice, check_number
from qiren.training.draws import Draws

MAX_STRENGTH = 0.8  # Above this, the transformations leak into the generated pictures.
_STEPS_PER_ADJUSTMENT = 4


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    """`p` is the strength of `fixed`. `ada` starts at 0, and moves by 1 in `ramp_kimg`."""

    mode: str = "ada"
    p: float = 0.0
    target: float = 0.6
    ramp_kimg: float = 500.0

    def __post_init__(self) -> None:
        check_choice("aug", self.mode, ("noaug", "ada", "fixed"))
        check_number("p", self.p, 0, MAX_STRENGTH)
        check_number("target", self.target, 0, 1)
        check_number("ada-kimg", self.ramp_kimg, 0.001, 1e6)


class Augmenter:
    """Holds the strength, and steers it so that E[sign D(real)] stays at the target."""

    def __init__(self, config: AugmentConfig, device: torch.device) -> None:
        self.config = config
        self.strength = torch.full((), config.p if config.mode == "fixed" else 0.0, device=device)
        self.sign_sum = torch.zeros((), device=device)  # Since the last adjustment.

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        return images if self.config.mode == "noaug" else augment(images, self.strength, draws)

    def observe(self, mean_sign: Tensor, batch: int, steps: int) -> None:
        """Take note of the mean sign of D(real) in the last of `steps` steps."""
        if self.config.mode != "ada":
            return
        # Rounded to the whole number that it is, however the batch was cut.
        self.sign_sum += (mean_sign * batch).round()
        if steps % _STEPS_PER_ADJUSTMENT == 0:
            count = _STEPS_PER_ADJUSTMENT * batch
            direction = (self.sign_sum / count - self.config.target).sign()
            change = direction * count / (1000 * self.config.ramp_kimg)
            self.strength = (self.strength + change).clamp(0, MAX_STRENGTH)
            self.sign_sum.zero_()


def augment(images: Tensor, strength: Tensor, draws: Draws) -> Tensor:
    """Transform each of (batch, channels, size, size) square images in its own way."""
    return _recolour(_warp(images, strength, draws), strength, draws)


def _warp(images: Tensor, strength: Tensor, draws: Draws) -> Tensor:
    batch, _, size, _ = images.shape
    flip, turn, shift, zoom, stretch, slide = draws.uniform(6, batch, axis=1) < strength
    # Two rotations surround the stretch; at least one of them happens with probability `strength`.
    first_spin, second_spin = draws.uniform(2, batch, axis=1) < 1 - (1 - strength).sqrt()
    uniform, normal = draws.uniform(6, batch, axis=1), draws.normal(4, batch, axis=1)

    mirror = 1 - 2.0 * (flip & (uniform[0] < 0.5))
    quarter_turns = turn * (4 * uniform[1]).floor() * (math.pi / 2)
    first_angle = quarter_turns + first_spin * (2 * uniform[2] - 1) * math.pi
    second_angle = second_spin * (2 * uniform[3] - 1) * math.pi
    scale = (zoom * 0.2 * normal[0]).exp2()
    aspect = (stretch * 0.2 * normal[1]).exp2()
    whole_pixels = shift * ((uniform[4:] - 0.5) * (size / 4)).round()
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


def _recolour(images: Tensor, strength: Tensor, draws: Draws) -> Tensor:
    shape = (len(images), 1, 1, 1)
    brighten, contrast, invert, hue, saturate = draws.uniform(5, *shape, axis=1) < strength
    uniform, normal = draws.uniform(2, *shape, axis=1), draws.normal(3, *shape, axis=1)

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
