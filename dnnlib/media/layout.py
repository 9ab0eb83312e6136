"""A signal's size and units, and the part of it that is wanted. It imports no NumPy."""

import dataclasses
import math
import operator
import re
from collections.abc import Sequence
from typing import Any, Self, TypeVar

from qiren.dnnlib.config import Config, setting, settings_of
from qiren.dnnlib.data.reading import Depth
from qiren.dnnlib.errors import UserError, check_integer, check_number

AnySize = int | tuple[int, ...]
_Item = TypeVar("_Item")

MAX_POINTS = 2**24  # Beyond it, float32 coordinates no longer tell a sound's samples apart.
MAX_CHANNELS = MAX_AXES = 16
_MAX_RATE = 10**9
_AXES = {"picture": ("x", "y"), "sound": ("t",), "video": ("x", "y", "t")}
SUFFIXES = {"picture": ".png", "sound": ".wav", "video": ".gif", "array": ".npy", "points": ".csv"}


def scaled_size(own: Sequence[int], size: AnySize) -> tuple[int, ...]:
    """The full size that `size` asks of a signal whose size is `own`.

    One number is the length of its shortest axis, which the others follow.
    """
    if not isinstance(size, tuple | list):
        check_integer("size", size, 1, MAX_POINTS)
        return tuple(round(side * int(size) / min(own)) for side in own)
    if len(size) != len(own):
        sides = "one number" if len(own) == 1 else f"one number or {len(own)}"
        raise UserError(f"the size must be {sides}, not {len(size)} numbers")
    return tuple(size)


class Scale(Config):
    """Named quantities, each with the numbers of its own that stand for -1 and for 1."""

    names: tuple[str, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]

    def check(self) -> None:
        for name, low, high in zip(self.names, self.lows, self.highs, strict=True):
            if not (isinstance(name, str) and 0 < high - low < math.inf):
                raise UserError(f"{name!r} cannot range from {low} to {high}")

    @classmethod
    def plain(cls, names: Sequence[str]) -> Self:
        return cls(names=tuple(names), lows=(-1.0,) * len(names), highs=(1.0,) * len(names))

    @property
    def centres(self) -> list[float]:
        return [low + radius for low, radius in zip(self.lows, self.radii, strict=True)]

    @property
    def radii(self) -> list[float]:
        return [(high - low) / 2 for low, high in zip(self.lows, self.highs, strict=True)]


class Units(Config):
    """The scales of an array or of `scattered` points. `bare` values have no axis of channels."""

    axes: Scale
    values: Scale
    scattered: bool = False
    bare: bool = False


class Layout(Config):
    """A signal's size, channels, and any rate or units.

    `size` lists the axis that runs fastest first: (width, height), (samples,), (width, height,
    frames), or an array's shape reversed. For scattered points it is a grid with about as many,
    over their extent. A sound was divided by `peak`.
    """

    size: tuple[int, ...]
    channels: int
    sample_rate: float | None = None
    peak: float = 1.0
    frame_rate: float | None = setting(None, None, 1e-9, _MAX_RATE, added=True)
    units: Units | None = setting(None, added=True)

    def check(self) -> None:
        check_integer("the number of axes", len(self.size), 1, MAX_AXES)
        if len(self.size) != len(self.axes.names):
            raise UserError(f"the size of a {self.kind} cannot be {self.size}")
        for side in self.size:
            check_integer("size", side, 1, MAX_POINTS)
        if self.points > MAX_POINTS:
            raise UserError(
                f"{self.extent} exceed the limit of {MAX_POINTS:,}; give a smaller size"
            )
        check_integer("the number of channels", self.channels, 1, MAX_CHANNELS)
        if self.units and len(self.units.values.names) != self.channels:
            raise UserError("each channel must have a scale")
        if self.is_sound:
            check_number("the sample rate", self.sample_rate, 1, _MAX_RATE)

    @property
    def is_sound(self) -> bool:
        return self.sample_rate is not None

    @property
    def kind(self) -> str:
        if self.units:
            return "points" if self.units.scattered else "array"
        return "sound" if self.is_sound else "video" if self.frame_rate else "picture"

    @property
    def is_classic(self) -> bool:
        """Whether it is a picture or a sound, as the paper's signals are."""
        return self.kind in ("picture", "sound")

    @property
    def axes(self) -> Scale:
        return self.units.axes if self.units else Scale.plain(_AXES[self.kind])

    @property
    def suffix(self) -> str:
        return SUFFIXES[self.kind]

    @property
    def points(self) -> int:
        return math.prod(self.size)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values on its grid, such as (height, width, channels)."""
        return (*reversed(self.size), self.channels)

    @property
    def extent(self) -> str:
        if self.is_sound:
            return f"{self.points:,} samples"
        sides = "x".join(map(str, self.own_order(self.size)))
        if not self.units:
            return f"{sides} pixels"
        return f"{sides} points" + f" of {self.channels} channels" * (self.channels > 1)

    def own_order(self, items: Sequence[_Item]) -> list[_Item]:
        """Items for each axis, from the order of `size` into the user's, or back."""
        return list(reversed(items) if self.kind == "array" else items)

    def resized(self, size: AnySize, kept: Sequence[int] = ()) -> Self:
        """The same stretch on another grid. The axes at the places `kept` stay as they are."""
        free = [x for x in self.own_order(range(len(self.size))) if x not in kept]
        if self.frame_rate and len(free) == 3 and not (isinstance(size, Sequence) and size[2:]):
            free.pop()  # A video keeps its frames, unless they are given too.
        changed = dict(zip(free, scaled_size([self.size[x] for x in free], size), strict=True))
        sides = tuple(changed.get(place, side) for place, side in enumerate(self.size))
        rate = self.sample_rate or self.frame_rate
        return self._at(sides, rate and rate * sides[-1] / self.size[-1])

    def resampled(self, rate: float) -> Self:
        """The same stretch of sound or video at this many samples or frames a second."""
        if (own := self.sample_rate or self.frame_rate) is None:
            raise UserError("this signal has no sample rate; give a size")
        check_number("rate", rate, 1, _MAX_RATE)
        return self._at((*self.size[:-1], max(round(self.size[-1] * rate / own), 1)), rate)

    def _at(self, size: tuple[int, ...], rate: float | None) -> Self:
        if self.is_sound:
            return dataclasses.replace(self, size=size, sample_rate=rate)
        return dataclasses.replace(self, size=size, frame_rate=rate)


