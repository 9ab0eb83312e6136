"""Discriminators: (batch, channels, size, size) images to (batch,) logits."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import check_choice, check_integer
from qiren.networks.layers import Conv, Dense
from qiren.torch_utils.resample import blur

_LARGEST_GROUP = 4


@dataclass(frozen=True, kw_only=True)
class DiscriminatorConfig:
    """`width` is the channel count of the last convolution; `residual` keeps it throughout."""

    name: str = "residual"
    width: int = 128

    def __post_init__(self) -> None:
        check_choice("discriminator", self.name, _BUILDERS)
        check_integer("discriminator-width", self.width, 8, 1024)

    def main_weights(self, resolution: int) -> int:
        """About how many weights it has."""
        return self.width**2 * (32 + 20 * _halvings(resolution) * (self.name == "residual"))

    def activations(self, resolution: int) -> int:
        """About how many numbers it keeps of one picture, for the backward pass."""
        if self.name == "residual":
            return 5 * self.width * resolution**2
        widths = _light_widths(self.width, _halvings(resolution))
        return 2 * sum(x * (resolution >> level) ** 2 for level, x in enumerate(widths, 1))


def _halvings(resolution: int) -> int:
    return resolution.bit_length() - 3  # Down to a size of 4 to 7.


def _light_widths(width: int, halvings: int) -> list[int]:
    return [width >> min(level, 3) for level in reversed(range(halvings))]


def deviation_group(batch: int) -> int:
    """Minibatch deviation takes groups of four, or the most below that which divides the batch."""
    return max(size for size in range(1, _LARGEST_GROUP + 1) if batch % size == 0)


def build_discriminator(
    config: DiscriminatorConfig,
    resolution: int,
    channels: int,
    group: int = _LARGEST_GROUP,
    dtype: torch.dtype | None = None,
) -> nn.Module:
    """It takes any number of whole groups of `group` pictures.

    All layers but the last compute in `dtype`; weights are stored in float32.
    """
    halvings = _halvings(resolution)
    build = _BUILDERS[config.name]
    layers = build(channels, config.width, halvings, resolution >> halvings, group)
    return nn.Sequential(_Entrance(dtype), *layers, _Logit(config.width, 1), nn.Flatten(0))


def _residual(
    channels: int, width: int, halvings: int, last_size: int, group: int
) -> list[nn.Module]:
    """StyleGAN2's (Karras et al. 2020, Fig. 7c)."""
    return [
        Conv(channels, width, 1),
        *(ResidualBlock(width) for _ in range(halvings)),
        MinibatchDeviation(group),
        Conv(width + 1, width, 3, padding=1),
        nn.Flatten(),
        Dense(width * last_size**2, width, activate=True),
    ]


def _light(channels: int, width: int, halvings: int, last_size: int, group: int) -> list[nn.Module]:
    """One strided convolution a halving, with channels that double towards `width`."""
    widths = [channels, *_light_widths(width, halvings)]
    return [
        *(Conv(widths[i], widths[i + 1], 4, stride=2, padding=1) for i in range(halvings)),
        MinibatchDeviation(group),
        nn.Flatten(),
        Dense((width + 1) * last_size**2, width, activate=True),
    ]


_BUILDERS = {"residual": _residual, "light": _light}


class ResidualBlock(nn.Module):
    """Halves the size. Each branch is scaled by 1 / sqrt(2), so that the sum keeps its variance."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Conv(width, width, 3, padding=1)
        self.second = Conv(width, width, 3, stride=2, gain=math.sqrt(0.5))
        self.skip = Conv(width, width, 1, activate=False, gain=math.sqrt(0.5))

    def forward(self, x: Tensor) -> Tensor:
        main = self.second(blur(self.first(x), padding=2))
        skip = self.skip(blur(x, padding=1, stride=2))
        return main + skip


class MinibatchDeviation(nn.Module):
    """Appends a channel that holds the deviation within each group of neighbours in the batch."""

    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = members

    def forward(self, x: Tensor) -> Tensor:
        (batch, _, height, width), members = x.shape, self.members
        x = x.permute(0, 2, 3, 1)
        groups = _at_least_float32(x).reshape(batch // members, members, -1)
        variance = (groups - groups.mean(1, keepdim=True)).square().mean(1)
        deviation = (variance + 1e-8).sqrt().mean(1).to(x.dtype)
        plane = deviation[:, None].expand(-1, members * height * width)
        return torch.cat([x, plane.reshape(batch, height, width, 1)], dim=3).permute(0, 3, 1, 2)


class _Logit(Dense):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(_at_least_float32(x))


def _at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class _Entrance(nn.Module):
    """Convolutions are fastest with channels last, and keep their input's order and dtype."""

    def __init__(self, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        # Unlike contiguous(), to() also sets the strides of a single grey channel.
        return x.to(self.dtype or x.dtype, memory_format=torch.channels_last)
