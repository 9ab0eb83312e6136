"""The size of a picture or sound, and the part of it that is wanted. It imports no NumPy."""

import dataclasses
import math
import operator
import re
from typing import Any, Self

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.data.reading import Depth
from qiren.dnnlib.errors import UserError, check_integer, check_number

AnySize = int | tuple[int, int]

MAX_POINTS = 2**24  # Beyond it, float32 coordinates no longer tell a sound's samples apart.
MAX_CHANNELS = 16
_MAX_SAMPLE_RATE = 10**9


def scaled_size(own: tuple[int, ...], size: AnySize) -> tuple[int, ...]:
    """The full size that `size` asks of a signal whose size is `own`.

    One number is a sound's count of samples, or the shorter side of a picture of this shape.
    """
    if isinstance(size, tuple | list):
        return tuple(size)
    check_integer("size", size, 1, MAX_POINTS)
    return tuple(round(side * int(size) / min(own)) for side in own)


class Layout(Config):
    """A signal's size, channels and any sample rate.

    `size` is (width, height), or for a sound (samples,). A sound was divided by `peak`.
    """

    size: tuple[int, ...]
    channels: int
    sample_rate: float | None = None
    peak: float = 1.0

    def check(self) -> None:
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
        """The shape of the signal's values: (height, width, channels) or (samples, channels)."""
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


def parse_size(size: Any) -> AnySize:
    """A side or (width, height), from numbers or from text such as 128 or 160x120."""
    if not isinstance(size, str):
        sides = list(map(operator.index, size if isinstance(size, tuple | list) else [size]))
    elif re.fullmatch(r"\d+([xX]\d+)?", size):
        sides = list(map(int, size.lower().split("x")))
    else:
        raise UserError(f"{size!r} is neither a size such as 128 nor one such as 160x120")
    if len(sides) == 1:
        return sides[0]
    width, height = sides
    return width, height


class Selection(Depth):
    """The part of a source to take. None leaves that as it comes.

    `middle` is a count of samples about a sound's centre, in the place of a start and a duration.
    """

    size: AnySize | None = setting(
        None,
        "A picture's shorter side, or its size after cropping; a sound's count of samples.  "
        "[default: 32 for a name, else as it is]",
        parse=parse_size,
        metavar="N|WxH",
    )
    colour: bool | None = setting(
        None,
        "Keep or drop a picture's colour.  [default: grey for a name, else as it is]",
        switch="grey",
    )
    start: float | None = setting(None, "Where in a sound to begin.", metavar="SECONDS")
    duration: float | None = setting(None, "How much of a sound to fit.", metavar="SECONDS")
    middle: int | None = None

    def refuse(self, kind: str) -> None:
        if kind == "picture" and (self.start, self.duration) != (None, None):
            raise UserError("--start and --duration are for sounds, and this is a picture")
        if kind == "sound" and (self.colour, self.bits) != (None, None):
            raise UserError("--colour, --grey and --bits are for pictures, and this is a sound")
