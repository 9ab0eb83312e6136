"""Output that a long job can do without."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast


@contextmanager
def expendable_output() -> Iterator[None]:
    """A closed terminal, a full log or a `tee` that Ctrl-C has killed must not cost a run."""
    streams = sys.stdout, sys.stderr
    out, err = (cast(TextIO, _Forgiving(stream)) for stream in streams)
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        for stream in streams:
            try:
                stream.flush()
            except OSError:  # Python would try again at its exit, and change the exit status.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
