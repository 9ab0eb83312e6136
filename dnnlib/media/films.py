"""Writing a row of frames as a PNG strip, a GIF or an MP4."""

import itertools
import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from qiren.dnnlib.errors import UserError, check_number, needing_extra
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.media.pictures import Pixels, check_sheet, with_channels, write_png
from qiren.dnnlib.outputs import mark

DEFAULT_FPS = 25.0
MAX_FPS = {".gif": 50, ".mp4": 240}  # Browsers slow a faster GIF down to 10.
_MAX_VIDEO_SIDE = 8192  # H.264's highest level holds no more than 8192 x 4352.
_MAX_VIDEO_PIXELS = 8192 * 4352
_PIXELS_AHEAD = 2**25
_MAX_GIF_SECONDS = 655  # Equal frames are merged, and one frame cannot last longer.
_PIXELS_FOR_A_PALETTE = 4096  # More take far longer, and lower the error by under 5%.
_BT709 = 1  # Its number in ITU-T H.273, for the matrix and for the primaries.
_SRGB_CURVE = 13
MAKER = "interpolate"


def check_film(path: Path, count: int, width: int, height: int, fps: float) -> None:
    """Refuse what cannot be written, before any frame is made."""
    suffix = path.suffix.lower()
    if suffix not in (".png", *MAX_FPS):
        raise UserError(f"{path} must be a .png, .gif or .mp4 file")
    if suffix != ".png":
        check_number("fps", fps, 0.1, MAX_FPS[suffix])
    if suffix == ".gif" and count / fps > _MAX_GIF_SECONDS:
        raise UserError(f"a GIF may last {_MAX_GIF_SECONDS} s, not {count / fps:,.0f}; use .mp4")
    if suffix != ".mp4":
        check_sheet(count, width, height)
    elif max(width, height) > _MAX_VIDEO_SIDE or width * height > _MAX_VIDEO_PIXELS:
        raise UserError(f"frames of {width}x{height} exceed the 8192x4352 of an MP4")


def write_film(
    path: Path, frames: Iterable[Pixels], fps: float, loop: bool, maker: str = MAKER
) -> None:
    """Write frames as a PNG strip, a GIF or an MP4, as the suffix says.

    Of the three, only a GIF can ask to be played in a loop.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    if suffix == ".png":
        write_png(path, np.hstack(list(frames)), maker)
        return
    in_colour = (with_channels(frame, 3) for frame in frames)
    with atomic_write(path) as file:
        if suffix == ".gif":
            _write_gif(file, in_colour, fps, loop, maker)
        else:
            _write_mp4(file, in_colour, fps, maker)


def _write_gif(
    file: BinaryIO, frames: Iterable[Pixels], fps: float, loop: bool, maker: str
) -> None:
    def paletted(index: int, frame: Pixels) -> Image.Image:
        stride = max(math.isqrt(frame[..., 0].size // _PIXELS_FOR_A_PALETTE), 1)
        sample = Image.fromarray(frame[::stride, ::stride])
        palette = sample.quantize(method=Image.Quantize.MEDIANCUT)
        image = Image.fromarray(frame).quantize(palette=palette)  # Only with a palette, it dithers.
        # Times are whole hundredths of a second. Rounding their sum keeps the film's length.
        image.info["duration"] = 10 * (round(100 * (index + 1) / fps) - round(100 * index / fps))
        return image

    images = itertools.starmap(paletted, enumerate(frames))
    repeats = {"loop": 0} if loop else {}
    next(images).save(
        file, "GIF", save_all=True, append_images=images, comment=mark(maker), **repeats
    )


def _write_mp4(file: BinaryIO, frames: Iterable[Pixels], fps: float, maker: str) -> None:
    """Write frames as H.264 with halved colour planes.

    Every player takes that format, and it needs even sides.
    """
    with needing_extra("video", "An MP4"):
        import av

    with av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = mark(maker)
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001))
        codec = stream.codec_context
        codec.pix_fmt = "yuv420p"
        # Untagged, players guess the colours from the size.
        codec.colorspace, codec.color_primaries, codec.color_trc = _BT709, _BT709, _SRGB_CURVE
        for index, frame in enumerate(frames):
            even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
            if index == 0:
                codec.height, codec.width = even.shape[:2]
                # By default the encoder holds 40 frames, however large they are.
                ahead = min(_PIXELS_AHEAD // (codec.height * codec.width), 40)
                codec.options = {"crf": "16", "rc-lookahead": str(ahead)}
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(even), "rgb24")
            container.mux(
                stream.encode(picture.reformat(format="yuv420p", dst_colorspace="ITU709"))
            )
        container.mux(stream.encode())
