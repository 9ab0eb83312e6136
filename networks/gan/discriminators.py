"""Discriminators: (batch, channels, size, size) images to (batch,) logits."""

import math
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from qiren.networks.gan.config import DISCRIMINATORS, DiscriminatorConfig
from qiren.networks.layers import Conv, Dense
from qiren.torch_utils.resample import blur

_LARGEST_GROUP = 4

register_discriminator = DISCRIMINATORS.register


class DiscriminatorInputs(NamedTuple):
    """What a discriminator is shown: square pictures, in whole groups of `group`.

    `dtype` is the precision that its hidden layers may use. The pictures come in float32.
    `c_dim` is the number of their classes, or 0.
    """

    resolution: int
    channels: int
    group: int = _LARGEST_GROUP
    dtype: torch.dtype | None = None
    c_dim: int = 0


class Discriminator(nn.Module):
    """The base of discriminators, which map images, (N, channels, side, side), to logits, (N,).

    A logit may depend on the other pictures of its group of neighbours, and on no others. One that
    `takes_classes` gets their weights, (N, c_dim), as a second argument in a conditional run.
    """

    Config: ClassVar[type[DiscriminatorConfig]] = DiscriminatorConfig
    takes_classes = False

    def __init__(self, config: DiscriminatorConfig, inputs: DiscriminatorInputs) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def main_weights(cls, config: DiscriminatorConfig, resolution: int) -> int:
        """About how many weights it has, for the estimates of memory and disk."""
        return 32 * config.width**2

    @classmethod
    def activations(cls, config: DiscriminatorConfig, resolution: int) -> int:
        """About how many numbers it keeps of one picture, for the backward pass."""
        widths = _light_widths(config.width, _halvings(resolution))
        return 2 * sum(x * (resolution >> level) ** 2 for level, x in enumerate(widths, 1))


def build_discriminator(config: DiscriminatorConfig, inputs: DiscriminatorInputs) -> Discriminator:
    return DISCRIMINATORS.find(config.name)(config, inputs)


def deviation_group(batch: int) -> int:
    """The size of minibatch deviation's groups: four, or the most below that divides the batch."""
    return max(size for size in range(1, _LARGEST_GROUP + 1) if batch % size == 0)


def _halvings(resolution: int) -> int:
    return resolution.bit_length() - 3  # Down to a size of 4 to 7.


def _light_widths(width: int, halvings: int) -> list[int]:
    return [width >> min(level, 3) for level in reversed(range(halvings))]


class _Stack(Discriminator, nn.Sequential):
    """Hidden layers that end in `width` features, and a logit in float32."""

    takes_classes = True

    def __init__(self, config: DiscriminatorConfig, inputs: DiscriminatorInputs) -> None:
        super().__init__(config, inputs)
        halvings = _halvings(inputs.resolution)
        hidden = self.hidden_layers(inputs, config.width, halvings, inputs.resolution >> halvings)
        self.extend([_Entrance(inputs.dtype), *hidden, _Logit(config.width, 1), nn.Flatten(0)])
        if inputs.c_dim:
            self.embedding = nn.Parameter(torch.randn(inputs.c_dim, config.width))

    def forward(self, x: Tensor, c: Tensor | None = None) -> Tensor:
        *hidden, logit, flatten = self
        for layer in hidden:
            x = layer(x)
        logits = flatten(logit(x))
        if c is None:
            return logits
        # The projection discriminator (Miyato and Koyama 2018, Eq. 3).
        return logits + (c @ self.embedding * x).sum(1) / math.sqrt(self.config.width)

    def hidden_layers(
        self, inputs: DiscriminatorInputs, width: int, halvings: int, side: int
    ) -> list[nn.Module]:
        raise NotImplementedError


@register_discriminator("residual")
class Residual(_Stack):
    """StyleGAN2's discriminator (Karras et al. 2020, Fig. 7c), with `width` channels throughout."""

    def hidden_layers(
        self, inputs: DiscriminatorInputs, width: int, halvings: int, side: int
    ) -> list[nn.Module]:
        return [
            Conv(inputs.channels, width, 1),
            *(ResidualBlock(width) for _ in range(halvings)),
            MinibatchDeviation(inputs.group),
            Conv(width + 1, width, 3, padding=1),
            nn.Flatten(),
            Dense(width * side**2, width, activate=True),
        ]

    @classmethod
    def main_weights(cls, config: DiscriminatorConfig, resolution: int) -> int:
        return config.width**2 * (32 + 20 * _halvings(resolution))

    @classmethod
    def activations(cls, config: DiscriminatorConfig, resolution: int) -> int:
        return 5 * config.width * resolution**2


@register_discriminator("light")
class Light(_Stack):
    """One strided convolution a halving, with channels that double towards `width`."""

    def hidden_layers(
        self, inputs: DiscriminatorInputs, width: int, halvings: int, side: int
    ) -> list[nn.Module]:
        widths = [inputs.channels, *_light_widths(width, halvings)]
        return [
            *(Conv(widths[i], widths[i + 1], 4, stride=2, padding=1) for i in range(halvings)),
            MinibatchDeviation(inputs.group),
            nn.Flatten(),
            Dense((width + 1) * side**2, width, activate=True),
        ]


class ResidualBlock(nn.Module):
    """A block that halves the size. Each branch is scaled, so that their sum keeps the variance."""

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
    """A layer that appends a channel: the deviation within each group of neighbours in a batch."""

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
    """A cast to the dtype and to channels last, which convolutions keep and are fastest in."""

    def __init__(self, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        # Unlike contiguous(), to() also sets the strides of a single grey channel.
        return x.to(self.dtype or x.dtype, memory_format=torch.channels_last)
