"""MNIST's IDX files and CIFAR-10's batches, which pack many pictures and their labels."""

import gzip
import io
import itertools
import math
import pickletools
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import MAX_PIXELS, Pixels

MAX_BYTES = 2**30  # Of one file, unpacked.
_MAX_TAR_MEMBERS = 64  # Or a large tar of pictures would be read to its end for nothing.

_IDX_PICTURES = re.compile(r"[^.]*images[-._]idx3[-._]ubyte(\.gz)?")
_IDX_LABELS = re.compile(r"[^.]*labels[-._]idx1[-._]ubyte(\.gz)?")
_CIFAR_BATCH = re.compile(r"(data_batch_\d|test_batch)(\.bin)?")
_CIFAR_META = re.compile(r"batches\.meta(\.txt)?")
_CIFAR_SHAPE = (3, 32, 32)
_CIFAR_KEYS = ("data", "labels", "batch_label", "filenames", "label_names", "num_vis")
_DAMAGE = (ValueError, IndexError, EOFError, gzip.BadGzipFile, zlib.error)

Read = Callable[[str], bytes]


@dataclass(frozen=True)
class Part:
    """One file's pictures, (count, height, width, channels), and their classes if it has any."""

    file: str
    is_test: bool
    pictures: Pixels
    classes: list[str] | None

    def names(self) -> list[str]:
        split = "test" if self.is_test else "train"
        folders = [f"{split}/{x}" for x in self.classes or ()] or [split] * len(self.pictures)
        return [f"{folder}/{index}" for index, folder in enumerate(folders)]


def holds_pictures(name: str) -> bool:
    base = _base(name)
    return bool(_IDX_PICTURES.fullmatch(base) or _CIFAR_BATCH.fullmatch(base))


def from_files(folder: Path, names: Iterable[str]) -> tuple[list[Part], list[Path]]:
    """The parts, and the files that they came from."""

    def read(name: str) -> bytes:
        _check_size((folder / name).stat().st_size)
        return (folder / name).read_bytes()

    names = list(filter(_belongs, names))
    return _read_parts(folder, names, read), [folder / name for name in names]


def from_zip(path: Path, archive: zipfile.ZipFile, names: Iterable[str]) -> list[Part]:
    def read(name: str) -> bytes:
        _check_size(archive.getinfo(name).file_size)
        try:
            return archive.read(name)
        except (zipfile.BadZipFile, RuntimeError) as error:  # Also a password, or an odd method.
            raise ValueError(error) from error

    return _read_parts(path, names, read)


def from_tar(path: Path) -> list[Part] | None:
    """The parts of MNIST or CIFAR-10 in a tar, or None for a tar of anything else."""
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in itertools.islice(archive, _MAX_TAR_MEMBERS):
                if member.isfile() and _belongs(member.name):
                    _check_size(member.size)
                    contents[member.name] = archive.extractfile(member).read()  # type: ignore[union-attr]
            while contents and archive.fileobj.read(2**20):  # gzip's checksum is at the very end.
                pass
    except (tarfile.TarError, *_DAMAGE) as error:
        raise UserError(f"{path} is cut short, damaged or not a tar") from error
    if not any(map(holds_pictures, contents)):
        return None
    return _read_parts(path, contents, contents.__getitem__)


def _belongs(name: str) -> bool:
    return holds_pictures(name) or any(x.fullmatch(_base(name)) for x in (_IDX_LABELS, _CIFAR_META))


def _read_parts(source: Path, names: Iterable[str], read: Read) -> list[Part]:
    try:
        return _distinct_parts(sorted(filter(_belongs, names)), read)
    except UserError as error:
        raise UserError(f"cannot read {source}: {error}") from error


def _distinct_parts(names: list[str], read: Read) -> list[Part]:
    """The parts that these files hold, with the training pictures first.

    A file that is there twice, such as zipped and not, counts once.
    """
    parts: dict[str, Part] = {}
    for name in filter(holds_pictures, names):
        if batch := _CIFAR_BATCH.fullmatch(_base(name)):
            role, part = batch[1], _cifar_part(name, names, read)
        else:
            part = _idx_part(name, names, read)
            role = "test" if part.is_test else "data"
        first = parts.setdefault(role, part)
        if first.pictures.shape != part.pictures.shape or (first.pictures != part.pictures).any():
            raise UserError(f"{first.file} and {name} are of different data sets; name one of them")
    if len({part.pictures.shape[1:] for part in parts.values()}) > 1:
        raise UserError("it holds data sets of different shapes; name one of them")
    return [parts[role] for role in sorted(parts)]


