"""Choosing a source's pictures, and a look at some of them for what would falsify a result."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from qiren.dnnlib.data.formats import is_shard, open_pictures, outweigh
from qiren.dnnlib.data.labels import below_common_folders, lies_in_split, splits_of
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.data.reading import ALL, TRAIN, Reading
from qiren.dnnlib.data.sources import Data, Folder, PictureSource, Subset
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.decoding import Decoded, check_bits
from qiren.dnnlib.media.pictures import Pixels, to_square

_TOP = "."  # As a sub-folder: the pictures that lie in none.
_MOST_FOLDERS = 16  # More are classes, or numbered parts.
_LOOKS_AT_A_FOLDER = 4
_MASK_COLOURS, _PHOTO_COLOURS = 32, 200
_THUMBNAIL = 16
_TWIN_ERROR = 0.1  # Of a thumbnail's own deviation.
_LEAST_SHARE_OF_SIDE = 0.75  # MNIST's 28 px pass for 32.


@contextmanager
def open_reader(
    data: Data, reading: Reading, resolution: int | None = None, *, samples: bool = False
) -> Iterator[PictureReader]:
    """A reader of the pictures that `reading` chooses, once they are seen to suit `resolution`."""
    with open_pictures(data) as whole:
        path = whole.path
        source = _in_folder(whole, reading.subset or ALL)
        chosen = _in_split(source, reading.split or TRAIN)
        reader = PictureReader(chosen, reading.skip_bad, reading.bits, samples=samples)
        if len(chosen) < len(source):
            reader.notes.append(
                f"Using the {reading.split or TRAIN} split of {path}: {len(chosen):,} of "
                f"{len(source):,} pictures. --split chooses another, or all."
            )
        if reading.subset is None:
            _check_nothing_larger(whole)
            _check_alike(reader)
        if reading.bits is None:
            check_bits(path, max((look.bits_used or 0 for look in reader.looks), default=0))
        if resolution:
            check_enlarging(reader, reading, resolution)
        yield reader


def check_enlarging(reader: PictureReader, reading: Reading, resolution: int) -> None:
    if not reading.enlarge and (side := reader.typical_side()) < _LEAST_SHARE_OF_SIDE * resolution:
        raise UserError(
            f"most pictures in {reader.source.path} have about {side} px, and at {resolution} px "
            "they would be blurred; give larger ones, a lower --resolution, or --enlarge to go on"
        )


def _in_folder(source: PictureSource, folder: str) -> PictureSource:
    if folder == ALL:
        return source
    if folder == _TOP:
        indices = _folders(_paths(source), 0)[_TOP]
    else:
        wanted = "/" + folder.replace("\\", "/").removeprefix("./").strip("/") + "/"
        indices = [index for index, name in enumerate(source.names) if wanted in f"/{name}"]
    if not indices:
        known = ", ".join(itertools.islice(_folders(_paths(source), 0), _MOST_FOLDERS))
        raise UserError(
            f"{source.path} has no pictures in a sub-folder {folder}; "
            f"--subset takes {ALL}, or a folder such as {known}"
        )
    return _part(source, indices)


def _in_split(source: PictureSource, split: str) -> PictureSource:
    splits = [] if split == ALL else splits_of(source.names)
    if split in splits:
        return _part(source, [index for index, own in enumerate(splits) if own == split])
    if split not in (ALL, TRAIN) and not lies_in_split(source.names, split):
        raise UserError(f"{source.path} has no {split} split; give --split {ALL}")
    return source


def _part(source: PictureSource, indices: Sequence[int]) -> PictureSource:
    return source if len(indices) == len(source) else Subset(source, indices)


def _paths(source: PictureSource) -> list[list[str]]:
    return below_common_folders([name.split("/") for name in source.names])


def _folders(paths: Sequence[list[str]], depth: int) -> dict[str, list[int]]:
    """The pictures by their folder at this depth, whatever lies above it."""
    found = defaultdict(list)
    for index, path in enumerate(paths):
        if len(path) > depth + 1 or not depth:
            found[path[depth] if len(path) > 1 else _TOP].append(index)
    return found


class _Traits(NamedTuple):
    """The traits of a folder's first few pictures."""

    sides: set[int]
    square: bool
    masks: bool
    photos: bool
    thumbnails: list[Pixels]

    @classmethod
    def of(cls, looks: Sequence[Decoded]) -> "_Traits":
        images = [look.image for look in looks]
        return cls(
            sides={look.side for look in looks},
            square=all(image.width == image.height for image in images),
            masks=all(image.getcolors(_MASK_COLOURS) for image in images),
            photos=not any(image.getcolors(_PHOTO_COLOURS) for image in images),
            thumbnails=[to_square(image, _THUMBNAIL) for image in images],
        )

    def clash(self, other: "_Traits") -> str | None:
        """The reason why two folders do not belong in one set, if there is one.

        Sizes alone do not tell classes apart, as each may come from its own camera.
        """
        if self.masks and other.photos:
            return "masks beside photos"
        if all(any(_are_twins(a, b) for b in other.thumbnails) for a in self.thumbnails):
            return "the same pictures twice"
        prepared = self.square and other.square and len(self.sides) == len(other.sides) == 1
        if prepared and 2 * max(self.sides) <= max(other.sides):
            return "sets that were prepared at different sizes"
        return None

    def __str__(self) -> str:
        low, high = min(self.sides), max(self.sides)
        return f"{low} px" if low == high else f"about {low} to {high} px"


def _are_twins(first: Pixels, second: Pixels) -> bool:
    error = np.sqrt(np.square(first / 1.0 - second).mean())
    return bool(error < _TWIN_ERROR * first.std((0, 1)).mean())


def _check_nothing_larger(source: PictureSource) -> None:
    archives = list(filter(is_shard, source.others)) if isinstance(source, Folder) else []
    if archives and outweigh(source.path, archives, source.names):
        raise UserError(
            f"{source.path} holds {len(source):,} loose pictures beside far larger archives, such "
            f"as {archives[0]}. Name an archive or a folder of only those, or take the loose "
            f"pictures with --subset {ALL}"
        )


def _check_alike(reader: PictureReader) -> None:
    paths = _paths(reader.source)
    for depth in range(max(map(len, paths)) - 1):
        folders = _folders(paths, depth)
        if all(map(is_shard, folders)):
            stride = math.ceil(len(folders) / _MOST_FOLDERS) or 1
            folders = dict(list(folders.items())[::stride])
        if not 2 <= len(folders) <= _MOST_FOLDERS:
            continue
        traits = {}
        for name, indices in folders.items():
            looks = [x for x in reader.look_at(indices[:_LOOKS_AT_A_FOLDER]) if not x.maker]
            if len(looks) == _LOOKS_AT_A_FOLDER:  # A stray logo is no set.
                traits[name] = _Traits.of(looks)
        for first, second in itertools.permutations(traits.values(), 2):
            if clash := first.clash(second):
                listed = (f"{x} ({len(folders[x]):,} pictures of {traits[x]})" for x in traits)
                raise UserError(
                    f"{reader.source.path} holds {clash}: {', '.join(listed)}. "
                    f"Name one with --subset FOLDER, or take them all with --subset {ALL}"
                )
