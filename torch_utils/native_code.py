"""Building a C++ file into a library in the user's cache, and loading it.

There is no lock to go stale: each build has a folder of its own, and only a whole library is
moved into place. Processes that start together both build, and either result serves. Each has its
own name, because on a shared disk, replacing a library would crash another machine that runs it.
"""

import ctypes
import functools
import hashlib
import os
import platform
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from qiren.dnnlib.cache import cache_folder
from qiren.dnnlib.files import atomic_write

_FLAGS = ("-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC")
_SECONDS_TO_REMEMBER = 24 * 3600  # A full disk or a missing header may be mended.
_CPU_FIELDS = ("model name", "flags", "Features", "CPU implementer", "CPU part")


class BuildError(Exception):
    """The error for a library that cannot be built or loaded.

    The message is a short clause that names the cause.
    """


def load_library(source: Path, flags: Sequence[str]) -> tuple[ctypes.CDLL, bool]:
    """The library for this source, these flags and this CPU, and whether it had to be built."""
    flags = [*_FLAGS, *flags]
    key = hashlib.sha256(source.read_bytes() + repr((flags, _machine())).encode()).hexdigest()
    name = cache_folder() / "kernels" / f"{source.stem}-{key[:24]}"
    with suppress(OSError):
        if cached := _stored(name):
            return ctypes.CDLL(str(cached)), False

    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not (program := compiler and shutil.which(compiler[0])):
        raise BuildError(f"there is no C++ compiler named {shlex.join(compiler)}")
    try:
        identity = repr((compiler, program, Path(program).stat().st_mtime_ns)).encode()
        note = Path(f"{name}-{hashlib.sha256(identity).hexdigest()[:8]}.failed")
        with (
            _remembering_failure(note),
            tempfile.TemporaryDirectory(prefix="qiren-build-") as folder,
        ):
            built = _build(source, compiler, flags, Path(folder))
            with suppress(OSError):  # A cache that cannot be written only costs the next build.
                return ctypes.CDLL(str(_stored(name) or _store(built.read_bytes(), name))), True
            return ctypes.CDLL(str(built)), True
    except OSError as error:
        raise BuildError(str(error)) from error


@contextmanager
def _remembering_failure(note: Path) -> Iterator[None]:
    """Keep a build's error in this file for a day, and meanwhile raise it without building."""
    with suppress(OSError):
        if time.time() - note.stat().st_mtime < _SECONDS_TO_REMEMBER:
            raise BuildError(f"{note.read_text(encoding='utf-8')}; to try again, delete {note}")
    try:
        yield
    except BuildError as error:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(str(error), encoding="utf-8")
        raise


def _build(source: Path, compiler: Sequence[str], flags: Sequence[str], folder: Path) -> Path:
    import ninja

    shutil.copy(source, folder / "source.cpp")  # No path then needs quoting.
    command = shlex.join([*compiler, *flags]).replace("$", "$$")
    rules = f"rule compile\n  command = {command} $in -o $out\nbuild built.so: compile source.cpp\n"
    (folder / "build.ninja").write_text(rules, encoding="utf-8")
    # By its full path, because an environment that is not activated is not on PATH.
    program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
    done = subprocess.run([program, "--quiet"], cwd=folder, capture_output=True, errors="replace")
    if done.returncode < 0 or re.search("Killed|Terminated|interrupted", done.stdout):
        raise InterruptedError(f"{compiler[0]} was stopped")  # The next try may well succeed.
    if done.returncode:
        errors = [line for line in done.stdout.splitlines() if "error" in line]
        raise BuildError(f"{compiler[0]} failed" + (f" ({errors[0].strip()})" if errors else ""))
    return folder / "built.so"


def _store(library: bytes, name: Path) -> Path:
    name.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path := Path(f"{name}-{secrets.token_hex(4)}.so")) as file:
        file.write(library + hashlib.sha256(library).digest())  # Loaders ignore what trails.
    return path


def _stored(name: Path) -> Path | None:
    return next(
        (x for x in name.parent.glob(f"{name.name}*.so") if _is_whole(x.read_bytes())), None
    )


def _is_whole(stored: bytes) -> bool:
    """Whether a stored library matches the hash at its end.

    Loading a library that is cut short would kill the process with a bus error.
    """
    return hashlib.sha256(stored[:-32]).digest() == stored[-32:]


@functools.cache
def _machine() -> list[str]:
    """The facts about this machine that code built for its CPU depends on.

    A home folder may be shared by unlike machines.
    """
    facts = [platform.system(), platform.machine(), *platform.libc_ver()]
    try:
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
    except OSError:
        return [*facts, platform.processor(), platform.node()]
    return facts + sorted({line for line in lines if line.startswith(_CPU_FIELDS)})
