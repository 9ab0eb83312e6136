"""A trained autoencoder, as Python programs use it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from qiren.api.arguments import AnyPath, AnyPicture, checked_picture, is_one_picture, new_model_file
from qiren.api.calling import finished, own_or_temporary, training_record, with_gradients
from qiren.api.given_data import AnyData, checked_data
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import Pixels, to_square
from qiren.networks.autoencoder.model import (
    AUTOENCODER_FILE,
    ConvAutoencoder,
    load_conv_autoencoder,
    save_autoencoder,
)
from qiren.quantum.quanvolution.layer import Quanvolution
from qiren.torch_utils.devices import choose_device, device_of, full_precision
from qiren.torch_utils.pixels import from_unit_range, to_unit_range

_AT_ONCE = 128


class Autoencoder:
    """A model that turns pictures into latents, and back.

    Get one from `qiren.autoencode`, with what metrics.json holds as `metrics`, or from
    `qiren.load_autoencoder`.
    """

    def __init__(self, network: ConvAutoencoder, metrics: Mapping[str, Any] | None = None) -> None:
        self._network, self.metrics = network, dict(metrics or {})

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write it to a .safetensors file, or as autoencoder.safetensors in a folder."""
        file = new_model_file(path, AUTOENCODER_FILE, overwrite)
        save_autoencoder(file, self._network, training_record(self.metrics))

    @property
    def quanvolution(self) -> Quanvolution | None:
        """The first layer, if it is the circuit."""
        first = self._network.first
        return first if isinstance(first, Quanvolution) else None

    def encode(self, pictures: AnyPath | Image.Image | Iterable[AnyPicture]) -> NDArray[np.float32]:
        """The latents, (count, size), of a path or PIL image, a list of them or a uint8 batch.

        Each is cropped and resized as in training, and made grey for a grey model.
        """
        if isinstance(pictures, str | os.PathLike | Image.Image):
            pictures = [pictures]
        elif isinstance(pictures, np.ndarray | torch.Tensor) and is_one_picture(pictures.shape):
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
        """The pictures, uint8 of (count, height, width, channels), of (count, size) latents."""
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


def autoencode(
    data: AnyData,
    outdir: AnyPath | None = None,
    *,
    labels: Iterable[int | str] | None = None,
    **settings: Any,
) -> Autoencoder:
    """Train an autoencoder. `settings` are the flags of `qiren autoencode`.

    `data` is as `qiren.train` takes it. With `outdir`, training leaves its files there, and
    continues an unfinished job.
    """
    from qiren.training.autoencoder.folder import run_autoencoder

    with with_gradients(), own_or_temporary(outdir) as folder:
        metrics = finished(*run_autoencoder(checked_data(data, labels), folder, settings))
        network = load_conv_autoencoder(folder)
        return Autoencoder(network.to(choose_device(settings.get("device"))), metrics)


def load_autoencoder(path: AnyPath, device: str | torch.device | None = None) -> Autoencoder:
    """Open an autoencoder's folder or model file, on `device` (by default a GPU, if any)."""
    network = load_conv_autoencoder(Path(path).expanduser())
    return Autoencoder(network.to(choose_device(device)))
