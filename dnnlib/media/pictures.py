"""Arranging and writing pictures, as uint8 arrays of shape (height, width, channels)."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.outputs import mark

Pixels = NDArray[np.uint8]

MAX_PIXELS = 178_956_970  # Pillow refuses more as soon as it has read a file's header.
_MAX_SHEET_PIXELS = 2**28


def to_square(image: Image.Image, resolution: int | None) -> Pixels:
    """The central square of an RGB picture, resized with Lanczos unless `resolution` is None."""
    side = min(image.size)
    resolution = resolution or side
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = image.crop((left, top, left + side, top + side))
    return np.asarray(square.resize((resolution, resolution), Image.Resampling.LANCZOS))


def with_channels(pictures: Pixels, channels: int) -> Pixels:
    """Repeat grey where colour is wanted."""
    repeats = channels // pictures.shape[-1]
    return pictures if repeats == 1 else np.repeat(pictures, repeats, axis=-1)


def to_image(picture: Pixels) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)


def resize(picture: Pixels, width: int, height: int) -> Pixels:
    resized = to_image(picture)
    # It rounds after each axis, and Pillow would choose their order by the sizes.
    for size in ((width, resized.height), (width, height)):
        resized = resized.resize(size, Image.Resampling.LANCZOS)
    return np.asarray(resized).reshape(height, width, -1)


def reduction(side: int, smaller: int) -> NDArray[np.float32]:
    """The matrix, (smaller, side), with which `resize` takes one axis to another length."""
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    return np.asarray(identity.resize((side, smaller), Image.Resampling.LANCZOS))


def check_sheet(count: int, width: int, height: int) -> None:
    """Refuse a grid, strip or GIF that is too large, before rendering it.

    These are built in memory.
    """
    if count * width * height > _MAX_SHEET_PIXELS:
        raise UserError(
            f"{count:,} pictures of {width}x{height} exceed the {_MAX_SHEET_PIXELS:,} pixels "
            "of one grid, strip or GIF"
        )


def tile(pictures: Pixels, columns: int | None = None, rows: int | None = None) -> Pixels:
    """Lay (count, height, width, channels) out in rows, as a near square by default."""
    count, height, width, channels = pictures.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows = rows or math.ceil(count / columns)
    sheet = np.zeros((rows * height, columns * width, channels), np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + height, left : left + width] = picture
    return sheet


def write_png(path: Path, picture: Pixels, maker: str) -> None:
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", mark(maker))
    with atomic_write(path) as file:
        to_image(picture).save(file, format="PNG", pnginfo=metadata)
