"""Converting stored uint8 pictures, channels last, to and from floats, channels first."""

import torch
from torch import Tensor


def from_uint8(pictures: Tensor) -> Tensor:
    """Convert (batch, ..., channels) in 0..255 to (batch, channels, ...) in [-1, 1]."""
    return pictures.movedim(-1, 1) / 127.5 - 1


def to_uint8(images: Tensor) -> Tensor:
    """The inverse of `from_uint8`, rounded and clipped."""
    return (images * 127.5 + 128).clamp(0, 255).to(torch.uint8).movedim(1, -1)


def to_unit_range(pictures: Tensor) -> Tensor:
    """Convert pictures as `from_uint8` does, but to [0, 1]."""
    return pictures.movedim(-1, 1) / 255


def from_unit_range(images: Tensor) -> Tensor:
    return to_uint8(2 * images - 1)
