"""A trained autoencoder, as Python programs use it."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from qiren.api.arguments import AnyPath, AnyPicture, checked_picture
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import Pixels, to_square
from qiren.networks.autoencoder.model import ConvAutoencoder, load_conv_autoencoder
from qiren.quantum.quanvolution.layer import Quanvolution
from qiren.torch_utils.devices import choose_device, device_of, full_precision
from qiren.torch_utils.pixels import from_unit_range, to_unit_range

_AT_ONCE = 128


class Autoencoder:
    """Turns pictures into latents, and back. Get one from `qiren.load_autoencoder`."""

    def __init__(self, network: ConvAutoencoder) -> None:
        self._network = network

    @property
    def quanvolution(self) -> Quanvolution | None:
        """The first layer, if it is the circuit."""
        first = self._network.first
        return first if isinstance(first, Quanvolution) else None

    def encode(self, pictures: AnyPath | Image.Image | Iterable[AnyPicture]) -> NDArray[np.float32]:
        """(count, latent size), of a path or PIL image, a list of pictures or a uint8 batch.

        Each is cropped and resized as in training, and made grey for a grey model.
        """
        if isinstance(pictures, str | os.PathLike | Image.Image):
            pictures = [pictures]
        elif isinstance(pictures, np.ndarray | torch.Tensor) and _is_one_picture(pictures.shape):
            raise UserError(
                f"an array of shape {tuple(pictures.shape)} is no batch; put it in a list"
            )
        squares = [self._prepared(picture) for picture in pictures]
        if not squares:
            raise UserError("no pictures were given")
        parts = torch.from_numpy(np.stack(squares)).split(_AT_ONCE)
        device = device_of(self._network)
        with full_precision():
            latents = [self._network.encode(to_unit_range(part.to(device))).cpu() for part in parts]
        return torch.cat(latents).numpy()

    def decode(self, latents: ArrayLike) -> Pixels:
        """uint8 of shape (count, height, width, channels), from (count, latent size)."""
        rows, size = torch.from_numpy(np.array(latents, np.float32)), self._network.config.latent
        if rows.ndim != 2 or rows.shape[1] != size:
            raise UserError(f"latents must have shape (count, {size}), not {tuple(rows.shape)}")
        if not rows.isfinite().all():
            raise UserError("latents must be finite")
        parts = rows.to(device_of(self._network)).split(_AT_ONCE)
        with full_precision():
            return torch.cat(
                [from_unit_range(self._network.decode(x)).cpu() for x in parts]
            ).numpy()

    def __repr__(self) -> str:
        config = self._network.config
        about = f"{config.encoder}, {config.resolution} px, latent size {config.latent}"
        return f"<qiren.Autoencoder: {about}>"

    def _prepared(self, picture: AnyPicture) -> Pixels:
        config = self._network.config
        square = to_square(checked_picture(picture), config.resolution)
        if config.channels == 1:
            return np.asarray(Image.fromarray(square).convert("L"))[..., None]
        return square


def load_autoencoder(path: AnyPath, device: str | torch.device | None = None) -> Autoencoder:
    """Open an autoencoder's folder or model file, on `device` (by default a GPU, if any)."""
    network = load_conv_autoencoder(Path(path).expanduser())
    return Autoencoder(network.to(choose_device(device)))


def _is_one_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) < 3 or (len(shape) == 3 and shape[-1] <= 4)
