"""Reading, arranging and writing pictures, as uint8 arrays of shape (height, width, channels)."""

import io
import math
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write

Pixels = NDArray[np.uint8]

MAX_PIXELS = 178_956_970  # Pillow refuses more as soon as it has read a file's header.
_MAX_SHEET_PIXELS = 2**28

# Pillow also knows formats, such as EPS, that it opens by running another program.
_DECODERS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_PLAIN_CAUSES: dict[type, str] = {
    UnidentifiedImageError: "it is damaged, or in a format that Pillow lacks",
    Image.DecompressionBombError: "it has more than 178 million pixels",
}
_NO_AGREED_WHITE = "signed or 32-bit pixels have no agreed white; save it with 8 or 16 bits"
_TURN_OF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_picture(file: IO[bytes]) -> Image.Image:
    """Decode a picture as a viewer shows it, in RGB."""
    with Image.open(file, formats=_DECODERS) as image:
        image.verify()  # Decoding ignores a PNG's checksums, and gives black rows for a lost tail.
    with Image.open(file, formats=_DECODERS) as image:
        _check_tiff(image)
        return upright_rgb(image)


def upright_rgb(image: Image.Image) -> Image.Image:
    image.load()  # This already turns a TIFF, and drops its tag.
    # Not ImageOps.exif_transpose: it rewrites every tag, and fails on odd but harmless ones.
    turn = None
    with suppress(SyntaxError, ValueError, struct.error):  # Viewers ignore broken EXIF too.
        turn = _TURN_OF_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    rgb = to_rgb(image)
    if turn is None:
        return rgb
    rgb = rgb.transpose(turn)
    rgb.info = {}  # Or its tags would ask for the same turn again.
    return rgb


def read_picture_at(path: Path) -> Image.Image:
    # Pillow warns of large pictures and odd metadata, and reads both correctly.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            return read_picture(file)
        except Exception as error:  # Decoders raise many kinds on damaged bytes.
            raise UserError(f"cannot read {path}: {plain_cause(error)}") from error


def plain_cause(error: Exception) -> object:
    """Why a picture could not be read, for a message."""
    return _PLAIN_CAUSES.get(type(error)) or getattr(error, "strerror", None) or error


def to_square(image: Image.Image, resolution: int | None) -> Pixels:
    """The central square of an RGB picture, resized with Lanczos unless `resolution` is None."""
    side = min(image.size)
    resolution = resolution or side
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = image.crop((left, top, left + side, top + side))
    return np.asarray(square.resize((resolution, resolution), Image.Resampling.LANCZOS))


def _check_tiff(image: Image.Image) -> None:
    """Refuse the layouts of which Pillow gives wrong pixels without a word."""
    tags = getattr(image, "tag_v2", {})
    if set(tags.get(ExifTags.Base.SampleFormat, ())) - {1}:
        raise ValueError(_NO_AGREED_WHITE)
    bits = tags.get(ExifTags.Base.BitsPerSample, (8,))
    planes = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    if planes and max(bits) > 8 and image.info.get("compression") == "raw":
        raise ValueError("Pillow misreads uncompressed 16-bit planes; save it interleaved")


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        # Pillow's own conversion clips 16-bit grey to white.
        levels, tags = np.asarray(image), getattr(image, "tag_v2", {})
        bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]  # A TIFF may have 12.
        if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
            levels = 2**bits - 1 - levels  # 0 is white. Pillow inverts only 8-bit TIFFs.
        clear = levels == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(clear, 255, levels >> (bits - 8)).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError(_NO_AGREED_WHITE)
    elif image.mode == "CMYK" and "icc_profile" in image.info:
        image = _from_inks(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _from_inks(image: Image.Image) -> Image.Image:
    """Amounts of ink mean what the file's profile says, which is far from the plain formula."""
    try:
        converted = ImageCms.profileToProfile(
            image,
            io.BytesIO(image.info["icc_profile"]),
            ImageCms.createProfile("sRGB"),
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            "RGB",
            flags=ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except ImageCms.PyCMSError:  # Viewers ignore a broken profile too, or one that is not for inks.
        return image
    assert converted is not None
    return converted


def with_channels(pictures: Pixels, channels: int) -> Pixels:
    """Repeat grey where colour is wanted."""
    repeats = channels // pictures.shape[-1]
    return pictures if repeats == 1 else np.repeat(pictures, repeats, axis=-1)


def to_image(picture: Pixels) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture)


def resize(picture: Pixels, width: int, height: int) -> Pixels:
    resized = to_image(picture).resize((width, height), Image.Resampling.LANCZOS)
    return np.asarray(resized).reshape(height, width, -1)


def check_sheet(count: int, width: int, height: int) -> None:
    """These are built in memory; refuse one that is too large before rendering it."""
    if count * width * height > _MAX_SHEET_PIXELS:
        raise UserError(
            f"{count:,} pictures of {width}x{height} exceed the {_MAX_SHEET_PIXELS:,} pixels "
            "of one grid, strip or GIF"
        )


def tile(pictures: Pixels, columns: int | None = None) -> Pixels:
    """Lay (count, height, width, channels) out in rows, as a near square by default."""
    count, height, width, channels = pictures.shape
    columns = columns or math.ceil(math.sqrt(count))
    sheet = np.zeros((math.ceil(count / columns) * height, columns * width, channels), np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + height, left : left + width] = picture
    return sheet


def write_png(path: Path, picture: Pixels) -> None:
    with atomic_write(path) as file:
        to_image(picture).save(file, format="PNG")
