"""Where a set of pictures is stored: a folder, a zip, a NumPy array, or files like MNIST's."""

import bisect
import hashlib
import itertools
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from qiren.dnnlib import packed_sets
from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.cache import file_sha256
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import read_ahead
from qiren.dnnlib.pictures import MAX_PIXELS, Pixels

MAX_FILE_BYTES = 2**30
_FILES_READ_AHEAD = 128

_PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".jif", ".apng", ".avif"),
    *(".heic", ".heif", ".jxl"),  # Pillow lacks these: they stop the job rather than go missing.
)

_NOTES = (".txt", ".md", ".json", ".csv", ".xml", "license", "readme", "thumbs.db", "desktop.ini")
_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir"}

# A picture in the form that is cheapest to hand to another process.
Stored = Path | bytes | Pixels


class PictureSource(ABC):
    """Pictures in order of name. `sizes` are in bytes; `others` are files that are no pictures."""

    path: Path
    names: list[str]
    sizes: list[int]
    others: Sequence[str] = ()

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
                self._read_ahead(part)
                for index in range(len(self))[part]:
                    digest.update(self._digest(index))
                    bar.update()
        return digest.hexdigest()

    def _read_ahead(self, part: slice) -> None:  # noqa: B027
        """Only many small files need it."""

    def _digest(self, index: int) -> bytes:
        try:
            stored = self.fetch(index)
            content = stored.read_bytes() if isinstance(stored, Path) else stored
        except MemoryError:
            raise
        except Exception:  # Decoding will name the file.
            return bytes(32)
        assert isinstance(content, bytes)
        return hashlib.sha256(content).digest()

    @abstractmethod
    def files(self) -> Iterable[str | Path]:
        """The files on disk that hold the pictures."""


@contextmanager
def open_pictures(path: Path) -> Iterator[PictureSource]:
    if path.is_dir():
        names = _list_folder(path)
        if _only_packed(names):
            yield _Packed(path, *packed_sets.from_files(path, _visible(names)))
        else:
            yield _Folder(path, names)
    elif not path.exists():
        raise UserError(f"there is no folder, zip or .npy file at {path}")
    elif path.suffix.lower() == ".npy":
        yield _Array(path)
    elif packed_sets.holds_pictures(path.name):
        beside = (x.name for x in path.parent.iterdir() if not packed_sets.holds_pictures(x.name))
        yield _Packed(path, *packed_sets.from_files(path.parent, [path.name, *_visible(beside)]))
    elif path.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
        yield _Packed(path, packed_sets.from_tar(path), [path])
    else:
        try:
            archive = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
            raise UserError(f"{path} {_what_instead(path, 'a zip')}") from error
        with archive:
            if _only_packed(archive.namelist()):
                parts = packed_sets.from_zip(path, archive, _visible(archive.namelist()))
                yield _Packed(path, parts, [path])
            else:
                yield _Zip(path, archive)


class _Folder(PictureSource):
    def __init__(self, path: Path, names: list[str]) -> None:
        self.path, self._whole_path = path, path.absolute()
        self.names, self.others = _sort_out(names, path)
        self.sizes = [_size_or_zero(file) for file in self.files()]

    def _fetch(self, index: int) -> Stored:
        file = self._whole_path / self.names[index]
        if not self.sizes[index]:  # A pipe or a device would block whoever opened it.
            file.stat()
            raise ValueError("it is empty")
        return file

    def _read_ahead(self, part: slice) -> None:
        files = zip(self._paths(self.names[part]), self.sizes[part], strict=True)
        read_ahead(file for file, size in files if 0 < size <= MAX_FILE_BYTES)

    def files(self) -> Iterable[str]:
        return self._paths(self.names)

    def _paths(self, names: list[str]) -> Iterator[str]:
        return (f"{self.path}/{name}" for name in names)  # Cheaper than Path objects.


class _Zip(PictureSource):
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        listed = archive.infolist()
        if any(member.volume for member in listed):
            raise UserError(f"{path} is one part of a split zip; join or unpack it first")
        if any(member.flag_bits & 1 for member in listed):
            raise UserError(f"{path} needs a password; unpack it first")
        for member in listed:
            member.filename = member.filename.replace("\\", "/")  # As some Windows tools store it.
        self.path, self._archive = path, archive
        self.names, self.others = _sort_out((member.filename for member in listed), path)
        wanted = set(self.names)  # A name may stand twice, for two pictures.
        self._members = sorted(
            (m for m in listed if m.filename in wanted), key=lambda m: m.filename
        )
        self.sizes = [member.file_size for member in self._members]

    def _fetch(self, index: int) -> Stored:
        member = self._members[index]
        if not member.file_size:
            raise ValueError("it is empty")
        with self._archive.open(member) as file:
            return file.read(member.file_size)  # No more than it says it has.

    def files(self) -> Iterable[Path]:
        return [self.path]


