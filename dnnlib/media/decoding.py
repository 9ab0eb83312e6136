"""Decoding a picture file to what a viewer shows: upright, in 8 bits of sRGB, over white."""

import functools
import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, PngImagePlugin, UnidentifiedImageError

from qiren.dnnlib.errors import UserError, needing_extra
from qiren.dnnlib.media.pictures import MAX_PIXELS
from qiren.dnnlib.outputs import maker_in

# Pillow also knows formats, such as EPS, that it opens by running another program.
_DECODERS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
_OTHER_FORMATS = {
    (b"\xff\x0a", b"\0\0\0\x0cJXL "): "JPEG XL",
    (b"8BPS",): "Photoshop's format",
    (b"<svg", b"<?xml"): "SVG or other XML",
    (b"%PDF",): "PDF",
}
_PLAIN_CAUSES: dict[type, str] = {
    UnidentifiedImageError: "it is in a format that Pillow lacks, or is no whole picture",
    Image.DecompressionBombError: "it has more than 178 million pixels",
}
_OVERSAMPLING = 4  # What a reduced JPEG keeps over the wanted side, for Lanczos to work on.
_MOST_BITS_THAT_LOOK_DARK = 14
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


class Decoded(NamedTuple):
    """A decoded picture, with facts about its file.

    `side` is the file's shorter side, and `maker` the command of ours that wrote it, if any.
    `bits_used` is known for a file of 16 bits: so many hold its brightest value.
    """

    image: Image.Image
    side: int
    maker: str | None = None
    bits_used: int | None = None


def decode(file: IO[bytes], side: int | None = None, bits: int | None = None) -> Decoded:
    """The picture in a file, decoded as a viewer shows it.

    A JPEG far larger than `side` comes out reduced. In a 16-bit file, white has `bits` bits.
    """
    with _opened(file) as image:
        image.verify()  # Decoding ignores a PNG's checksums, and gives black rows for a lost tail.
    with _opened(file) as image:
        _check_tiff(image)
        own_side, deep_colour = min(image.size), _is_deep_colour(image)
        if side:
            image.draft(None, (_OVERSAMPLING * side,) * 2)
        text = image.info.get("Software") or image.info.get("comment") or b""
        maker = maker_in(text.encode(errors="ignore") if isinstance(text, str) else text)
        image.load()
        used = None
        if deep_colour:  # Pillow keeps the high bytes.
            used = 8 + int(np.asarray(image)[..., :3].max()).bit_length()
            if bits and bits < 16:
                _rescale_colours(image, file, bits)
        elif image.mode.startswith("I;16") and _grey_bits(image) == 16:
            used = int(np.asarray(image).max()).bit_length()
        return Decoded(upright_rgb(image, bits), own_side, maker, used)


def check_bits(holder: object, used: int | None) -> None:
    """Refuse 16-bit pixels that use so few bits that they would look black.

    Cameras and scanners put 10 to 14 bits into files of 16, which then read as near black.
    """
    if used and used <= _MOST_BITS_THAT_LOOK_DARK:
        raise UserError(
            f"{holder} has 16-bit pixels of which only {used} bits are used, and would be nearly "
            "black; give the camera's depth, as in --bits 12, or keep it so with --bits 16"
        )


def read_picture_at(path: Path, bits: int | None = None) -> Image.Image:
    # Pillow warns of large pictures and odd metadata, and reads both correctly.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            decoded = decode(file, bits=bits)
        except Exception as error:  # Decoders raise many kinds on damaged bytes.
            raise UserError(f"cannot read {path}: {plain_cause(error)}") from error
    if bits is None:
        check_bits(path, decoded.bits_used)
    return decoded.image


def plain_cause(error: Exception) -> object:
    """Why a picture could not be read, for a message."""
    return _PLAIN_CAUSES.get(type(error)) or getattr(error, "strerror", None) or error


def upright_rgb(image: Image.Image, bits: int | None = None) -> Image.Image:
    image.load()  # This already turns a TIFF, and drops its tag.
    # Not ImageOps.exif_transpose: it rewrites every tag, and fails on odd but harmless ones.
    turn = None
    with suppress(SyntaxError, ValueError, struct.error):  # Viewers ignore broken EXIF too.
        turn = _TURN_OF_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    rgb = to_rgb(image, bits)
    if turn is None:
        return rgb
    rgb = rgb.transpose(turn)
    rgb.info = {}  # Or its tags would ask for the same turn again.
    return rgb


