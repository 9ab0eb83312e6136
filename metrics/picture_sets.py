"""Sets of pictures to compare. They come in batches, so that none has to fit in memory."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import pictures_per_batch, slices
from qiren.dnnlib.datasets import PictureFiles
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.pictures import Pixels
from qiren.networks import sampling
from qiren.networks.generator import InrGenerator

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


def generated(generator: InrGenerator, count: int, seed: int) -> PictureSet:
    """Untruncated samples. Each seed has latents of its own; 0 has those of `--seeds 0-N`."""
    side = generator.config.resolution

    def batches() -> Iterator[Pixels]:
        for part in _parts(range(count), side):
            seeds = [(seed, index) if seed else index for index in part]
            yield _rgb(np.stack(list(sampling.sample(generator, seeds, (side, side)))))

    digest = hashlib.sha256(json.dumps(asdict(generator.config)).encode())
    for _, tensor in sorted(generator.state_dict().items()):
        digest.update(tensor.cpu().numpy().tobytes())
    return PictureSet(count=count, resolution=side, sha256=digest.hexdigest(), batches=batches)


def in_memory(pictures: Pixels) -> PictureSet:
    """From (count, resolution, resolution, 1 or 3)."""
    return _stored(lambda indices: _rgb(pictures[indices]), len(pictures), pictures.shape[1])


def in_files(
    files: PictureFiles, resolution: int | None, count: int | None = None, seed: int = 0
) -> PictureSet:
    """Prepared as for training, or with None at their own size. With `count`, a random choice."""
    side = resolution or files.side(0)
    if side > MAX_RESOLUTION:
        raise UserError(
            f"{files.names[0]} in {files.source} is larger than {MAX_RESOLUTION} px; "
            "give the size to compare at with --resolution"
        )

    def read(indices: Sequence[int]) -> Pixels:
        squares = files.decode(indices, resolution)
        for index, square in zip(indices, squares, strict=True):
            if len(square) != side:
                raise UserError(
                    f"in {files.source}, {files.names[0]} has {side} px and {files.names[index]} "
                    f"has {len(square)}; remove the odd ones, or give a size with --resolution"
                )
        return np.stack(squares)

    return _stored(read, len(files), side, count, seed)


def _stored(
    read: Callable[[Sequence[int]], Pixels],
    available: int,
    side: int,
    count: int | None = None,
    seed: int = 0,
) -> PictureSet:
    """Reads everything once now, which also finds a damaged file before the slow work starts."""
    digests: list[bytes] = []
    with progress_bar("Reading", available, " pictures") as bar:
        for part in _parts(range(available), side):
            digests += _digests(read(part))
            bar.update(len(part))

    # In order of content, so that file names decide neither the hash nor any random subset.
    order = sorted(range(available), key=digests.__getitem__)
    if count is not None:
        chosen = np.random.RandomState(seed).permutation(available)[:count]
        order = [order[position] for position in sorted(chosen)]

    def batches() -> Iterator[Pixels]:
        for part in _parts(order, side):
            batch = read(part)
            if _digests(batch) != [digests[index] for index in part]:
                raise UserError("a picture changed while it was being scored; try again")
            yield batch

    sha256 = hashlib.sha256(b"".join(digests[index] for index in order)).hexdigest()
    return PictureSet(count=len(order), resolution=side, sha256=sha256, batches=batches)


def _parts(indices: Sequence[int], side: int) -> Iterator[Sequence[int]]:
    return (indices[part] for part in slices(len(indices), pictures_per_batch(side, side)))


def _digests(pictures: Pixels) -> list[bytes]:
    return [hashlib.sha256(picture.tobytes()).digest() for picture in pictures]


def _rgb(pictures: Pixels) -> Pixels:
    return np.repeat(pictures, 3 // pictures.shape[-1], axis=-1)
