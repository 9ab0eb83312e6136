"""Prepared pictures: squares of one size, decoded once and then mapped from the cache."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from qiren.dnnlib.cache import cache_folder, file_sha256
from qiren.dnnlib.data.classes import Labels
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.data.sources import PictureSource
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write, remove_partial_files
from qiren.dnnlib.locks import lock_at
from qiren.dnnlib.media.pictures import Pixels, to_square

_PREPARATION = 2  # Raise it when the same files come to give other pixels.
_PIXELS, _CONTENTS = "pixels.rgb", "contents.json"
_COARSEST_FILE_CLOCK_NS = 2 * 10**9  # FAT's.


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A set of prepared pictures, with its hashes and any labels.

    `pixels` is (count, size, size, 3), or has one channel if every picture is grey. `sha256` is the
    hash of the pixels in RGB, and `fingerprint` that of the files they came from.
    """

    pixels: Pixels
    sha256: str
    fingerprint: str
    labels: Labels | None = None


def builtin_faces(resolution: int) -> Dataset:
    """scikit-image's 100 grey faces of 25 px, from Labeled Faces in the Wild."""
    from skimage.data import lfw_subset

    faces = np.rint(lfw_subset()[:100] * 255).astype(np.uint8)  # The other 100 are backgrounds.
    images = (Image.fromarray(face).convert("RGB") for face in faces)
    pixels = np.stack([to_square(image, resolution) for image in images])
    return Dataset(
        pixels=pixels[..., :1],
        sha256=hashlib.sha256(pixels.tobytes()).hexdigest(),
        fingerprint=hashlib.sha256(faces.tobytes()).hexdigest(),
    )


def load_dataset(reader: PictureReader, resolution: int) -> Dataset:
    """Every picture of a source. The pixels stay on disk, and are read as they are used."""
    source = reader.source
    if source.in_memory:  # One pass, since a second may be slow, or give other pictures.
        with tempfile.TemporaryFile() as file:
            contents = _prepare(reader, resolution, file, Path(tempfile.gettempdir()))
            return _mapped(file, contents, resolution, contents["sha256"])
    stamp, settled = _stamp(source)
    fingerprint = _fingerprint(source, stamp, settled)
    name = f"{fingerprint[:32]}-{resolution}px-{reader.bits}bit-{_PREPARATION}"
    folder = cache_folder() / "datasets" / name
    if dataset := _from_cache(folder, reader, resolution, fingerprint):
        return dataset

    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # Such as a container's read-only home.
        with tempfile.TemporaryFile() as file:
            contents = _prepare(reader, resolution, file, Path(tempfile.gettempdir()))
            _check_unchanged(source, stamp, fingerprint)
            return _mapped(file, contents, resolution, fingerprint)

    with lock_at(folder / "lock"):  # Of the ranks on a machine, one prepares and the others wait.
        if dataset := _from_cache(folder, reader, resolution, fingerprint):
            return dataset
        remove_partial_files(folder)
        (folder / _CONTENTS).unlink(missing_ok=True)
        with atomic_write(folder / _PIXELS, durable=True) as pixels:
            contents = _prepare(reader, resolution, pixels, folder)
            _check_unchanged(source, stamp, fingerprint)
        with atomic_write(folder / _CONTENTS, durable=True) as listing:
            listing.write(json.dumps(contents).encode())
        return _mapped(folder / _PIXELS, contents, resolution, fingerprint)


def _from_cache(
    folder: Path, reader: PictureReader, resolution: int, fingerprint: str
) -> Dataset | None:
    try:
        contents = json.loads((folder / _CONTENTS).read_bytes())
        dataset = _mapped(folder / _PIXELS, contents, resolution, fingerprint)
        if file_sha256(folder / _PIXELS) != dataset.sha256:
            return None
    except (OSError, ValueError, KeyError, TypeError):  # Not there, or damaged: prepare it anew.
        return None
    # What was skipped is tried again, which stops the job or lists it, just as the first time.
    mended = sum(1 for _ in reader.squares(contents["skipped"], resolution))
    if mended:
        return None
    reader.generated = set(contents["generated"])
    return dataset


def _prepare(
    reader: PictureReader, resolution: int, file: IO[bytes], folder: Path
) -> dict[str, Any]:
    needed, free = len(reader.source) * resolution**2 * 3, shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"the prepared pictures need {needed / 1e9:.2f} GB, and {folder} has {free / 1e9:.2f}; "
            "make room, or set QIREN_CACHE_DIR to a folder on another disk"
        )
    digest, count, grey = hashlib.sha256(), 0, True
    with closing(reader.read_all(partial(to_square, resolution=resolution), resolution)) as squares:
        for _, square in squares:
            content = square.tobytes()
            file.write(content)
            digest.update(content)
            count += 1
            grey = grey and bool((square == square[..., :1]).all())
    file.flush()
    left_out = {"skipped": sorted(reader.skipped), "generated": sorted(reader.generated)}
    return {"count": count, "grey": grey, "sha256": digest.hexdigest(), **left_out}


def _check_unchanged(source: PictureSource, stamp: str, fingerprint: str) -> None:
    """Refuse a source that changed while it was being read.

    Otherwise the pixels would be filed under the wrong contents.
    """
    if _stamp(source)[0] != stamp and source.fingerprint() != fingerprint:
        raise UserError(f"{source.path} changed while it was being read; try again")


def _mapped(
    file: Path | IO[bytes], contents: dict[str, Any], resolution: int, fingerprint: str
) -> Dataset:
    shape = (contents["count"], resolution, resolution, 3)
    pixels = np.asarray(np.memmap(file, np.uint8, "r", shape=shape))
    return Dataset(
        pixels=pixels[..., :1] if contents["grey"] else pixels,
        sha256=contents["sha256"],
        fingerprint=fingerprint,
    )


def _fingerprint(source: PictureSource, stamp: str, settled: bool) -> str:
    """The hash of the source's contents, which is remembered for as long as no file is touched."""
    memo = cache_folder() / "datasets" / "contents" / stamp
    with suppress(OSError, ValueError):
        if len(known := bytes.fromhex(memo.read_text(encoding="ascii"))) == 32:
            return known.hex()
    fingerprint = source.fingerprint()
    if settled:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(memo) as file:
                file.write(fingerprint.encode())
    return fingerprint


def _stamp(source: PictureSource) -> tuple[str, bool]:
    """A hash of the files' sizes and times, and whether any later edit is sure to change it."""
    digest, latest = hashlib.sha256(os.fsencode(source.path.resolve())), 0
    digest.update(os.fsencode("\0".join(source.names)))
    for file in source.files():
        try:
            state = os.stat(file)  # noqa: PTH116
        except OSError:
            digest.update(b"missing")
            continue
        # Tools can set the time of modification back, but not the time of change.
        latest = max(latest, state.st_ctime_ns)
        marks = (state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino)
        digest.update(repr(marks).encode())
    settled = os.name == "posix" and time.time_ns() - latest > _COARSEST_FILE_CLOCK_NS
    return digest.hexdigest(), settled
