"""Sets of pictures that are stored as numbers: NumPy's files, and those of MNIST and CIFAR-10."""

import bisect
import hashlib
import itertools
import math
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from qiren.dnnlib.cache import file_sha256
from qiren.dnnlib.data import packed_sets
from qiren.dnnlib.data.sources import NoPicturesError, PictureSource, Stored
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import MAX_PIXELS, Pixels

_SHAPES = (
    "a set of pictures is (count, height, width, channels), (count, channels, height, width) or, "
    "from 5 grey ones, (count, height, width)"
)


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[np.generic]


class Npy(PictureSource):
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            header = _read_header(file)
        if header.dtype.hasobject:
            raise UserError(
                f"{path} holds pickled objects, which are never loaded, and not an array of numbers"
            )
        _check(header, path)
        self.path, self._pictures = path, np.lib.format.open_memmap(path, mode="r")
        count = len(self._pictures)
        self.names = [f"picture {index}" for index in range(count)]
        self.sizes = [self._pictures[0].size] * count

    def _fetch(self, index: int) -> Stored:
        return channels_last(self._pictures[index])

    def fingerprint(self) -> str:
        return file_sha256(self.path)


class Npz(PictureSource):
    """The pictures in an .npz file's arrays, such as x_train and x_test.

    Of several arrays, each counts as a folder.
    """

    sequential = True

    def __init__(self, path: Path) -> None:
        self._headers = {}
        with zipfile.ZipFile(path) as archive:
            for name in (name for name in archive.namelist() if name.endswith(".npy")):
                with archive.open(name) as file:
                    if len((header := _read_header(file)).shape) > 2:  # The others are labels.
                        self._headers[name] = header
        if not self._headers:
            raise NoPicturesError(
                f"cannot use {path}: it holds neither pictures, nor mu and sigma as statistics do; "
                f"{_SHAPES}"
            )
        # Beside pictures, arrays of other types are landmarks, boxes and the like.
        of_bytes = {name: x for name, x in self._headers.items() if x.dtype == np.uint8}
        self._headers = of_bytes or self._headers
        self.path, self.names, self.sizes = path, [], []
        self._places: list[tuple[str, int]] = []
        for name, header in self._headers.items():
            _check(header, f"{name.removesuffix('.npy')} in {path}")
            if header.by_columns:
                raise UserError(f"{path} is in Fortran order; save numpy.ascontiguousarray of it")
            folder = f"{name.removesuffix('.npy')}/" * (len(self._headers) > 1)
            self.names += (f"{folder}picture {index}" for index in range(header.shape[0]))
            self.sizes += [math.prod(header.shape[1:])] * header.shape[0]
            self._places += ((name, index) for index in range(header.shape[0]))
        self._stack, self._open_name = ExitStack(), ""

    def _fetch(self, index: int) -> Stored:
        name, place = self._places[index]
        if name != self._open_name:
            self.close()
            archive = self._stack.enter_context(zipfile.ZipFile(self.path))
            self._file = self._stack.enter_context(archive.open(name))
            _read_header(self._file)
            self._open_name, self._start = name, self._file.tell()
        self._file.seek(self._start + place * self.sizes[index])
        values = np.frombuffer(self._file.read(self.sizes[index]), np.uint8)
        return channels_last(values.reshape(self._headers[name].shape[1:]))

    def fingerprint(self) -> str:
        return file_sha256(self.path)

    def close(self) -> None:
        self._stack.close()
        self._open_name = ""


class Packed(PictureSource):
    """The pictures in MNIST's or CIFAR-10's files.

    They are named as if they lay in folders: train/7/12 or test/cat/3.
    """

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


def _read_header(file: IO[bytes]) -> _Header:
    if np.lib.format.read_magic(file) == (1, 0):
        return _Header(*np.lib.format.read_array_header_1_0(file))
    return _Header(*np.lib.format.read_array_header_2_0(file))


def _check(header: _Header, holder: object) -> None:
    shape = header.shape
    if header.dtype != np.uint8:
        raise UserError(f"{holder} holds {header.dtype} values; save them as uint8, 0 to 255")
    # Three axes of which the first or last is short may well be one colour picture.
    grey = len(shape) == 3 and min(shape[0], shape[2]) > 4
    if not (math.prod(shape) and (grey or (len(shape) == 4 and min(shape[1], shape[3]) <= 4))):
        raise UserError(f"{holder} has the shape {shape}; {_SHAPES}")
    if math.prod(sorted(shape[1:])[-2:]) > MAX_PIXELS:
        raise UserError(f"the pictures of {holder} have more than {MAX_PIXELS:,} pixels")


def channels_last(picture: Pixels) -> Pixels:
    picture = np.atleast_3d(picture)
    return np.array(picture if picture.shape[2] <= 4 else picture.transpose(1, 2, 0), order="C")
