"""A convolutional autoencoder whose first layer is a circuit, or a convolution in its place."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from qiren.networks.autoencoder.config import PATCH, AutoencoderConfig
from qiren.networks.storage import load_model, save_model
from qiren.quantum.quanvolution.layer import Quanvolution

AUTOENCODER_FILE, AUTOENCODER_KIND = "autoencoder.safetensors", "autoencoder"
_WIDTHS = (16, 32, 64)  # At a half, a quarter and an eighth of the size.
_SMALL_LATENT, _HIDDEN = 16, 256  # A hidden layer helps a small latent, and slows a large one.


class ConvAutoencoder(nn.Module):
    """An autoencoder of images, which are (N, C, H, W) in [0, 1].

    `first` gives the features that `encoder` takes.
    """

    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__()
        self.config = config
        half, quarter, eighth = _WIDTHS
        features, patches = PATCH**2 * config.channels, config.resolution // PATCH
        side = (patches + 1) // 2
        sizes = [eighth * side**2, *[_HIDDEN] * (config.latent < _SMALL_LATENT), config.latent]
        *inward, to_latent = itertools.pairwise(sizes)
        self.encoder = nn.Sequential(
            nn.BatchNorm2d(features),  # So that no first layer gains from the scale of its output.
            _block(nn.Conv2d(features, quarter, 3, padding=1)),
            _block(nn.Conv2d(quarter, eighth, 3, stride=2, padding=1)),
            nn.Flatten(),
            *(_block(nn.Linear(*pair)) for pair in inward),
            nn.Linear(*to_latent, bias=False),
        )
        self.decoder = nn.Sequential(
            *(_block(nn.Linear(*pair)) for pair in itertools.pairwise(reversed(sizes))),
            nn.Unflatten(1, (eighth, side, side)),
            _block(nn.ConvTranspose2d(eighth, quarter, 3, 2, 1, 1 - patches % 2)),
            _block(nn.ConvTranspose2d(quarter, half, 4, 2, 1)),
        )
        self.last = nn.ConvTranspose2d(half, config.channels, 4, 2, 1)
        # Built last, so that under one seed all three start from the same other weights.
        self.first: nn.Module
        if config.encoder == "quantum":
            self.first = Quanvolution(PATCH, PATCH, config.layers, config.seed)
        else:
            self.first = _Convolution(config.channels, features, PATCH, PATCH)
            self.first.requires_grad_(config.encoder == "classical")

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder(self.first(images))

    def decode(self, latents: Tensor) -> Tensor:
        return self.last(self.decoder(latents)).sigmoid()

    def count_trained(self) -> int:
        frozen = self.first.parameters() if self.config.encoder == "random" else ()
        return sum(x.numel() for x in self.parameters()) - sum(x.numel() for x in frozen)


def save_autoencoder(path: Path, model: ConvAutoencoder, training: Mapping[str, Any]) -> None:
    save_model(path, AUTOENCODER_KIND, model.config, model.state_dict(), training)


def load_conv_autoencoder(path: Path) -> ConvAutoencoder:
    def build(stored: Mapping[str, Any]) -> ConvAutoencoder:
        return ConvAutoencoder(AutoencoderConfig.from_json(stored))

    return load_model(path, AUTOENCODER_FILE, AUTOENCODER_KIND, build)


def _block(layer: nn.Linear | nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    layer.register_parameter("bias", None)  # Normalising cancels it, and Adam would stir it.
    if isinstance(layer, nn.Linear):
        return nn.Sequential(layer, nn.BatchNorm1d(layer.out_features), nn.LeakyReLU(0.2))
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.LeakyReLU(0.2))


class _Convolution(nn.Conv2d):
    """A convolution with outputs in [-1, 1], like the circuit's."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(2 * images - 1).tanh()
