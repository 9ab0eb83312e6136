"""The frames of animated pictures, which Pillow reads, and of videos, which FFmpeg does."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image, ImageSequence

from qiren.dnnlib.errors import UserError, needing_extra
from qiren.dnnlib.media.decoding import plain_cause, upright_rgb
from qiren.dnnlib.media.films import DEFAULT_FPS

if TYPE_CHECKING:
    import av

# FFmpeg is told the format: left to guess, it would follow a playlist to other files and hosts.
_CONTAINERS = {"mp4": rb".{4}ftyp", "matroska": rb"\x1aE\xdf\xa3", "avi": rb"RIFF.{4}AVI "}
_ANIMATED = ("GIF", "PNG", "WEBP")
_USUAL_MILLISECONDS = 100  # What browsers give a frame that states none.


class Frame(NamedTuple):
    """A frame's start and length in seconds. `draw` gives it in RGB, until the next is taken."""

    time: float
    length: float
    draw: Callable[[], Image.Image]


Frames = Iterator[Frame]


def animation_frames(path: Path) -> Frames | None:
    """The frames of a picture's file, if it is animated."""

    def frames() -> Frames:
        with Image.open(path) as image:
            elapsed = 0.0
            try:
                for frame in ImageSequence.Iterator(image):
                    drawn = upright_rgb(frame)
                    length = frame.info.get("duration") or _USUAL_MILLISECONDS
                    yield Frame(elapsed / 1000, length / 1000, drawn.copy)
                    elapsed += length
            except Exception as error:  # Decoders raise many kinds on damaged bytes.
                raise UserError(f"cannot read {path}: {plain_cause(error)}") from error

    try:
        with Image.open(path, formats=_ANIMATED) as image:
            return frames() if getattr(image, "is_animated", False) else None
    except (OSError, ValueError):
        return None


def video_frames(path: Path) -> Frames | None:
    """The frames of a video, if the file is one. A song's cover makes no video."""

    def frames(index: int) -> Frames:
        with opened_container(path) as container:
            stream, first = container.streams.video[index], None
            length = 1 / float(stream.average_rate or stream.guessed_rate or DEFAULT_FPS)
            for count, frame in enumerate(container.decode(stream)):
                time = count * length if frame.time is None else frame.time
                first = time if first is None else first
                yield Frame(round(time - first, 6), length, functools.partial(_upright, frame))

    if container_of(path) is None:
        return None
    with opened_container(path) as container:
        for index, stream in enumerate(container.streams.video):
            if not stream.disposition & type(stream.disposition).attached_pic:
                return frames(index)
    return None


def _upright(frame: "av.VideoFrame") -> Image.Image:
    return Image.fromarray(frame.to_ndarray(format="rgb24")).rotate(frame.rotation, expand=True)


def container_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(12)
    return next((name for name, x in _CONTAINERS.items() if re.match(x, start, re.DOTALL)), None)


@contextmanager
def opened_container(path: Path) -> "Iterator[av.container.InputContainer]":
    with needing_extra("video", "A video or an M4A file"):
        import av

    try:
        with path.open("rb") as raw, av.open(raw, "r", format=container_of(path)) as container:
            yield container
    except av.FFmpegError as error:
        raise UserError(f"cannot read {path}: FFmpeg says {error.strerror!r}") from error
