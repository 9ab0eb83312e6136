"""Decoding a source's pictures on all cores. Every command that takes pictures reads them here."""

import io
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import read_ahead
from qiren.dnnlib.picture_sources import PictureSource, Stored
from qiren.dnnlib.pictures import Pixels, plain_cause, read_picture, to_rgb, to_square
from qiren.dnnlib.workers import map_on_all_cores

Prepared = TypeVar("Prepared")

# A worker's task ends at whichever of these it reaches first.
_PICTURES_PER_TASK = 256
_STORED_BYTES_PER_TASK = 2**22
_PIXELS_PER_TASK = 2**20


@dataclass(frozen=True)
class _Failure:
    cause: str


class PictureReader:
    """A picture that cannot be read stops the job or, with `skip_bad`, is noted in `skipped`."""

    def __init__(self, source: PictureSource, skip_bad: bool = False) -> None:
        self.source, self._skip_bad = source, skip_bad
        self.skipped: dict[int, str] = {}

    def first_side(self) -> tuple[str, int]:
        """The name and the shorter side of the first picture that can be read."""
        for index in range(len(self.source)):
            for _, side in self.read([index], _shorter_side, 1):
                return self.source.names[index], side
        raise self._nothing_readable()

    def squares(self, indices: Iterable[int], resolution: int) -> Iterator[Pixels]:
        job = partial(to_square, resolution=resolution)
        return (square for _, square in self.read(indices, job, resolution))

    def read_all(
        self, prepare: Callable[[Image.Image], Prepared], side: int
    ) -> Generator[tuple[int, Prepared], None, None]:
        """As `read`, for the whole source and with a progress bar."""
        count = len(self.source)
        with (
            progress_bar("Reading", count, " pictures") as bar,
            closing(self.read(range(count), prepare, side)) as pictures,
        ):
            for picture in pictures:
                yield picture
                bar.update()
        if len(self.skipped) == count:
            raise self._nothing_readable()

    def read(
        self, indices: Iterable[int], prepare: Callable[[Image.Image], Prepared], side: int
    ) -> Generator[tuple[int, Prepared], None, None]:
        """Each index with what `prepare` makes of its RGB picture, which is about `side` px."""
        job = partial(_decode_task, prepare=prepare)
        with closing(map_on_all_cores(job, self._tasks(indices, side))) as outcomes:
            for outcome in outcomes:
                for index, prepared in outcome:
                    if not isinstance(prepared, _Failure):
                        yield index, prepared
                    elif self._skip_bad:
                        self.skipped[index] = prepared.cause
                    else:
                        raise UserError(
                            f"cannot read {self.source.names[index]} in {self.source.path}: "
                            f"{prepared.cause}. Remove it, or leave such files out with --skip-bad"
                        )

    def skipped_lines(self) -> list[str]:
        """What the user should know of the files that were left out."""
        names, path, others = self.source.names, self.source.path, self.source.others
        lines = [f"Skipped {names[i]} in {path}: {why}" for i, why in sorted(self.skipped.items())]
        if others:
            lines.append(
                f"Passed over {len(others):,} other file(s) in {path}, such as {others[0]}"
            )
        return lines

    def _nothing_readable(self) -> UserError:
        return UserError(
            f"no picture in {self.source.path} can be read; "
            f"{self.source.names[0]}: {self.skipped[0]}"
        )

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
    task: list[tuple[int, Stored | _Failure]], prepare: Callable[[Image.Image], Prepared]
) -> list[tuple[int, Prepared | _Failure]]:
    outcome: list[tuple[int, Prepared | _Failure]] = []
    read_ahead(stored for _, stored in task if isinstance(stored, Path))
    # Pillow warns of large pictures and odd metadata, and reads both correctly.
    with warnings.catch_warnings(action="ignore"):
        for index, stored in task:
            image = stored if isinstance(stored, _Failure) else _attempt(partial(_decode, stored))
            outcome.append((index, image if isinstance(image, _Failure) else prepare(image)))
    return outcome


def _decode(stored: Stored) -> Image.Image:
    if isinstance(stored, np.ndarray):
        return to_rgb(Image.fromarray(stored[..., 0] if stored.shape[-1] == 1 else stored))
    with stored.open("rb") if isinstance(stored, Path) else io.BytesIO(stored) as file:
        return read_picture(file)


def _attempt(action: Callable[[], Prepared]) -> Prepared | _Failure:
    try:
        return action()
    except MemoryError:  # No fault of the file's, which must not be skipped for it.
        raise
    except Exception as error:  # Decoders and unzippers raise many kinds on damaged bytes.
        return _Failure(str(plain_cause(error)).rstrip("."))


def _shorter_side(image: Image.Image) -> int:
    return min(image.size)
