"""Writing a data set as the zip that StyleGAN's tools make and read."""

import io
import json
import reprlib
import zipfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import IO

from PIL import Image

from qiren.dnnlib.console import log
from qiren.dnnlib.data.classes import LISTING
from qiren.dnnlib.data.labels import usable_labels
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.locks import claim
from qiren.dnnlib.media.pictures import to_square
from qiren.dnnlib.outputs import check_absent

_PICTURES_PER_FOLDER = 1000


def write_dataset_zip(path: Path, reader: PictureReader, resolution: int, overwrite: bool) -> int:
    """Write the reader's pictures as a zip, and return their number.

    The same pictures always give the same bytes.
    """
    lock = path.with_name(f".{path.name}.lock")
    with claim(lock, f"another job is writing {path}"):
        try:
            check_absent(path, overwrite)
            with atomic_write(path, durable=True, partial=lock.with_suffix(".partial")) as file:
                return _write(file, reader, resolution)
        finally:
            with suppress(OSError):  # Windows cannot while it is held, and removes it itself.
                lock.unlink()


def _write(file: IO[bytes], reader: PictureReader, resolution: int) -> int:
    names: list[str] = []
    encode = partial(_square_png, resolution=resolution)
    with (
        zipfile.ZipFile(file, "w") as archive,
        closing(reader.read_all(encode, resolution)) as pictures,
    ):
        for number, (_, png) in enumerate(pictures):
            names.append(f"{number // _PICTURES_PER_FOLDER:05d}/img{number:08d}.png")
            archive.writestr(_undated(names[-1]), png)
        if labels := usable_labels(reader):
            log.info(f"Keeping {len(labels.names):,} classes: {reprlib.repr(list(labels.names))}.")
        listing = labels.to_listing(names) if labels else {"labels": None}
        archive.writestr(_undated(LISTING), json.dumps(listing))
    return len(names)


def _square_png(image: Image.Image, resolution: int) -> bytes:
    png = io.BytesIO()
    # The fastest level that compresses: photographs gain little from the others.
    Image.fromarray(to_square(image, resolution)).save(png, "PNG", compress_level=1)
    return png.getvalue()


def _undated(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o644 << 16
    return member
