"""The low-pass filter that goes before a stride."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qiren.torch_utils.tracing import cached_constant


def blur(images: Tensor, padding: int, stride: int = 1) -> Tensor:
    """Filter (batch, channels, height, width) with [1, 3, 3, 1] / 8 along both axes.

    Each side is first padded with `padding` zeros (0 to 3), so a size n becomes n + 2 padding - 3,
    of which every `stride`th pixel is kept.
    """
    return _Blur.apply(images, padding, stride, None)


class _Blur(torch.autograd.Function):
    """The blur as an autograd function or, given the `shape` that was blurred, its transpose.

    Each is the other's gradient. Saying so keeps R1 off torch's second derivative of a convolution,
    which loops over its groups.
    """

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, padding: int, stride: int, shape: torch.Size | None
    ) -> Tensor:
        ctx.opposite = padding, stride, images.shape if shape is None else None
        channels = images.shape[1]
        kernel = _kernel(channels, images.dtype, images.device)
        if shape is None:
            return functional.conv2d(images, kernel, None, stride, padding, groups=channels)
        unused = [(side + 2 * padding - 4) % stride for side in shape[2:]]
        return functional.conv_transpose2d(images, kernel, None, stride, padding, unused, channels)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Blur.apply(gradient, *ctx.opposite), None, None, None


@cached_constant
def _kernel(channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    offsets = torch.arange(4, dtype=dtype, device=device) - 1.5
    taps = (2 - offsets.abs()) / 4
    return torch.outer(taps, taps).repeat(channels, 1, 1, 1)
