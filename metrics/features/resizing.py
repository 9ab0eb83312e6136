"""The ways to bring pictures to a network's size. Each gives another metric.

All take (pictures, size, size, 3) uint8 and give (pictures, 3, side, side) floats in 0..255.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from qiren.dnnlib.media.pictures import Pixels

TENSORFLOW = "tensorflow1-bilinear-299"
CLEAN = "clean-bicubic-299"
PILLOW = "pillow-bicubic-224"
TORCH = "torch-bicubic-128"
TORCH_112 = "torch-bicubic-112"


def _tensorflow(pictures: Pixels, device: torch.device) -> Tensor:
    matrix = _tensorflow_matrix(pictures.shape[1], device)
    return matrix @ _to_floats(pictures, device) @ matrix.T


@cache
def _tensorflow_matrix(side: int, device: torch.device) -> Tensor:
    """torch-fidelity's resizing along one axis, (299, side): a product is faster than indexing."""
    from torch_fidelity.interpolate_compat_tensorflow import (
        interpolate_bilinear_2d_like_tensorflow1x as interpolate,
    )

    identity = torch.eye(side)[None, None]
    return interpolate(identity, size=(299, side), align_corners=False)[0, 0].to(device)


def _clean(pictures: Pixels, device: torch.device) -> Tensor:
    from cleanfid.resize import build_resizer

    return _to_floats(np.stack(list(map(build_resizer("clean"), pictures))), device)


def _pillow(pictures: Pixels, device: torch.device) -> Tensor:
    images = (Image.fromarray(picture) for picture in pictures)
    resized = [np.asarray(image.resize((224, 224), Image.Resampling.BICUBIC)) for image in images]
    return _to_floats(np.stack(resized), device)


def _torch(side: int, pictures: Pixels, device: torch.device) -> Tensor:
    """Only pictures above 128 px are antialiased."""
    images, shrinking = _to_floats(pictures, device), pictures.shape[1] > max(side, 128)
    return functional.interpolate(images, side, mode="bicubic", antialias=shrinking).clamp(0, 255)


def _to_floats(pictures: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(pictures).to(device).permute(0, 3, 1, 2).float()


RESIZERS: dict[str, Callable[[Pixels, torch.device], Tensor]] = {
    TENSORFLOW: _tensorflow,
    CLEAN: _clean,
    PILLOW: _pillow,
    TORCH: partial(_torch, 128),
    TORCH_112: partial(_torch, 112),
}
