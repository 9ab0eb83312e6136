"""The implicit neural representation: an MLP whose parameters are plain values."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from qiren.networks.layers import LEAKY_GAIN, LEAKY_SLOPE


class Activation(NamedTuple):
    """An activation function and its gain.

    A hidden layer is function(gain (W x + b)), where W has rows of unit length.
    """

    function: Callable[[Tensor], Tensor]
    gain: float


ACTIVATIONS = {
    "lrelu": Activation(partial(functional.leaky_relu_, negative_slope=LEAKY_SLOPE), LEAKY_GAIN),
    "relu": Activation(torch.relu_, math.sqrt(2)),
    "tanh": Activation(torch.tanh_, 1.0),
    "sine": Activation(torch.sin, math.sqrt(2)),  # SIREN's U(+-sqrt(6 / n)) rows have this length.
}


class Layer(NamedTuple):
    """A layer's effective parameters, with modulation, normalisation and gain all applied."""

    weight: Tensor  # (pictures, outputs, inputs)
    bias: Tensor  # (outputs,), shared by all pictures


def evaluate(layers: Sequence[Layer], features: Tensor, activation: str) -> Tensor:
    """Run each picture's MLP on the same (points, width) features: (pictures, channels, points)."""
    first, *later = layers
    pictures, outputs, _ = first.weight.shape
    # All pictures share the first layer's input, which makes it a single matrix product.
    bias = first.bias.repeat(pictures)[:, None]
    x = torch.addmm(bias, first.weight.flatten(0, 1), features.T)
    for layer in later:
        x = ACTIVATIONS[activation].function(x)
        x = torch.baddbmm(layer.bias[:, None], layer.weight, x.view(pictures, outputs, -1))
        outputs = x.shape[1]
    return x
