"""The INR of the paper's Tanh, ReLU and SIREN rows, with BatchNorm before each activation."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from qiren.networks.gan.config import BATCH_NORM, BatchNormConfig
from qiren.networks.gan.generator import register_generator
from qiren.networks.gan.inr import ACTIVATIONS, Layer
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.modulation import HiddenModulation
from qiren.torch_utils.grids import pixel_grid

_EPSILON = 1e-5
_SIDE_FOR_STATISTICS = 32  # A denser grid costs memory, and has the same means.
_PICTURES_PER_PASS = 8


class NormalisedModulation(HiddenModulation):
    """A hidden layer and its BatchNorm, whose frozen statistics fold into the parameters."""

    mean: Tensor
    variance: Tensor

    def __init__(self, style_size: int, inputs: int, outputs: int, rank: int | None) -> None:
        super().__init__(style_size, inputs, outputs, rank, gain=1.0)
        self.scale = nn.Parameter(torch.ones(outputs))
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("variance", torch.ones(outputs))

    def forward(self, w: Tensor) -> Layer:
        return Layer(self.modulated(w) * self._slope()[:, None], self.shared_bias())

    def shared_bias(self) -> Tensor:
        return self.bias - self.mean * self._slope()

    def _slope(self) -> Tensor:
        return self.scale * (self.variance + _EPSILON).rsqrt()


@register_generator(BATCH_NORM)
class BatchNormGenerator(InrGenerator):
    """The generator. A step of training normalises over all pictures and points of its pass.

    All other drawing has the frozen statistics, so a sample does not depend on its batch.
    """

    Config = BatchNormConfig

    def hidden_layer(self, inputs: int, outputs: int) -> HiddenModulation:
        return NormalisedModulation(self.w_dim, inputs, outputs, self.config.rank)

    def fakes(self, ws: Tensor, noise: Tensor | None) -> Tensor:
        side, (*hidden, last) = self.img_resolution, cast(Any, self.layers)
        x = self.features(pixel_grid(side, side, ws.device)).T
        for layer, w in zip(hidden, ws.transpose(0, 1), strict=False):
            x = layer.modulated(w) @ x
            x = functional.batch_norm(x, None, None, layer.scale, layer.bias, True, eps=_EPSILON)
            x = ACTIVATIONS[self.config.activation].function(x)
        weight, bias = last(ws[:, -1])
        return torch.baddbmm(bias[:, None], weight, x).unflatten(2, (side, side))

    @torch.no_grad()
    def freeze_statistics(self, ws: Tensor) -> None:
        """Keep the statistics that one pass with these styles would have, without its memory."""
        side = min(self.img_resolution, _SIDE_FOR_STATISTICS)
        features, layers = self.features(pixel_grid(side, side, ws.device)), cast(Any, self.layers)
        for index, layer in enumerate(layers[:-1]):
            moments = []
            for part in ws.split(_PICTURES_PER_PASS):
                frozen = [earlier(part[:, place]) for place, earlier in enumerate(layers[:index])]
                own = Layer(layer.modulated(part[:, index]), torch.zeros_like(layer.bias))
                x = self.evaluate([*frozen, own], features).view(len(part), len(own.bias), -1)
                moments.append(torch.var_mean(x, 2, correction=0))
            variances, means = map(torch.cat, zip(*moments, strict=True))
            layer.mean.copy_(means.mean(0))
            layer.variance.copy_(variances.mean(0) + means.var(0, correction=0))
