"""Decoding a source's pictures on all cores. Every command that takes pictures reads them here."""

import io
import statistics
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.console import log
from qiren.dnnlib.data.sources import PictureSource, Stored
from qiren.dnnlib.errors import MissingExtraError, UserError
from qiren.dnnlib.files import read_ahead
from qiren.dnnlib.media.decoding import Decoded, decode, plain_cause, to_rgb
from qiren.dnnlib.media.pictures import Pixels, to_square
from qiren.dnnlib.outputs import SAMPLE
from qiren.dnnlib.workers import map_on_all_cores

Prepared = TypeVar("Prepared")

# A worker's task ends at whichever of these it reaches first.
_PICTURES_PER_TASK = 256
_STORED_BYTES_PER_TASK = 2**22
_PIXELS_PER_TASK = 2**20

_LOOKS, _SIDE_OF_A_LOOK = 15, 32


@dataclass(frozen=True)
class _Failure:
    cause: str


class PictureReader:
    """A reader that decodes a source's pictures and notes those that it leaves out.

    A picture that cannot be read stops the job or, with `skip_bad`, is noted in `skipped`. What
    QIREN itself has written is noted in `generated`, and left out. Its samples are read if
    `samples` is set, or if there is nothing else. `notes` are lines for the user.
    """

    def __init__(
        self,
        source: PictureSource,
        skip_bad: bool = False,
        bits: int | None = None,
        *,
        samples: bool = False,
    ) -> None:
        self.source, self.bits, self._skip_bad, self._samples = (
            source,
            bits or 16,
            skip_bad,
            samples,
        )
        self.skipped: dict[int, str] = {}
        self.generated: set[int] = set()
        self.notes: list[str] = []

    def indices_read(self) -> list[int]:
        left_out = self.generated.union(self.skipped)
        return [index for index in range(len(self.source)) if index not in left_out]

    def names_read(self) -> list[str]:
        return [self.source.names[index] for index in self.indices_read()]

    def look_at(self, indices: Iterable[int]) -> Iterator[Decoded]:
        """The readable pictures at these indices, cut down to what a look needs."""
        for index in indices:
            stored = _attempt(partial(self.source.fetch, index))
            decoded = _try_decoding(stored, _SIDE_OF_A_LOOK, self.bits)
            if not isinstance(decoded, _Failure):
                decoded.image.thumbnail((256, 256), Image.Resampling.NEAREST, None)
                yield decoded

    @cached_property
    def looks(self) -> list[Decoded]:
        """A few decoded pictures from all over the source, and our own only if it has no others."""
        places = np.linspace(0, len(self.source) - 1, _LOOKS).round().astype(int)
        found = list(self.look_at(np.unique(places).tolist()))
        return [look for look in found if not look.maker] or found

    def typical_side(self) -> int:
        """The median of the pictures' shorter sides."""
        if not self.looks:  # Reading them all finds one, or says what is wrong.
            with closing(self.read_all(lambda image: min(image.size), None)) as sides:
                return next(sides)[1]
        return statistics.median_high(look.side for look in self.looks)

    def squares(self, indices: Iterable[int], resolution: int) -> Iterator[Pixels]:
        job = partial(to_square, resolution=resolution)
        return (square for _, square in self.read(indices, job, resolution))

    def read_all(
        self, prepare: Callable[[Image.Image], Prepared], side: int | None
    ) -> Generator[tuple[int, Prepared], None, None]:
        """Each index and prepared picture of the whole source, from `read` with a progress bar."""
        count = len(self.source)
        with (
            progress_bar("Reading", count, " pictures") as bar,
            closing(self.read(range(count), prepare, side)) as pictures,
        ):
            for picture in pictures:
                yield picture
                bar.update()
        if len(self.skipped) + len(self.generated) < count:
            return
        if not self.generated or self._samples:
            causes = dict.fromkeys(self.generated, "it is a figure of QIREN's") | self.skipped
            raise UserError(
                f"no picture in {self.source.path} can be read; {self.source.names[0]}: {causes[0]}"
            )
        self._samples, self.generated = True, set()
        yield from self.read_all(prepare, side)

    def read(
        self, indices: Iterable[int], prepare: Callable[[Image.Image], Prepared], side: int | None
    ) -> Generator[tuple[int, Prepared], None, None]:
        """Each index with what `prepare` makes of its RGB picture, of which it needs `side` px."""
        job = partial(_decode_task, prepare=prepare, side=side, bits=self.bits)
        with closing(map_on_all_cores(job, self._tasks(indices, side or 256))) as outcomes:
            for index, maker, prepared in (row for outcome in outcomes for row in outcome):
                if maker and not (self._samples and maker == SAMPLE):
                    self.generated.add(index)
                elif not isinstance(prepared, _Failure):
                    yield index, prepared
                elif self._skip_bad:
                    self.skipped[index] = prepared.cause
                else:
                    raise UserError(
                        f"cannot read {self.source.names[index]} in {self.source.path}: "
                        f"{prepared.cause}. Remove it, or leave such files out with --skip-bad"
                    )

    def log_left_out(self) -> None:
        """Tell the user of the files that were left out."""
        names, path, others = self.source.names, self.source.path, self.source.others
        lines = [f"Skipped {names[i]} in {path}: {why}" for i, why in sorted(self.skipped.items())]
        if others:
            lines.append(
                f"Passed over {len(others):,} other file(s) in {path}, such as {others[0]}"
            )
        if self.generated:
            lines.append(
                f"Left out {len(self.generated):,} picture(s) in {path} that QIREN made, "
                f"such as {names[min(self.generated)]}"
            )
        for line in self.notes + lines:
            log.warning(line)

    def _tasks(
        self, indices: Iterable[int], side: int
    ) -> Iterator[list[tuple[int, Stored | _Failure]]]:
        length = min(_PICTURES_PER_TASK, _PIXELS_PER_TASK // side**2)
        task: list[tuple[int, Stored | _Failure]] = []
        size = 0
        for index in indices:
            task.append((index, _attempt(partial(self.source.fetch, index))))
            size += self.source.sizes[index]
            if len(task) >= length or size >= _STORED_BYTES_PER_TASK:
                yield task
                task, size = [], 0
        if task:
            yield task


def _decode_task(
    task: list[tuple[int, Stored | _Failure]],
    prepare: Callable[[Image.Image], Prepared],
    side: int | None,
    bits: int,
) -> list[tuple[int, str | None, Prepared | _Failure]]:
    outcome: list[tuple[int, str | None, Prepared | _Failure]] = []
    read_ahead(stored for _, stored in task if isinstance(stored, Path))
    for index, stored in task:
        decoded = _try_decoding(stored, side, bits)
        if isinstance(decoded, _Failure):
            outcome.append((index, None, decoded))
        else:
            outcome.append((index, decoded.maker, prepare(decoded.image)))
    return outcome


def _try_decoding(stored: Stored | _Failure, side: int | None, bits: int) -> Decoded | _Failure:
    if isinstance(stored, _Failure):
        return stored
    # Pillow warns of large pictures and odd metadata, and reads both correctly.
    with warnings.catch_warnings(action="ignore"):
        return _attempt(partial(_decode, stored, side, bits))


def _decode(stored: Stored, side: int | None, bits: int) -> Decoded:
    if isinstance(stored, np.ndarray):
        image = to_rgb(Image.fromarray(stored[..., 0] if stored.shape[-1] == 1 else stored))
        return Decoded(image, min(image.size))
    with stored.open("rb") if isinstance(stored, Path) else io.BytesIO(stored) as file:
        return decode(file, side, bits)


def _attempt(action: Callable[[], Prepared]) -> Prepared | _Failure:
    try:
        return action()
    except (MemoryError, MissingExtraError):  # The file must not be skipped for these.
        raise
    except Exception as error:  # Decoders and unzippers raise many kinds on damaged bytes.
        return _Failure(str(plain_cause(error)).rstrip("."))