class _Array(PictureSource):
    def __init__(self, path: Path) -> None:
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, OverflowError) as error:
            raise UserError(f"{path} {_what_instead(path, 'an array of numbers')}") from error
        if array.dtype != np.uint8:
            raise UserError(f"{path} holds {array.dtype} values; save them as uint8, 0 to 255")
        self.path, self._pictures = path, _channels_last(array, path)
        count, height, width, channels = self._pictures.shape
        if height * width > MAX_PIXELS:
            raise UserError(f"the pictures in {path} have more than {MAX_PIXELS:,} pixels")
        self.names = [f"picture {index}" for index in range(count)]
        self.sizes = [height * width * channels] * count

    def _fetch(self, index: int) -> Stored:
        return np.array(self._pictures[index], order="C")

    def fingerprint(self) -> str:
        return file_sha256(self.path)

    def files(self) -> Iterable[Path]:
        return [self.path]


class _Packed(PictureSource):
    """Its pictures are named as if they lay in folders: train/7/12 or test/cat/3."""

    def __init__(self, path: Path, parts: list[packed_sets.Part], files: list[Path]) -> None:
        self.path, self._parts, self._files = path, parts, files
        self._starts = [0, *itertools.accumulate(len(part.pictures) for part in parts)]
        self.names = [name for part in parts for name in part.names()]
        self.sizes = [parts[0].pictures[0].size] * len(self.names)

    def _fetch(self, index: int) -> Stored:
        place = bisect.bisect(self._starts, index) - 1
        return np.array(self._parts[place].pictures[index - self._starts[place]], order="C")

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self._parts[0].pictures.shape[1:]).encode())
        for part in self._parts:
            digest.update(part.pictures.tobytes())
        return digest.hexdigest()

    def files(self) -> Iterable[Path]:
        return self._files


def _only_packed(names: list[str]) -> bool:
    if not any(map(packed_sets.holds_pictures, names)):
        return False
    visible = _visible(names)
    has_pictures = any(name.lower().endswith(_PICTURE_SUFFIXES) for name in visible)
    return not has_pictures and any(map(packed_sets.holds_pictures, visible))


def _channels_last(array: Pixels, path: Path) -> Pixels:
    if array.size and array.ndim == 3 and array.shape[-1] > 4 and array.shape[0] > 4:
        return array[..., None]
    if array.size and array.ndim == 4 and min(array.shape[1], array.shape[3]) <= 4:
        return array if array.shape[3] <= 4 else array.transpose(0, 2, 3, 1)
    # Three axes of which the first or last is short may well be one colour picture.
    raise UserError(
        f"{path} has the shape {array.shape}; a set of pictures is (count, height, width, "
        "channels), (count, channels, height, width) or, from 5 grey ones, (count, height, width)"
    )


def _what_instead(path: Path, expected: str) -> str:
    with path.open("rb") as file:
        start = file.read(1024)
    if not start:
        return f"is an empty file, not {expected}"
    if b"<html" in start.lower() or b"<!doctype html" in start.lower():
        return f"is a web page, not {expected}: its download failed, or needed a login"
    if path.suffix.lower() in (".zip", ".npy"):
        return f"is cut short, damaged or not {expected}"
    return "is neither a folder, a zip nor an .npy file; put its pictures in a folder"


def _list_folder(source: Path) -> list[str]:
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


def _size_or_zero(file: str) -> int:
    try:
        return os.stat(file).st_size  # noqa: PTH116
    except OSError:  # Such as a link to nothing. Reading it will say so.
        return 0


def _sort_out(names: Iterable[str], path: Path) -> tuple[list[str], list[str]]:
    """The pictures, and the other files that someone might have taken for pictures."""
    visible = _visible(names)
    if not visible:
        raise UserError(f"{path} holds no pictures: it is empty")
    pictures = [name for name in visible if name.lower().endswith(_PICTURE_SUFFIXES)]
    others = [name for name in visible if not name.lower().endswith(_PICTURE_SUFFIXES + _NOTES)]
    if not pictures:
        raise UserError(
            f"{path} holds no pictures (PNG, JPEG, WebP, BMP, TIFF and the like), "
            f"only files such as {(others or visible)[0]}; unpack an archive, or name it itself"
        )
    return pictures, others


def _visible(names: Iterable[str]) -> list[str]:
    files = (name for name in names if not name.endswith("/"))
    return sorted(name for name in files if not any(map(_is_hidden, name.split("/"))))


def _is_hidden(part: str) -> bool:
    return part in _SYSTEM_FOLDERS or (part.startswith(".") and part not in (".", ".."))
