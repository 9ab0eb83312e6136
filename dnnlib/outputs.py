"""Where a command may write: it replaces its own earlier output, and other files only on request.

Pictures, films and sounds carry a mark in their metadata, which names the command that made them.
"""

import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from qiren.dnnlib.errors import UserError

SAMPLE, GRID = "generate", "generate --grid"  # A sample is the one mark of a picture to score.
OVERWRITE = "or replace it with --overwrite"
_MARK = re.compile(rb"Made by `qiren ([a-z -]+)`")
_METADATA_BYTES = 4096  # An MP4 has its metadata at the end, and the others at the start.
_LEAST_ROOM = 2**22


def mark(maker: str) -> str:
    return f"Made by `qiren {maker}`"


def maker_in(metadata: bytes) -> str | None:
    found = _MARK.search(metadata)
    return found[1].decode() if found else None


def check_own(paths: Iterable[Path], maker: str, overwrite: bool) -> None:
    """Refuse files that `maker` could not write, or in whose place there is someone else's."""
    paths = list(paths)
    for folder in {path.parent for path in paths}:
        check_room(folder)
    for path in paths:
        if path.is_dir():
            raise UserError(f"{path} is a folder")
        if not overwrite and path.exists() and maker_of(path) != maker:
            raise UserError(
                f"{path} is not an earlier output of `qiren {maker}`; "
                f"choose another name, {OVERWRITE}"
            )


def check_absent(path: Path, overwrite: bool) -> None:
    """Refuse a path that is taken, unless `overwrite` is set.

    It is for a file that took long to make, and that its own command does not replace either.
    """
    check_room(path.parent)
    if path.is_dir() or (path.exists() and not overwrite):
        raise UserError(f"{path} exists already; choose another name, {OVERWRITE}")


def check_free(folder: Path, patterns: Iterable[str], overwrite: bool | None) -> None:
    """Refuse a folder that holds files of these patterns, as `check_absent` does one file.

    `overwrite` is None for a command that has no --overwrite.
    """
    check_room(folder)
    for pattern in () if overwrite else patterns:
        for existing in folder.glob(pattern):
            advice = "" if overwrite is None else f", {OVERWRITE}"
            raise UserError(
                f"{folder} already holds {existing.name}; choose another --outdir{advice}"
            )


def check_room(folder: Path, needed: int = _LEAST_ROOM) -> None:
    """Refuse a folder, which need not exist yet, that cannot be written or lacks so many bytes."""
    nearest = next(path for path in (folder, *folder.parents) if path.is_symlink() or path.exists())
    if not nearest.is_dir():
        kind = "a file, not a folder" if nearest.exists() else "a link that leads nowhere"
        raise UserError(f"cannot use {folder}: {nearest} is {kind}")
    try:
        # Permissions do not tell of read-only mounts and quotas.
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise UserError(
            f"cannot use {folder}: {nearest} is not writable ({error.strerror})"
        ) from error
    total, _, free = shutil.disk_usage(nearest)
    if total and free < needed:  # Some network file systems state no size.
        raise UserError(
            f"cannot use {folder}: its disk has {free / 1e6:,.1f} MB free, "
            f"and {needed / 1e6:,.1f} MB are needed"
        )


def maker_of(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(_METADATA_BYTES)
        file.seek(max(path.stat().st_size - _METADATA_BYTES, 0))
        return maker_in(start + file.read())
