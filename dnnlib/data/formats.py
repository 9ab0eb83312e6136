"""Telling from a path how its pictures are stored, or what it holds instead."""

import itertools
import re
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.data import packed_sets
from qiren.dnnlib.data.archives import Parquet, Tar, Zip
from qiren.dnnlib.data.arrays import Npy, Npz, Packed
from qiren.dnnlib.data.sources import (
    Data,
    Folder,
    NoPicturesError,
    PictureSource,
    Shards,
    is_picture,
    list_folder,
    size_or_zero,
    unknown,
    visible,
)
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.outputs import maker_of

_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_SHARDS = (".zip", ".parquet", *_TARS)
_MOST_PREVIEWS = 8
_ARCHIVES_OVER_LOOSE = 10  # In bytes. An archive beside its unpacked copy is far below it.
_UNPACK = "unpack it with 7-Zip, and name the folder"
_FOREIGN = {
    (".mdb", ".lmdb"): (
        "an LMDB database",
        "write its values to a folder of files, as LSUN's `data.py export` does",
    ),
    (".tfrecords", ".tfrecord", ".tfrec"): (
        "in TensorFlow's TFRecords",
        "give the pictures that it came from, or use StyleGAN2's `dataset_tool.py extract`",
    ),
    (".pkl", ".pickle", ".pt", ".pth"): (
        "a pickle, which could run code and is never loaded",
        "give the pictures themselves, or for statistics, numpy.savez their mu and sigma",
    ),
    (".arrow",): ("an Arrow table", "load it with `datasets`, and save it with its `to_parquet`"),
    (".h5", ".hdf5"): ("an HDF5 file", "read its pictures with h5py, and numpy.save them"),
    (".7z",): ("a 7z archive", _UNPACK),
    (".rar",): ("a RAR archive", _UNPACK),
    (".zst",): ("compressed with Zstandard", "unpack it with `zstd -d`"),
}


def open_pictures(path: Data) -> closing[PictureSource]:
    if isinstance(path, PictureSource):
        return closing(path)
    try:
        return closing(_open_folder(path) if path.is_dir() else _open_file(path))
    except NoPicturesError as error:
        for name in error.others:
            if found := _foreign(name):
                raise UserError(f"{name} in {path} {found}") from error
        if any(name.lower().endswith((*_SHARDS, ".npy", ".npz")) for name in error.others):
            raise UserError(f"{error}; unpack an archive, or name the file itself") from error
        raise


def is_shard(name: str) -> bool:
    return name.lower().endswith(_SHARDS)


def outweigh(path: Path, archives: Iterable[str], pictures: Iterable[str]) -> bool:
    """Whether a folder's archives hold far more than its loose pictures."""
    packed, loose = (
        sum(size_or_zero(f"{path}/{x}") for x in names) for names in (archives, pictures)
    )
    return packed > _ARCHIVES_OVER_LOOSE * loose


def _open_folder(path: Path) -> PictureSource:
    names = visible(list_folder(path))
    archives, is_packed = list(filter(is_shard, names)), any(map(packed_sets.holds_pictures, names))
    if not (archives or is_packed):
        return Folder(path, names)
    # Samples that were generated into the folder must not take the place of its data.
    unmarked = (name for name in filter(is_picture, names) if not maker_of(path / name))
    loose = list(itertools.islice(unmarked, _MOST_PREVIEWS + 1))
    if is_packed and not loose:
        return Packed(path, *packed_sets.from_files(path, names))
    if len(loose) <= _MOST_PREVIEWS and outweigh(path, archives, loose):
        shards = []
        with progress_bar("Listing", len(archives), " archives", iterable=archives) as counted:
            for name in counted:
                with suppress(NoPicturesError):  # Such as a table of labels.
                    shards.append(_open_file(path / name))
        if shards:
            used = {shard.path for shard in shards}
            return Shards(path, shards, [x for x in unknown(names) + loose if path / x not in used])
    return Folder(path, names)


def _open_file(path: Path) -> PictureSource:
    name = path.name.lower()
    if not path.exists():
        raise UserError(f"there is no folder or file at {path}")
    if found := _foreign(name) or _failed_download(path):
        raise UserError(f"{path} {found}")
    if packed_sets.holds_pictures(path.name):
        beside = (x.name for x in path.parent.iterdir() if not packed_sets.holds_pictures(x.name))
        return Packed(path, *packed_sets.from_files(path.parent, [path.name, *visible(beside)]))
    if name.endswith(".parquet"):
        return Parquet(path)
    if name.endswith(_TARS):
        parts = packed_sets.from_tar(path)
        return Packed(path, parts, [path]) if parts else Tar(path)
    try:
        return {".npy": Npy, ".npz": Npz}.get(path.suffix.lower(), _open_zip)(path)
    except UserError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        NotImplementedError,
        ValueError,
        OverflowError,
    ) as error:
        if name.endswith((".zip", ".npy", ".npz")):
            raise UserError(f"{path} is cut short, damaged or not a {name[-4:]} file") from error
        raise UserError(
            f"{path} is not a folder, zip, tar, Parquet or NumPy file; put its pictures in a folder"
        ) from error


def _open_zip(path: Path) -> PictureSource:
    with zipfile.ZipFile(path) as archive:
        if _only_packed(names := archive.namelist()):
            return Packed(path, packed_sets.from_zip(path, archive, visible(names)), [path])
        return Zip(path, archive.infolist())


def _only_packed(names: list[str]) -> bool:
    if not any(map(packed_sets.holds_pictures, names)):
        return False
    shown = visible(names)
    return not any(map(is_picture, shown)) and any(map(packed_sets.holds_pictures, shown))


def _foreign(name: str) -> str | None:
    """The end of a sentence about a file of a format that is not read."""
    plain = re.sub(r"-\d+-of-\d+$", "", name.lower())  # As TensorFlow numbers its shards.
    found = (text for suffixes, text in _FOREIGN.items() if plain.endswith(suffixes))
    return next((f"is {kind}; {step}" for kind, step in found), None)


def _failed_download(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(1024).lower()
    if not start:
        return "is an empty file"
    if start.startswith(b"version https://git-lfs"):
        return "only points to a file in Git LFS; fetch that with `git lfs pull`"
    if start.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"<") and b"html" in start:
        return "is a web page: its download failed, or needed a login"
    return None
