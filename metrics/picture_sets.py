"""Sets of pictures to compare. They come in batches, so that none has to fit in memory."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from qiren.dnnlib.batches import pictures_per_batch, slices
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.picture_reader import PictureReader
from qiren.dnnlib.pictures import Pixels, to_square, with_channels
from qiren.networks import sampling
from qiren.networks.architectures import AnyGenerator
from qiren.networks.rendering import View

MAX_RESOLUTION = 1024


@dataclass(frozen=True, kw_only=True)
class PictureSet:
    """`batches` gives (pictures, resolution, resolution, 3) uint8, the same on every call.

    `sha256` is the hash of stored pictures' pixels, or of the generator that makes the pictures.
    """

    count: int
    resolution: int
    sha256: str
    batches: Callable[[], Iterator[Pixels]]


def generated(generator: AnyGenerator, count: int, seed: int) -> PictureSet:
    """Untruncated samples. Each seed has latents of its own; 0 has those of `--seeds 0-N`."""
    side = generator.config.resolution

    def batches() -> Iterator[Pixels]:
        for part in _parts(range(count), side):
            seeds = [(seed, index) if seed else index for index in part]
            pictures = sampling.sample(generator, seeds, View(side, side))
            yield with_channels(np.stack(list(pictures)), 3)

    digest = hashlib.sha256(json.dumps(asdict(generator.config)).encode())
    for _, tensor in sorted(generator.state_dict().items()):
        digest.update(tensor.cpu().numpy().tobytes())
    return PictureSet(count=count, resolution=side, sha256=digest.hexdigest(), batches=batches)


def in_memory(pictures: Pixels) -> PictureSet:
    """From (count, resolution, resolution, 1 or 3), which may be mapped from a file."""

    def read(indices: Sequence[int]) -> Iterator[Pixels]:
        return (with_channels(pictures[index], 3) for index in indices)

    digests = dict(enumerate(map(_digest, read(range(len(pictures))))))
    return _stored(read, digests, pictures.shape[1])


def in_files(
    reader: PictureReader, resolution: int | None, count: int | None = None, seed: int = 0
) -> PictureSet:
    """Prepared as for training, or with None at their own size. With `count`, a random choice.

    It reads everything once now, which also finds a damaged file before the slow work starts.
    """
    source = reader.source
    first, side = ("", resolution) if resolution else reader.first_side()
    if side > MAX_RESOLUTION:
        raise UserError(
            f"{first} in {source.path} is larger than {MAX_RESOLUTION} px; "
            "give the size to compare at with --resolution"
        )
    digests = {}
    with closing(reader.read_all(partial(to_square, resolution=resolution), side)) as squares:
        for index, square in squares:
            if len(square) != side:
                raise UserError(
                    f"in {source.path}, {first} has {side} px and {source.names[index]} has "
                    f"{len(square)}; remove the odd ones, or give a size with --resolution"
                )
            digests[index] = _digest(square)
    read = partial(PictureReader(source).squares, resolution=side)  # From now on, none may fail.
    return _stored(read, digests, side, count, seed)


def _stored(
    read: Callable[[Sequence[int]], Iterator[Pixels]],
    digests: Mapping[int, bytes],
    side: int,
    count: int | None = None,
    seed: int = 0,
) -> PictureSet:
    # In order of content, so that file names decide neither the hash nor any random subset.
    order = sorted(digests, key=digests.__getitem__)
    if count is not None:
        chosen = np.random.RandomState(seed).permutation(len(order))[:count]
        order = [order[position] for position in sorted(chosen)]

    def batches() -> Iterator[Pixels]:
        pictures = read(order)
        for part in _parts(order, side):
            batch = list(itertools.islice(pictures, len(part)))
            if list(map(_digest, batch)) != [digests[index] for index in part]:
                raise UserError("a picture changed while it was being scored; try again")
            yield np.stack(batch)

    sha256 = hashlib.sha256(b"".join(digests[index] for index in order)).hexdigest()
    return PictureSet(count=len(order), resolution=side, sha256=sha256, batches=batches)


def _parts(indices: Sequence[int], side: int) -> Iterator[Sequence[int]]:
    return (indices[part] for part in slices(len(indices), pictures_per_batch(side, side)))


def _digest(picture: Pixels) -> bytes:
    return hashlib.sha256(picture.tobytes()).digest()
