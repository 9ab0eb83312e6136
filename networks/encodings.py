"""The layers that take coordinates, for generators and for fits."""

import math

import torch
from torch import Tensor, nn

NORM_EPSILON = 1e-5


class FourierFeatures(nn.Module):
    """The features cos(2 pi M x) and sin(2 pi M x), with M from N(0, bandwidth^2) (Eq. 1).

    It maps (inputs, points) to (outputs, points).
    """

    frequencies: Tensor

    def __init__(self, inputs: int, outputs: int, bandwidth: float, learned: bool) -> None:
        super().__init__()
        frequencies = torch.randn(outputs // 2, inputs) * bandwidth
        if learned:
            self.frequencies = nn.Parameter(frequencies)
        else:
            self.register_buffer("frequencies", frequencies)

    def forward(self, coordinates: Tensor) -> Tensor:
        phases = 2 * math.pi * self.frequencies @ coordinates
        return torch.cat([phases.cos(), phases.sin()])


def normalised_slopes(weight: Tensor, gain: Tensor, variance: float | Tensor) -> Tensor:
    """The weights of BatchNorm(W x) (Eq. 7), with the exact statistics of a grid of coordinates.

    Those follow from W and the grid's `variance`, one for all axes or one for each. So nothing is
    tracked, and neither a batch of points nor another grid can disturb them.
    """
    squares = weight.square()
    spread = squares @ variance if isinstance(variance, Tensor) else squares.sum(1) * variance
    return weight * (gain * (spread + NORM_EPSILON).rsqrt())[:, None]