def _idx_part(name: str, names: list[str], read: Read) -> Part:
    pictures, classes = _parsed(name, read, _idx_array), None
    if pictures.ndim != 3 or math.prod(pictures.shape[1:]) > MAX_PIXELS:
        raise UserError(f"{name} holds an array of shape {pictures.shape}, not pictures")
    prefix = _base(name).rpartition("images")[0]
    found = (x for x in _nearest_first(name, names, _IDX_LABELS) if _base(x).startswith(prefix))
    if label_file := next(found, None):
        labels = _parsed(label_file, read, _idx_array)
        if labels.shape != (len(pictures),):
            raise UserError(
                f"{label_file} has {labels.size:,} labels for {len(pictures):,} pictures"
            )
        classes = [str(label) for label in labels.tolist()]
    return Part(name, "t10k" in prefix or "test" in prefix, pictures[..., None], classes)


def _idx_array(content: bytes) -> Pixels:
    if content[:3] != b"\0\0\x08":
        raise ValueError("it is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if not 0 < len(values) == math.prod(shape):
        raise ValueError(f"it has {len(values):,} of its {math.prod(shape):,} values")
    return values.reshape(shape)


def _cifar_part(name: str, names: list[str], read: Read) -> Part:
    pictures, labels = _parsed(
        name, read, _binary_batch if name.endswith(".bin") else _python_batch
    )
    titles: list[str] = []
    for meta in _nearest_first(name, names, _CIFAR_META)[:1]:
        titles = _parsed(meta, read, _binary_titles if meta.endswith(".txt") else _python_titles)
    classes = [titles[label] if 0 <= label < len(titles) else str(label) for label in labels]
    planes = pictures.reshape(-1, *_CIFAR_SHAPE)
    return Part(name, _base(name).startswith("test"), planes.transpose(0, 2, 3, 1), classes)


def _binary_batch(content: bytes) -> tuple[Pixels, list[int]]:
    length = 1 + math.prod(_CIFAR_SHAPE)
    if not content or len(content) % length:
        raise ValueError("it is cut short, or not a batch of CIFAR-10")
    records = np.frombuffer(content, np.uint8).reshape(-1, length)
    return records[:, 1:], records[:, 0].tolist()


def _python_batch(content: bytes) -> tuple[Pixels, list[int]]:
    constants = _pickled_constants(content)
    labels = [x for x in constants["labels"] if isinstance(x, int)]
    data = max((x for x in constants["data"] if isinstance(x, bytes)), key=len, default=b"")
    if not labels or len(data) != len(labels) * math.prod(_CIFAR_SHAPE):
        raise ValueError("it is not a batch of CIFAR-10 as its authors publish them")
    return np.frombuffer(data, np.uint8), labels


def _binary_titles(content: bytes) -> list[str]:
    return content.decode("utf-8-sig").split()


def _python_titles(content: bytes) -> list[str]:
    constants = _pickled_constants(content)["label_names"]
    return [x.decode() for x in constants if isinstance(x, bytes)]


def _pickled_constants(content: bytes) -> Mapping[str, list[bytes | int]]:
    """The strings and numbers after each key. The pickle is read as data, and never run."""
    found: dict[str, list[bytes | int]] = {key: [] for key in _CIFAR_KEYS}
    current: list[bytes | int] = []
    for operation, value, _ in pickletools.genops(content):
        if operation.name in ("BINSTRING", "SHORT_BINSTRING") and isinstance(value, str):
            if value in found:
                current = found[value]
            else:
                current.append(value.encode("latin-1"))
        elif operation.name.startswith("BININT") and isinstance(value, int):
            current.append(value)
    return found


def _parsed(name: str, read: Read, parse: Callable[[bytes], Any]) -> Any:
    try:
        content = read(name)
        if name.endswith(".gz"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
            _check_size(len(content))
        return parse(content)
    except _DAMAGE as error:
        raise UserError(f"{name}: {error}") from error


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES / 2**30:g} GiB")


def _nearest_first(name: str, names: list[str], kind: re.Pattern[str]) -> list[str]:
    folder = PurePosixPath(name).parent
    found = [other for other in names if kind.fullmatch(_base(other))]
    return sorted(found, key=lambda other: PurePosixPath(other).parent != folder)


def _base(name: str) -> str:
    return name.rpartition("/")[2]