def parse_sides(size: Any) -> AnySize:
    """One side or several, from numbers or from text such as 128 or 160x120."""
    if not isinstance(size, str):
        sides = list(map(operator.index, size if isinstance(size, tuple | list) else [size]))
    elif re.fullmatch(r"\d+([xX]\d+)*", size):
        sides = list(map(int, size.lower().split("x")))
    else:
        raise UserError(f"{size!r} is neither a size such as 128 nor one such as 160x120")
    return sides[0] if len(sides) == 1 else tuple(sides)


def parse_size(size: Any) -> int | tuple[int, int]:
    """A picture's side or (width, height)."""
    if isinstance(sides := parse_sides(size), int):
        return sides
    width, height = scaled_size((1, 1), sides)
    return width, height


class Selection(Depth):
    """The part of a source to take. None leaves that as it comes.

    `middle` is a count of samples about a sound's centre, in the place of a start and a duration.
    """

    size: AnySize | None = setting(
        None,
        "The shortest side, or all sides; a picture is cropped to those.  "
        "[default: 32 for a name, else as it is]",
        parse=parse_sides,
        metavar="N|WxH",
    )
    colour: bool | None = setting(
        None,
        "Keep or drop a picture's colour.  [default: grey for a name, else as it is]",
        switch="grey",
    )
    start: float | None = setting(None, "Where in a sound or video to begin.", metavar="SECONDS")
    duration: float | None = setting(None, "How much of it to fit.", metavar="SECONDS")
    sound: bool = setting(False, "Fit the sound of a video.", switch=True)
    key: str | None = setting(None, "The array to take from an .npz that has several.")
    channels: bool | None = setting(
        None,
        "Whether an array's last axis holds channels.  [default: if it has up to 4 entries]",
        switch="no_channels",
    )
    coordinates: tuple[str, ...] | None = setting(None, "A table's columns of coordinates: x,y.")
    values: tuple[str, ...] | None = setting(None, "Its columns of values.")
    middle: int | None = None

    def refuse(self, kind: str) -> None:
        """Refuse what is given, and would do nothing to this kind of signal."""
        for name, kinds in _SELECTING.items():
            if kind not in kinds and getattr(self, name) != settings_of(Selection)[name].default:
                users = " and ".join(f"{x}s" for x in kinds)
                raise UserError(f"--{name} is for {users}, and not for this {kind}")

    def stretch(self) -> tuple[float, float]:
        """The first second that is wanted, and the one before which to end."""
        start = self.start or 0
        check_number("start", start, 0, 1e9)
        check_number("duration", self.duration or 0, 0, 1e9)
        return start, math.inf if self.duration is None else start + self.duration


_SELECTING = {
    "size": ("picture", "sound", "video", "array"),
    "colour": ("picture", "video"),
    "bits": ("picture",),
    "start": ("sound", "video"),
    "duration": ("sound", "video"),
    "sound": ("sound", "video"),
    "key": ("array",),
    "channels": ("array",),
    "coordinates": ("table",),
    "values": ("table",),
}
