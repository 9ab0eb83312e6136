"""A stored set of pictures: what all kinds share, the folder, and parts and sums of sets."""

import bisect
import hashlib
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.data.classes import Labels, is_listing, listed_labels
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import read_ahead
from qiren.dnnlib.media.pictures import Pixels

MAX_FILE_BYTES = 2**30
_FILES_READ_AHEAD = 128

_PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jif", ".apng", ".avif"),
    *(".mpo", ".heic", ".heif", ".hif"),
    ".jxl",  # Pillow lacks it: it stops the job rather than go missing.
)
_NOTES = (
    *(".txt", ".md", ".json", ".jsonl", ".csv", ".xml", ".cls"),
    *("license", "readme", "thumbs.db", "desktop.ini"),
)
_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir"}

# A picture in the form that is cheapest to hand to another process.
Stored = Path | bytes | Pixels


class NoPicturesError(UserError):
    """The error for a source without pictures. `others` are the files that are there instead."""

    def __init__(self, message: str, others: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.others = others


class PictureSource(ABC):
    """Pictures in a fixed order. `sizes` are in bytes; `others` are files that are no pictures.

    A `sequential` source is quick to read only from its start to its end. One that is `in_memory`
    has no files, and its `path` is only a name for messages.
    """

    path: Path
    names: list[str]
    sizes: list[int]
    others: Sequence[str] = ()
    sequential = False
    in_memory = False

    def __len__(self) -> int:
        return len(self.names)

    def fetch(self, index: int) -> Stored:
        if self.sizes[index] > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES / 2**30:g} GiB")
        return self._fetch(index)

    @abstractmethod
    def _fetch(self, index: int) -> Stored: ...

    def fingerprint(self) -> str:
        """A hash of the contents in order, and not of the names: a zip has that of its folder."""
        # Not from the CRC-32 that a zip lists, which collides too easily among small PNG files.
        digest = hashlib.sha256()
        with progress_bar("Checking", len(self), " files") as bar:
            for part in slices(len(self), _FILES_READ_AHEAD):
                self.read_ahead(range(len(self))[part])
                for index in range(len(self))[part]:
                    digest.update(self._digest(index))
                    bar.update()
        return digest.hexdigest()

    def labels(self) -> Labels | None:
        """The classes that the source states apart from its pictures' names, if it does."""
        return None

    def read_ahead(self, indices: Iterable[int]) -> None:  # noqa: B027
        """Ask the disk for these pictures in advance. Only many small files need it."""

    def files(self) -> Iterable[str | Path]:
        """The files on disk that hold the pictures."""
        return [self.path]

    def close(self) -> None:  # noqa: B027
        """Let go of its file, until the next `fetch`."""

    def _digest(self, index: int) -> bytes:
        try:
            stored = self.fetch(index)
            content = stored.read_bytes() if isinstance(stored, Path) else stored
        except MemoryError:
            raise
        except Exception:  # Decoding will name the file.
            return bytes(32)
        if not isinstance(content, bytes):
            content = repr(content.shape).encode() + content.tobytes()
        return hashlib.sha256(content).digest()


Data = Path | PictureSource  # Pictures on disk, or those that a Python program has given.


class Folder(PictureSource):
    def __init__(self, path: Path, names: list[str]) -> None:
        self.path, self._whole_path = path, path.absolute()
        self.names, self.others = sort_out(names, path)
        self.sizes = [size_or_zero(file) for file in self.files()]
        self._listings = list(filter(is_listing, names))

    def labels(self) -> Labels | None:
        sizes = {
            name: size for name in self._listings if (size := size_or_zero(f"{self.path}/{name}"))
        }
        return listed_labels(self.names, sizes, lambda name: (self.path / name).read_bytes())

    def _fetch(self, index: int) -> Stored:
        file = self._whole_path / self.names[index]
        if not self.sizes[index]:  # A pipe or a device would block whoever opened it.
            file.stat()
            raise ValueError("it is empty")
        return file

    def read_ahead(self, indices: Iterable[int]) -> None:
        wanted = (self.names[i] for i in indices if 0 < self.sizes[i] <= MAX_FILE_BYTES)
        read_ahead(self._paths(wanted))

    def files(self) -> Iterable[str]:
        return self._paths(self.names)

    def _paths(self, names: Iterable[str]) -> Iterator[str]:
        return (f"{self.path}/{name}" for name in names)  # Cheaper than Path objects.


