"""Checking the arguments of the Python interface, which the commands also go through."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from qiren.dnnlib.errors import UserError, check_integer, check_number
from qiren.dnnlib.media.decoding import read_picture_at, upright_rgb
from qiren.dnnlib.media.pictures import Pixels, to_image
from qiren.dnnlib.outputs import check_absent
from qiren.networks.gan.generator import MAX_SIDE
from qiren.networks.gan.rendering import WHOLE, View, Window
from qiren.torch_utils.devices import check_shape

_MAX_COORDINATE = 16  # It bounds the dense grid behind an antialiased picture.

AnyPath = str | os.PathLike[str]
AnyArray = ArrayLike | torch.Tensor
AnyClasses = int | str | Iterable[int | str] | None
AnyNumbers = int | Iterable[int]
AnySize = int | tuple[int, int] | None
AnyPicture = AnyPath | Image.Image | Pixels


def checked_view(size: AnySize, window: Window | None, resolution: int) -> View:
    """The view asked for. One number is its longer side, and the other follows the window."""
    window = WHOLE if window is None else _checked_window(window)
    size = resolution if size is None else size
    if isinstance(size, tuple | list):
        if len(size) != 2:
            raise UserError(f"size must be one number or (width, height), not {size!r}")
        for side in size:
            check_integer("size", side, 1, MAX_SIDE)
        return View(int(size[0]), int(size[1]), window)
    check_integer("size", size, 1, MAX_SIDE)
    extents = window[2] - window[0], window[3] - window[1]
    width, height = (max(round(int(size) * extent / max(extents)), 1) for extent in extents)
    return View(width, height, window)


def checked_trunc(trunc: float) -> float:
    check_number("trunc", trunc, -10, 10)
    return float(trunc)


def checked_places(name: str, given: AnyNumbers, count: int) -> list[int]:
    """One or more places among `count` things."""
    places = _listed(name, given)
    for place in places:
        check_integer(f"each of the {name}", place, 0, count - 1)
    return list(map(int, places))


def checked_amounts(given: float | Iterable[float]) -> list[float]:
    amounts = _listed("amounts", given)
    for amount in amounts:
        check_number("each amount", amount, -100, 100)
    return list(map(float, amounts))


def _listed(name: str, given: Any) -> list[Any]:
    given = given.tolist() if isinstance(given, np.ndarray | Tensor) else given
    if not (items := list(given) if isinstance(given, Iterable) else [given]):
        raise UserError(f"{name} must not be empty")
    return items


def checked_latents(name: str, given: Any, size: int, layers: int | None = None) -> Tensor:
    """Rows of `size` numbers, or with `layers` also one such row for each. One may stand alone."""
    try:
        rows = given.detach() if isinstance(given, Tensor) else torch.tensor(np.asarray(given))
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be an array or a tensor of numbers") from error
    rows = rows[None] if rows.ndim == 1 else rows
    check_shape(name, rows, None, *([layers] if layers and rows.ndim == 3 else []), size)
    if not rows.isfinite().all():
        raise UserError(f"{name} must be finite")
    return rows


def checked_picture(picture: AnyPicture) -> Image.Image:
    """The picture in RGB, as a viewer shows it."""
    if isinstance(picture, str | os.PathLike):
        return read_picture_at(Path(picture).expanduser())
    if isinstance(picture, Image.Image):
        try:
            return upright_rgb(picture)
        except ValueError as error:
            raise UserError(f"cannot use this picture: {error}") from error
    return upright_rgb(to_image(_checked_pixels(picture)))


def _checked_pixels(picture: object) -> Pixels:
    """The pixels as (height, width, channels), also from a batch of one or a grey plane."""
    array = np.asarray(picture)
    pixels = array[0] if array.ndim == 4 and len(array) == 1 else array
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise UserError(
            "a picture must be a path, a PIL image or uint8 of shape (height, width, channels), "
            f"not {array.dtype} of shape {array.shape}"
        )
    if not pixels.size:
        raise UserError("the picture is empty")
    return pixels


def _checked_window(window: Window) -> Window:
    edges = list(window) if isinstance(window, Iterable) else []
    if len(edges) != 4:
        raise UserError(f"window must be (left, top, right, bottom), not {window!r}")
    limit = _MAX_COORDINATE
    for edge in edges:
        check_number("each edge of a window (the picture spans -1 to 1)", edge, -limit, limit)
    left, top, right, bottom = map(float, edges)
    if left >= right or top >= bottom:
        raise UserError("a window is X0,Y0,X1,Y1, with X0 below X1 and Y0 below Y1")
    return left, top, right, bottom


def is_one_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) < 3 or (len(shape) == 3 and shape[-1] <= 4)


def checked_path(name: str, path: AnyPath) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise UserError(f"{name} must be a path, not {path!r}")
    return Path(path).expanduser()


def new_model_file(path: AnyPath, usual_name: str, overwrite: bool) -> Path:
    """The file to save a model in: the path itself, or that of the usual name in a folder."""
    file = checked_path("path", path)
    if file.suffix in (".pt", ".pth", ".pkl", ".ckpt") and not file.is_dir():
        raise UserError(f"models are not saved as pickles; name a .safetensors file, not {file}")
    if file.is_dir() or file.suffix != ".safetensors":
        file /= usual_name
    check_absent(file, overwrite)
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
