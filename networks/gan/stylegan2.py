"""Table A2's convolutional control: StyleGAN2's generator (Karras et al. 2020, Fig. 2d, 7b)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from qiren.networks.gan.config import FIRST_SIDE, STYLEGAN2, ConvConfig
from qiren.networks.gan.generator import GeneratorModule, register_generator
from qiren.networks.layers import LEAKY_GAIN, LEAKY_SLOPE, Dense
from qiren.torch_utils.resample import blur


@register_generator(STYLEGAN2)
class ConvGenerator(GeneratorModule):
    """The generator. Each size has convolutions, and colours that add to the enlarged picture."""

    Config = ConvConfig
    config: ConvConfig

    def __init__(self, config: ConvConfig) -> None:
        super().__init__(config)
        size, width = config.latent_size, config.width
        self.constant = nn.Parameter(torch.randn(width, FIRST_SIDE, FIRST_SIDE))
        self.layers = nn.ModuleList()
        for index in range(len(config.sides)):
            self.layers.append(StyledConv(size, width, doubles=index % 2 == 1))
            if index % 2 == 0:
                self.layers.append(StyledColours(size, width, config.channels))

    def images(self, ws: Tensor, noise: Tensor | None) -> Tensor:
        assert noise is not None
        planes = iter(noise.split([side**2 for side in self.config.sides], dim=1))
        x, images = self.constant.expand(noise.shape[0], -1, -1, -1), None
        for layer, w in zip(self.layers, ws.transpose(0, 1), strict=True):
            if isinstance(layer, StyledConv):
                x = layer(x, w, next(planes))
            elif images is None:
                images = layer(x, w)
            else:
                enlarged = functional.interpolate(images, scale_factor=2, mode="bilinear")
                images = layer(x, w) + enlarged
        assert images is not None
        return images


class StyledConv(nn.Module):
    """A convolution with modulation and demodulation (their Eq. 1-3).

    Noise, bias and leaky ReLU follow it.
    """

    def __init__(self, style_size: int, width: int, doubles: bool) -> None:
        super().__init__()
        self.doubles = doubles
        self.affine = Dense(style_size, width, bias=1)
        self.weight = nn.Parameter(torch.randn(width, width, 3, 3))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        # Scaling the activations in the place of the weights lets all pictures share a kernel.
        style = self.affine(w)
        scale = (style.square() @ self.weight.square().sum((2, 3)).T + 1e-8).rsqrt()
        x = (x * style[:, :, None, None]).contiguous(memory_format=torch.channels_last)
        if self.doubles:
            x = blur(functional.conv_transpose2d(x, self.weight.transpose(0, 1), stride=2), 1)
            scale = 4 * scale  # Three in four of the blur's inputs were inserted zeros.
        else:
            x = functional.conv2d(x, self.weight, padding=1)
        x = x * scale[:, :, None, None] + self.bias[:, None, None]
        x = x + self.noise_strength * noise.unflatten(1, (1, *x.shape[2:]))
        return LEAKY_GAIN * functional.leaky_relu_(x, LEAKY_SLOPE)


class StyledColours(nn.Module):
    """A modulated 1x1 convolution, without demodulation."""

    def __init__(self, style_size: int, width: int, channels: int) -> None:
        super().__init__()
        self.affine = Dense(style_size, width, bias=1)
        self.weight = nn.Parameter(torch.randn(channels, width))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        weights = self.weight * self.affine(w)[:, None] / math.sqrt(x.shape[1])
        return torch.einsum("nci,nihw->nchw", weights, x) + self.bias[:, None, None]
