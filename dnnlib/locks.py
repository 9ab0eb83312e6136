"""Locks that keep a second job out of a folder, and that end with the job, however it ends."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from qiren.dnnlib.errors import UserError

LEASE_SECONDS = 15.0
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)


def lock_at(path: Path) -> filelock.BaseFileLock:
    """The system's lock or, where the file system has none, a lease that its holder renews."""
    if filelock.has_fcntl and not _has_locks(path.parent):
        return filelock.SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
    return filelock.FileLock(path)


@contextmanager
def claim(path: Path, refusal: str) -> Iterator[None]:
    """Hold the lock, or raise `refusal` if another job does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = lock_at(path)
    # Only by watching a lease can one tell that its holder, on whatever host, is dead.
    patience = 1.5 * LEASE_SECONDS if isinstance(lock, filelock.SoftFileLease) else 0
    try:
        held = lock.acquire(timeout=patience)
    except filelock.Timeout:
        raise UserError(refusal) from None
    with held:
        yield


def _has_locks(folder: Path) -> bool:
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NO_LOCKS
    return True
