"""The low-pass filter that goes before a stride."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def blur(images: Tensor, padding: int) -> Tensor:
    """Filter (batch, channels, height, width) with [1, 3, 3, 1] / 8 along both axes.

    Each side is first padded with `padding` zeros (0 to 3), so a size n becomes n + 2 padding - 3.
    """
    return _Blur.apply(images, padding)


class _Blur(torch.autograd.Function):
    """The gradient of a blur is a blur.

    Saying so keeps R1 off torch's second derivative of a convolution, which loops over its groups.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor, padding: int) -> Tensor:
        ctx.padding = padding
        channels = images.shape[1]
        offsets = torch.arange(4, dtype=images.dtype, device=images.device) - 1.5
        taps = (2 - offsets.abs()) / 4
        kernel = torch.outer(taps, taps).repeat(channels, 1, 1, 1)
        return functional.conv2d(images, kernel, padding=padding, groups=channels)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return blur(gradient, 3 - ctx.padding), None
