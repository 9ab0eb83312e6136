"""Layers with an equalised learning rate (Karras et al. 2018, section 4.1).

Weights are stored at unit scale and scaled when used, so that Adam moves all layers alike.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

LEAKY_SLOPE = 0.2
LEAKY_GAIN = math.sqrt(2)


class Dense(nn.Module):
    """A linear layer, with leaky ReLU if `activate`. `lr_scale` multiplies its learning rate."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        activate: bool = False,
        lr_scale: float = 1,
        bias: float = 0,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / lr_scale)
        self.bias = nn.Parameter(torch.full((outputs,), bias / lr_scale))
        self.activate = activate
        self.bias_scale = lr_scale * (LEAKY_GAIN if activate else 1)
        self.weight_scale = self.bias_scale / math.sqrt(inputs)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, inputs) to (batch, outputs)."""
        # The batch is far smaller than the weights, so it is the cheaper one to scale.
        bias = (self.bias * self.bias_scale).to(x.dtype)
        x = functional.linear(x * self.weight_scale, self.weight.to(x.dtype), bias)
        return functional.leaky_relu_(x, LEAKY_SLOPE) if self.activate else x


class Conv(nn.Module):
    """A convolution with bias and leaky ReLU, or with neither. `gain` scales its output."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        padding: int = 0,
        activate: bool = True,
        gain: float = 1,
    ) -> None:
        super().__init__()
        weight = torch.randn(outputs, inputs, kernel, kernel)
        self.weight = nn.Parameter(weight.to(memory_format=torch.channels_last))
        self.bias = nn.Parameter(torch.zeros(outputs)) if activate else None
        self.stride, self.padding = stride, padding
        # Leaky ReLU commutes with a positive gain, which so costs no pass over the activations.
        self.bias_scale = gain * (LEAKY_GAIN if activate else 1)
        self.weight_scale = self.bias_scale / math.sqrt(inputs * kernel**2)

    def forward(self, x: Tensor) -> Tensor:
        weight = (self.weight * self.weight_scale).to(x.dtype)
        bias = None if self.bias is None else (self.bias * self.bias_scale).to(x.dtype)
        x = functional.conv2d(x, weight, bias, self.stride, self.padding)
        return x if bias is None else functional.leaky_relu_(x, LEAKY_SLOPE)


def copy_matching(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Give a network those of the tensors that it has by the same name and shape."""
    for name, own in network.state_dict().items():
        if name in tensors and tensors[name].shape == own.shape:
            own.copy_(tensors[name])