class Subset(PictureSource):
    def __init__(self, whole: PictureSource, indices: Sequence[int]) -> None:
        self._whole, self._indices = whole, indices
        self.path, self.others, self.sequential = whole.path, whole.others, whole.sequential
        self.names = [whole.names[index] for index in indices]
        self.sizes = [whole.sizes[index] for index in indices]

    def _fetch(self, index: int) -> Stored:
        return self._whole.fetch(self._indices[index])

    def labels(self) -> Labels | None:
        labels = self._whole.labels()
        return None if labels is None else labels[self._indices]

    def read_ahead(self, indices: Iterable[int]) -> None:
        self._whole.read_ahead(self._indices[index] for index in indices)

    def files(self) -> Iterable[str | Path]:
        return self._whole.files()


class Shards(PictureSource):
    """A folder's archives, one after another. Each counts as a folder in its pictures' names."""

    sequential = True  # Thousands of them cannot all stay open.

    def __init__(self, path: Path, shards: Sequence[PictureSource], others: list[str]) -> None:
        self.path, self._shards, self._current = path, shards, 0
        self._starts = [0, *itertools.accumulate(map(len, shards))]
        self.names, self.sizes = [], []
        for shard in shards:
            prefix = shard.path.relative_to(path).as_posix()
            self.names += (f"{prefix}/{name}" for name in shard.names)
            self.sizes += shard.sizes
            others += (f"{prefix}/{name}" for name in shard.others)
        self.others = others

    def _fetch(self, index: int) -> Stored:
        place = bisect.bisect(self._starts, index) - 1
        if place != self._current:
            self.close()
            self._current = place
        return self._shards[place].fetch(index - self._starts[place])

    def labels(self) -> Labels | None:
        parts = [shard.labels() for shard in self._shards]
        if all(part is None for part in parts):
            return None
        pairs = zip(parts, self._shards, strict=True)
        return Labels.joined([part or Labels.of([None] * len(shard)) for part, shard in pairs])

    def files(self) -> Iterable[Path]:
        return [shard.path for shard in self._shards]

    def close(self) -> None:
        self._shards[self._current].close()


def list_folder(source: Path) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    names: list[str] = []
    visited: set[Path] = set()
    for folder, subfolders, files in os.walk(source, onerror=fail, followlinks=True):
        target = Path(folder).resolve()
        if target in visited:  # Links may form a loop.
            subfolders.clear()
            continue
        visited.add(target)
        subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(source).parts)
        names += (prefix + name for name in files)
    return names


def size_or_zero(file: str) -> int:
    try:
        return os.stat(file).st_size  # noqa: PTH116
    except OSError:  # Such as a link to nothing. Reading it will say so.
        return 0


def is_picture(name: str) -> bool:
    return name.lower().endswith(_PICTURE_SUFFIXES)


def sort_out(names: Iterable[str], path: Path) -> tuple[list[str], list[str]]:
    """The pictures, and the other files that someone might have taken for pictures."""
    shown = visible(names)
    if not shown:
        raise NoPicturesError(f"{path} holds no pictures: it is empty")
    if not (pictures := list(filter(is_picture, shown))):
        raise NoPicturesError(
            f"{path} holds no pictures (PNG, JPEG, WebP, BMP, TIFF and the like), "
            f"only files such as {(unknown(shown) or shown)[0]}",
            shown,
        )
    return pictures, unknown(shown)


def unknown(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.lower().endswith(_PICTURE_SUFFIXES + _NOTES)]


def visible(names: Iterable[str]) -> list[str]:
    files = (name for name in names if not name.endswith("/"))
    return sorted(name for name in files if not any(map(_is_hidden, name.split("/"))))


def _is_hidden(part: str) -> bool:
    return part in _SYSTEM_FOLDERS or (part.startswith(".") and part not in (".", ".."))
