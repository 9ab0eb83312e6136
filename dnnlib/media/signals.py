"""One picture or sound as numbers in about [-1, 1], and writing it back as a file."""

import dataclasses
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qiren.dnnlib.errors import UserError, check_integer, check_number
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.media.pictures import Pixels, write_png
from qiren.dnnlib.outputs import mark

Values = NDArray[np.float32]
AnySize = int | tuple[int, int]

MAX_POINTS = 2**24  # Beyond it, float32 coordinates no longer tell a sound's samples apart.
MAX_CHANNELS = 16
_MAX_SAMPLE_RATE = 10**9


def scaled_size(own: tuple[int, ...], size: AnySize) -> tuple[int, ...]:
    """One number is a sound's count of samples, or the shorter side of a picture of this shape."""
    if isinstance(size, tuple | list):
        return tuple(size)
    check_integer("size", size, 1, MAX_POINTS)
    return tuple(round(side * int(size) / min(own)) for side in own)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """`size` is (width, height), or for a sound (samples,). A sound was divided by `peak`."""

    size: tuple[int, ...]
    channels: int
    sample_rate: float | None = None
    peak: float = 1.0

    def __post_init__(self) -> None:
        if len(self.size) != (1 if self.is_sound else 2):
            raise UserError(f"the size of a {self.kind} cannot be {self.size}")
        for side in self.size:
            check_integer("size", side, 1, MAX_POINTS)
        if self.points > MAX_POINTS:
            raise UserError(
                f"{self.extent} exceed the limit of {MAX_POINTS:,}; give a smaller size"
            )
        check_integer("the number of channels", self.channels, 1, MAX_CHANNELS)
        if self.is_sound:
            check_number("the sample rate", self.sample_rate, 1, _MAX_SAMPLE_RATE)

    @property
    def is_sound(self) -> bool:
        return self.sample_rate is not None

    @property
    def kind(self) -> str:
        return "sound" if self.is_sound else "picture"

    @property
    def suffix(self) -> str:
        return ".wav" if self.is_sound else ".png"

    @property
    def points(self) -> int:
        return math.prod(self.size)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its values: (height, width, channels) or (samples, channels)."""
        return (*reversed(self.size), self.channels)

    @property
    def extent(self) -> str:
        return f"{self.points:,} samples" if self.is_sound else "{}x{} pixels".format(*self.size)

    def resized(self, size: AnySize) -> Self:
        if self.is_sound and isinstance(size, tuple | list):
            raise UserError("the size of a sound is one number, its count of samples")
        sides = scaled_size(self.size, size)
        rate = self.sample_rate and self.sample_rate * sides[0] / self.points
        return dataclasses.replace(self, size=sides, sample_rate=rate)

    def resampled(self, rate: float) -> Self:
        """The same stretch of sound at this many samples a second."""
        if self.sample_rate is None:
            raise UserError("a picture has no sample rate; give a size")
        check_number("rate", rate, 1, _MAX_SAMPLE_RATE)
        samples = max(round(self.points * rate / self.sample_rate), 1)
        return dataclasses.replace(self, size=(samples,), sample_rate=rate)


def resample_sound(values: Values, samples: int) -> Values:
    """Without aliasing. The cosine transform keeps the centres' grid, and does not wrap around."""
    from scipy import fft

    cosines = fft.dct(values, axis=0, norm="forward")
    return fft.idct(cosines, n=samples, axis=0, norm="forward")


@dataclass(frozen=True)
class Signal:
    layout: Layout
    values: Values

    @property
    def pixels(self) -> Pixels:
        return (self.values * 127.5 + 128).clip(0, 255).astype(np.uint8)

    def reduced(self, layout: Layout) -> "Signal":
        """On a coarser grid, without aliasing, as `qiren fit --size` reduces its input."""
        if layout.is_sound:
            return Signal(layout, resample_sound(self.values, layout.points))
        size, planes = (layout.size[0], layout.size[1]), np.moveaxis(self.values, -1, 0)
        images = (Image.fromarray(x).resize(size, Image.Resampling.BILINEAR) for x in planes)
        return Signal(layout, np.dstack([np.asarray(image) for image in images]))

    def write(self, path: Path, maker: str) -> None:
        """A PNG, or a WAV of floats at the original loudness, which clips nothing."""
        if self.layout.sample_rate is None:
            write_png(path, self.pixels, maker)
            return
        import soundfile

        encoded, rate = io.BytesIO(), round(self.layout.sample_rate)
        channels = self.layout.channels
        with soundfile.SoundFile(encoded, "w", rate, channels, "FLOAT", format="WAV") as sound:
            sound.software = mark(maker)
            sound.write(self.values * self.layout.peak)
        with atomic_write(path) as file:
            file.write(encoded.getbuffer())