def to_rgb(image: Image.Image, bits: int | None = None) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        image = _from_deep_grey(image, bits or 16)
    elif image.mode in ("I", "F"):
        raise ValueError(_NO_AGREED_WHITE)
    elif image.mode in ("RGB", "RGBA", "P", "CMYK") and image.info.get("icc_profile"):
        image = _through_profile(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    rgb = image.convert("RGB")
    rgb.info.pop("icc_profile", None)  # Or it would be applied again.
    return rgb


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Image.Image]:
    # Editors leave megabytes of history in a PNG. Pillow's limit on all of its text still holds.
    limit = PngImagePlugin.MAX_TEXT_CHUNK
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    try:
        with _open(file) as image:
            yield image
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK = limit


def _open(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=_DECODERS)
    except UnidentifiedImageError:
        file.seek(0)
        start = file.read(12)
        for signatures, name in _OTHER_FORMATS.items():
            if start.startswith(signatures):
                raise ValueError(f"it is in {name}; save it as PNG") from None
        if start[4:8] != b"ftyp" or start[8:] not in _HEIF_BRANDS:
            raise
    with needing_extra("heic", "HEIC"):
        from pillow_heif import HeifImageFile
    file.seek(0)
    image = HeifImageFile(file)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _check_tiff(image: Image.Image) -> None:
    """Refuse the layouts of which Pillow gives wrong pixels without a word."""
    tags = getattr(image, "tag_v2", {})
    if set(tags.get(ExifTags.Base.SampleFormat, ())) - {1}:
        raise ValueError(_NO_AGREED_WHITE)
    bits = tags.get(ExifTags.Base.BitsPerSample, (8,))
    planes = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    if planes and max(bits) > 8 and image.info.get("compression") == "raw":
        raise ValueError("Pillow misreads uncompressed 16-bit planes; save it interleaved")


def _grey_bits(image: Image.Image) -> int:
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]  # Or 12.


def _from_deep_grey(image: Image.Image, bits: int) -> Image.Image:
    """The 8-bit version of a 16-bit grey picture.

    Pillow's own conversion clips 16-bit grey to white.
    """
    stored, bits = np.asarray(image), min(bits, _grey_bits(image))
    levels = np.minimum(stored >> (bits - 8), 255)
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        levels = 255 - levels  # 0 is white. Pillow inverts only 8-bit TIFFs.
    clear = stored == image.info.get("transparency", -1)
    return Image.fromarray(np.where(clear, 255, levels).astype(np.uint8))


def _is_deep_colour(image: Image.Image) -> bool:
    """Whether the picture has 16-bit colour.

    Ask before the picture is loaded, which drops its tiles.
    """
    tiles = getattr(image, "tile", ())
    return image.mode in ("RGB", "RGBA") and any(_layout(x)[:-1].endswith(";16") for x in tiles)


def _layout(tile: ImageFile._Tile) -> str:
    """A tile's raw pixel format, such as RGB;16B, whose last letter is the byte order."""
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _rescale_colours(image: Image.Image, file: IO[bytes], bits: int) -> None:
    """Rescale a 16-bit colour picture in place, so that white has `bits` bits.

    Pillow gives the low bytes when it is told the opposite byte order.
    """
    with _opened(file) as again:
        assert isinstance(again, ImageFile.ImageFile)
        for place, tile in enumerate(again.tile):
            layout = _layout(tile)
            swapped = layout[:-1] + ("L" if layout.endswith("B") else "B")
            rest = tile.args[1:] if isinstance(tile.args, tuple) else ()
            again.tile[place] = tile._replace(args=(swapped, *rest))
        low = np.asarray(again)[..., :3]
    pixels = np.array(image)
    pixels[..., :3] = np.minimum((pixels[..., :3].astype(np.uint16) << 8 | low) >> (bits - 8), 255)
    image.paste(Image.fromarray(pixels))


def _through_profile(image: Image.Image) -> Image.Image:
    """The picture converted to sRGB through its colour profile.

    Colours and amounts of ink mean what the file's profile says.
    """
    plain = "RGBA" if image.has_transparency_data else "RGB"
    mode = "CMYK" if image.mode == "CMYK" else plain
    transform = _to_srgb(image.info["icc_profile"], mode, plain)
    return transform.apply(image.convert(mode)) if transform else image


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str, result_mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith(("sRGB IEC", "sRGB built-in")):
            return None  # Converting would only add rounding.
        return ImageCms.buildTransform(
            source,
            ImageCms.createProfile("sRGB"),
            mode,
            result_mode,
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            flags=ImageCms.Flags.BLACKPOINTCOMPENSATION,
        )
    except ImageCms.PyCMSError:  # Viewers ignore a broken profile too, or one for another mode.
        return None
