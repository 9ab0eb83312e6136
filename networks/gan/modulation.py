"""From a style w to one INR layer's effective parameters."""

import math

import torch
from torch import Tensor, nn

from qiren.networks.gan.inr import Layer
from qiren.networks.layers import Dense


class HiddenModulation(nn.Module):
    """A hidden layer's modulation, W (1 + A B / sqrt(rank)) with unit rows.

    This is FMM, after Skorokhodov et al. 2021. A rank of None is full modulation, W (1 + M), with
    all of M predicted.
    """

    def __init__(
        self, style_size: int, inputs: int, outputs: int, rank: int | None, gain: float
    ) -> None:
        super().__init__()
        self.rank, self.gain = rank, gain
        self.affine = Dense(style_size, rank * (outputs + inputs) if rank else outputs * inputs)
        self.weight = nn.Parameter(torch.randn(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, w: Tensor) -> Layer:
        return Layer(self.modulated(w), self.shared_bias())

    def modulated(self, w: Tensor) -> Tensor:
        """Each style's weights, (N, outputs, inputs), in rows as long as the gain."""
        outputs, inputs = self.weight.shape
        predicted = self.affine(w)
        if self.rank is None:
            modulation = predicted.unflatten(1, (outputs, inputs))
        else:
            left, right = predicted.unflatten(1, (-1, self.rank)).split([outputs, inputs], dim=1)
            modulation = left / math.sqrt(self.rank) @ right.mT
        weight = torch.addcmul(self.weight, self.weight, modulation)
        scale = self.gain * (weight.square().sum(2, keepdim=True) + 1e-8).rsqrt()
        return weight * scale

    def shared_bias(self) -> Tensor:
        return self.bias * self.gain


class OutputModulation(nn.Module):
    """The colour layer: a style scales its input channels, and nothing is normalised."""

    def __init__(self, style_size: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.affine = Dense(style_size, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, w: Tensor) -> Layer:
        style = self.affine(w) / math.sqrt(self.weight.shape[1])
        return Layer(self.weight * style[:, None], self.bias)

    def shared_bias(self) -> Tensor:
        return self.bias
