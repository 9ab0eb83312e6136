"""Writing files so that a reader never sees half of one."""

import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PARTIAL = ".qiren-*.partial"


@contextmanager
def atomic_write(
    path: Path, *, durable: bool = False, partial: Path | None = None
) -> Iterator[BinaryIO]:
    """Give a file that replaces `path` only once it is whole.

    With `durable`, the bytes reach the disk first, so a power cut leaves the old file or the new.
    A caller that holds a lock may name the `partial` file, and so reuse what a killed job left.
    """
    # Not the process id: containers that share a cache often have the same one.
    partial = partial or path.with_name(_PARTIAL.replace("*", secrets.token_hex(8)))
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # Name the file that was asked for, not the temporary one.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Clear away what killed writers left, in a folder that the caller has locked."""
    for partial in folder.glob(_PARTIAL):
        partial.unlink(missing_ok=True)


def append_line(path: Path, line: str) -> None:
    """Add to a log. A full disk leaves no half line, to which the next would be joined."""
    with path.open("ab", buffering=0) as file:
        length, rest = file.tell(), f"{line}\n".encode()
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            file.truncate(length)
            raise OSError(error.errno, error.strerror, str(path)) from error


def read_ahead(files: Iterable[str | Path]) -> None:
    """Ask the disk for many files at once. Waiting for each in turn can double a job's time."""
    if sys.platform == "linux":
        for path in files:
            with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
