"""Where a set of pictures is stored: a folder, a zip or a NumPy array."""

import hashlib
import io
import os
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import read_ahead
from qiren.dnnlib.pictures import MAX_PIXELS, Pixels

MAX_FILE_BYTES = 2**30
_FILES_READ_AHEAD = 128

_PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
    *(".heic", ".heif", ".jxl"),  # Pillow lacks these: they stop the job rather than go missing.
)

# A picture in the form that is cheapest to hand to another process.
Stored = Path | io.BytesIO | Pixels


class PictureSource(ABC):
    """Pictures in order of name. `sizes` are in bytes, as stored."""

    path: Path
    names: list[str]
    sizes: list[int]

    def __len__(self) -> int:
        return len(self.names)

    def fetch(self, index: int) -> Stored:
        if self.sizes[index] > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES / 2**30:g} GiB")
        return self._fetch(index)

    @abstractmethod
    def _fetch(self, index: int) -> Stored: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the contents, in order, and not of the names. It may read everything."""

    @abstractmethod
    def files(self) -> Iterable[str | Path]:
        """The files on disk that hold the pictures."""


@contextmanager
def open_pictures(path: Path) -> Iterator[PictureSource]:
    if path.is_dir():
        yield _Folder(path)
    elif not path.exists():
        raise UserError(f"there is no folder, zip or .npy file at {path}")
    elif path.suffix.lower() == ".npy":
        yield _Array(path)
    else:
        try:
            archive = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
            raise UserError(f"{path} {_what_instead(path, 'a zip')}") from error
        with archive:
            yield _Zip(path, archive)


class _Folder(PictureSource):
    def __init__(self, path: Path) -> None:
        self.path, self.names = path, _pictures_among(_list_folder(path), path)
        self.sizes = [_size_or_zero(file) for file in self.files()]

    def _fetch(self, index: int) -> Stored:
        file = self.path.absolute() / self.names[index]
        if not self.sizes[index]:  # A pipe or a device would block whoever opened it.
            file.stat()
            raise ValueError("it is empty")
        return file

    def fingerprint(self) -> str:
        def checksums() -> Iterator[tuple[int, int]]:
            with progress_bar("Checking", len(self), " files") as bar:
                for part in slices(len(self), _FILES_READ_AHEAD):
                    files = list(zip(self._paths(self.names[part]), self.sizes[part], strict=True))
                    read_ahead(file for file, size in files if 0 < size <= MAX_FILE_BYTES)
                    yield from ((size, _crc_or_zero(file, size)) for file, size in files)
                    bar.update(len(files))

        return _hash_checksums(checksums())

    def files(self) -> Iterable[str]:
        return self._paths(self.names)

    def _paths(self, names: list[str]) -> Iterator[str]:
        return (f"{self.path}/{name}" for name in names)  # Path objects take five times as long.


class _Zip(PictureSource):
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        # Some Windows tools store backslashes.
        members = {info.filename.replace("\\", "/"): info for info in archive.infolist()}
        self.path, self.names = path, _pictures_among(members, path)
        self._archive, self._members = archive, [members[name] for name in self.names]
        self.sizes = [member.file_size for member in self._members]

    def _fetch(self, index: int) -> Stored:
        member = self._members[index]
        if member.flag_bits & 1:
            raise ValueError("the zip needs a password; unpack it first")
        if not member.file_size:
            raise ValueError("it is empty")
        with self._archive.open(member) as file:
            return io.BytesIO(file.read(member.file_size))  # No more than it says it has.

    def fingerprint(self) -> str:
        return _hash_checksums((member.file_size, member.CRC) for member in self._members)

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
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def files(self) -> Iterable[Path]:
        return [self.path]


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


def _hash_checksums(checksums: Iterable[tuple[int, int]]) -> str:
    """From each file's size and CRC-32, which a zip lists: it shares the hash of its folder."""
    digest = hashlib.sha256()
    for size, crc in checksums:
        digest.update(b"%d:%d," % (size, crc))
    return digest.hexdigest()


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


def _crc_or_zero(file: str, size: int) -> int:
    """A file that cannot be read is named later, when it is to be decoded."""
    if 0 < size <= MAX_FILE_BYTES:
        with suppress(OSError), open(file, "rb", buffering=0) as content:  # noqa: PTH123
            return zlib.crc32(content.read())
    return 0


def _pictures_among(names: Iterable[str], path: Path) -> list[str]:
    visible = sorted(name for name in names if not any(map(_is_hidden, name.split("/"))))
    pictures = [name for name in visible if name.lower().endswith(_PICTURE_SUFFIXES)]
    if pictures:
        return pictures
    others = [name for name in visible if not name.endswith("/")]
    if not others:
        raise UserError(f"{path} holds no pictures: it is empty")
    raise UserError(
        f"{path} holds no pictures (PNG, JPEG, WebP, BMP, TIFF and the like), "
        f"only files such as {others[0]}"
    )


def _is_hidden(part: str) -> bool:
    return part == "__MACOSX" or (part.startswith(".") and part not in (".", ".."))
