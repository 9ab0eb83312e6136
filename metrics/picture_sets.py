"""Sets of pictures to compare. They come in batches, so that none has to fit in memory."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from qiren.dnnlib.batches import pictures_per_batch, slices
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import Pixels, to_square, with_channels
from qiren.metrics.protocol import MAX_RESOLUTION


@dataclass(frozen=True, kw_only=True)
class PictureSet:
    """A set of pictures that come in batches.

    `batches` gives (pictures, resolution, resolution, 3) uint8, from a given batch on.

    `sha256` is the hash of stored pictures' pixels, or of the generator that makes the pictures.
    `key` also covers which of them come, and in which order. If that is not their proper order,
    `places` has each one's place in it.
    """

    count: int
    resolution: int
    sha256: str
    key: str
    batches: Callable[[int], Iterator[Pixels]]
    places: Sequence[int] | None = None


def drawn(
    draw: Callable[[Sequence[int]], Iterator[Pixels]], count: int, side: int, sha256: str, key: str
) -> PictureSet:
    """The pictures that `draw` makes of the numbers below `count`."""

    def batches(first: int) -> Iterator[Pixels]:
        for part in _parts(range(count), side)[first:]:
            yield with_channels(np.stack(list(draw(part))), 3)

    return PictureSet(count=count, resolution=side, sha256=sha256, key=key, batches=batches)


def in_memory(pictures: Pixels) -> PictureSet:
    """The set of pictures in an array, which may be mapped from a file.

    The array is (count, resolution, resolution, 1 or 3).
    """

    def read(indices: Sequence[int]) -> Iterator[Pixels]:
        return (with_channels(pictures[index], 3) for index in indices)

    digests = dict(enumerate(map(_digest, read(range(len(pictures))))))
    return _stored(read, digests, pictures.shape[1])


def in_files(
    reader: PictureReader, resolution: int | None, count: int | None = None, seed: int = 0
) -> PictureSet:
    """The set of a reader's pictures or, with `count`, a random choice of them.

    They are prepared as for training, or kept at their own size if `resolution` is None. It reads
    everything once now, which also finds a damaged file before the slow work starts.
    """
    source = reader.source
    side = resolution or reader.typical_side()
    if side > MAX_RESOLUTION:
        raise UserError(
            f"the pictures in {source.path} are larger than {MAX_RESOLUTION} px; "
            "give the size to compare at with --resolution"
        )
    digests = {}
    with closing(reader.read_all(partial(to_square, resolution=resolution), resolution)) as squares:
        for index, square in squares:
            if len(square) != side:
                raise UserError(
                    f"in {source.path}, most have {side} px and {source.names[index]} has "
                    f"{len(square)}; remove the odd ones, or give a size with --resolution"
                )
            digests[index] = _digest(square)
    again = PictureReader(source, bits=reader.bits, samples=True)  # From now on, none may fail.
    read = partial(again.squares, resolution=side)
    return _stored(read, digests, side, count, seed, source.sequential)


def _stored(
    read: Callable[[Sequence[int]], Iterator[Pixels]],
    digests: Mapping[int, bytes],
    side: int,
    count: int | None = None,
    seed: int = 0,
    sequential: bool = False,
) -> PictureSet:
    # In order of content, so that file names decide neither the hash nor any random subset.
    order = sorted(digests, key=digests.__getitem__)
    if count is not None:
        chosen = np.random.RandomState(seed).permutation(len(order))[:count]
        order = [order[position] for position in sorted(chosen)]
    places = np.argsort(order).tolist() if sequential else None
    walk = sorted(order) if sequential else order

    def batches(first: int) -> Iterator[Pixels]:
        parts = _parts(walk, side)[first:]
        pictures = read([index for part in parts for index in part])
        for part in parts:
            batch = list(itertools.islice(pictures, len(part)))
            if list(map(_digest, batch)) != [digests[index] for index in part]:
                raise UserError("a picture changed while it was being scored; try again")
            yield np.stack(batch)

    sha256, key = (hashlib.sha256(b"".join(map(digests.__getitem__, x))) for x in (order, walk))
    return PictureSet(
        count=len(order),
        resolution=side,
        sha256=sha256.hexdigest(),
        key=key.hexdigest(),
        batches=batches,
        places=places,
    )


def _parts(indices: Sequence[int], side: int) -> list[Sequence[int]]:
    return [indices[part] for part in slices(len(indices), pictures_per_batch(side, side))]


def _digest(picture: Pixels) -> bytes:
    return hashlib.sha256(picture.tobytes()).digest()
