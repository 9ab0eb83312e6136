"""Training pictures from a folder, a zip or scikit-image, as (count, size, size, channels)."""

import io
import os
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.pictures import Pixels, plain_cause, read_square, to_square

_PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
    *(".heic", ".heif", ".jxl"),  # Pillow lacks these: they stop the job rather than go missing.
)
_PICTURES_IN_FLIGHT = 256


def builtin_faces(resolution: int) -> Pixels:
    """scikit-image's 100 grey faces of 25 px, from Labeled Faces in the Wild."""
    from skimage.data import lfw_subset

    faces = np.rint(lfw_subset()[:100] * 255).astype(np.uint8)  # The other 100 are backgrounds.
    images = (Image.fromarray(face).convert("RGB") for face in faces)
    return _drop_equal_channels(np.stack([to_square(image, resolution) for image in images]))


class PictureFiles:
    """The pictures of a folder or zip, in order of name, decoded on demand."""

    def __init__(self, source: Path, names: list[str], read: Callable[[str], bytes]) -> None:
        self.source, self.names, self._read = source, names, read

    def __len__(self) -> int:
        return len(self.names)

    def side(self, index: int) -> int:
        """The shorter one, as the picture is stored."""
        return len(self.decode([index], None)[0])

    def decode(self, indices: Sequence[int], resolution: int | None) -> list[Pixels]:
        """RGB squares of this side, or with None of each picture's own."""

        def prepare(index: int) -> Pixels:
            name = self.names[index]
            try:
                return read_square(io.BytesIO(self._read(name)), resolution)
            except Exception as error:  # Decoders and unzippers raise many kinds on damaged bytes.
                cause = plain_cause(error)
                raise UserError(f"cannot read {name} in {self.source}: {cause}") from error

        # Pillow warns of large pictures and odd metadata, and reads both correctly.
        quiet = warnings.catch_warnings(action="ignore")
        with quiet, ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            return list(pool.map(prepare, indices))


@contextmanager
def open_pictures(source: Path) -> Iterator[PictureFiles]:
    with _open_source(source) as (all_names, read):
        names = sorted(name for name in all_names if _is_picture(name))
        if not names:
            raise UserError(f"{source} holds no pictures (PNG, JPEG, WebP, BMP, TIFF and the like)")
        yield PictureFiles(source, names, read)


def load_pictures(source: Path, resolution: int) -> Pixels:
    """Every picture under a folder or in a zip, in order of name. One channel if all are grey."""
    with open_pictures(source) as files, progress_bar("Reading", len(files), " pictures") as bar:
        pixels = np.empty((len(files), resolution, resolution, 3), np.uint8)
        for part in slices(len(files), _PICTURES_IN_FLIGHT):
            indices = range(len(files))[part]
            pixels[part] = files.decode(indices, resolution)
            bar.update(len(indices))
    return _drop_equal_channels(pixels)


@contextmanager
def _open_source(source: Path) -> Iterator[tuple[list[str], Callable[[str], bytes]]]:
    """The names of a source's files, and a function that reads one."""
    if source.is_dir():
        yield _list_folder(source), lambda name: (source / name).read_bytes()
    elif not source.exists():
        raise UserError(f"there is no folder or zip at {source}")
    else:
        try:
            archive = zipfile.ZipFile(source)
        except zipfile.BadZipFile as error:
            raise UserError(f"{source} is neither a folder nor a whole zip file") from error
        with archive:
            yield [name for name in archive.namelist() if not name.endswith("/")], archive.read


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
        names += (Path(folder, name).relative_to(source).as_posix() for name in files)
    return names


def _is_hidden(part: str) -> bool:
    return part == "__MACOSX" or (part.startswith(".") and part != "..")


def _is_picture(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix.lower() in _PICTURE_SUFFIXES and not any(map(_is_hidden, path.parts))


def _drop_equal_channels(pixels: Pixels) -> Pixels:
    grey = all((picture == picture[..., :1]).all() for picture in pixels)
    return pixels[..., :1].copy() if grey else pixels
