"""Reporting that cannot end a job, whatever has become of the terminal, the pipe or the log."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, cast

_FAILURES = (OSError, ValueError)  # The latter is that of a stream that has been closed.


log = logging.getLogger("qiren")
result_log = log.getChild("results")  # What a command prints to standard output as it goes.


@contextmanager
def showing_log() -> Iterator[None]:
    """Print every message, as the command line does. A Python program sees warnings alone."""
    level, added = log.level, [] if _PRINTER in log.handlers else [_PRINTER]
    log.handlers += added
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.handlers = [handler for handler in log.handlers if handler not in added]
        log.setLevel(level)


@contextmanager
def expendable_output() -> Iterator[None]:
    """Ignore failed writes to standard output and error within the block.

    A closed terminal, a full log or a `tee` that Ctrl-C has killed must not cost a run.
    """
    streams = sys.stdout, sys.stderr
    out, err = map(forgiving, streams)
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        for stream in filter(None, streams):
            try:
                stream.flush()
            except OSError:  # Python would try again at its exit, and change the exit status.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def forgiving(stream: TextIO | None) -> TextIO:
    """The stream, with writes that never fail. Python has None for one that starts closed."""
    if stream is None:
        return Path(os.devnull).open("w", errors="replace")
    return stream if isinstance(stream, _Forgiving) else cast(TextIO, _Forgiving(stream))


def print_result(text: str) -> None:
    """Print what a command exists to print. Failing to is an error, unlike with a report."""
    stream = getattr(sys.stdout, "strict", sys.stdout)
    print(_encodable(text, stream), file=stream, flush=True)


@contextmanager
def expendable(name: object) -> Iterator[None]:
    """Turn an error in drawing a figure into a warning.

    A figure is not worth the job that it shows.
    """
    try:
        yield
    except Exception as error:
        log.warning(f"{name} could not be drawn: {error!r}")


class _Printer(logging.Handler):
    """A log handler that writes above any progress bar, to the streams of the moment."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        stream = forgiving(sys.stdout if record.name == result_log.name else sys.stderr)
        tqdm.write(record.getMessage(), stream)
        stream.flush()


_PRINTER = _Printer()


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self.strict = stream

    def write(self, text: str) -> int:
        encodable = _encodable(text, self.strict)
        with suppress(*_FAILURES):
            self.strict.write(encodable)
        return len(text)

    def flush(self) -> None:
        with suppress(*_FAILURES):
            self.strict.flush()

    def isatty(self) -> bool:
        return not self.strict.closed and self.strict.isatty()

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # click would write to it, and so past this class.
            raise AttributeError(name)
        return getattr(self.strict, name)


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return str.encode(text, encoding, "backslashreplace").decode(encoding)
