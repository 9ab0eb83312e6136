"""A slow series of arrays, kept on disk as it is computed, so that a stopped job can go on."""

import shutil
import time
import zipfile
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qiren.dnnlib.files import atomic_write

SECONDS_BETWEEN_SAVES = 30.0
_MOST_UNSAVED_BYTES = 2**25

SavedBatch = NDArray[Any]


def resumable(
    folder: Path, compute: Callable[[int], Iterable[SavedBatch]]
) -> Generator[SavedBatch, None, None]:
    """The batches that `folder` holds, and then those that `compute` gives from that number on.

    The folder's name must stand for all that decides them. A short job that ends writes nothing.
    Close the generator when the job is cut short, and `discard` the folder once it has its result.
    """
    first = 0
    while batches := _read(folder, first):
        yield from batches
        first += len(batches)

    unsaved: list[SavedBatch] = []
    saved_at, ended = time.monotonic(), False
    try:
        for batch in compute(first):
            unsaved.append(batch)
            late = time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES
            if late or len(unsaved) * batch.nbytes >= _MOST_UNSAVED_BYTES:
                _write(folder, first, unsaved)
                first, unsaved, saved_at = first + len(unsaved), [], time.monotonic()
            yield batch
        ended = True
    finally:
        if unsaved and (first or not ended):
            _write(folder, first, unsaved)


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _read(folder: Path, first: int) -> list[SavedBatch]:
    try:
        with (folder / f"{first}.npz").open("rb") as file, np.load(file) as arrays:
            return list(arrays.values())
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):  # Absent, or its checksum fails.
        return []


def _write(folder: Path, first: int, batches: list[SavedBatch]) -> None:
    with suppress(OSError):  # A full disk must not cost the job that this is to protect.
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder / f"{first}.npz") as file:
            np.savez(file, *batches)
