"""Requests to stop a run, held back until it can save."""

import signal
from collections.abc import Callable
from typing import Self, TypeVar

from qiren.dnnlib.processes import handling

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")

Outcome = TypeVar("Outcome")


class _Abandoned(BaseException):
    pass


class StopSignals:
    """Collects the signals that arrive inside its `with`. A second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.received: list[signal.Signals] = []
        self._abandon = self._interrupted = False

    def __enter__(self) -> Self:
        handled = [number for number in signal.Signals if number.name in _NAMES]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
            handled.remove(signal.SIGHUP)  # Under nohup, a closed terminal is no reason to stop.
        self._handling = handling(handled, self._collect)
        self._handling.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._handling.__exit__(None, None, None)

    def unless_stopped(self, job: Callable[[], Outcome]) -> Outcome | None:
        """Run a job that may be dropped at any point: a signal ends it, and gives None."""
        try:
            try:
                self._abandon = True
                return None if self.received else job()
            finally:
                self._abandon = False
        except _Abandoned:
            return None

    def _collect(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            if self._interrupted:  # `received` may also hold what other ranks got.
                raise KeyboardInterrupt
            self._interrupted = True
        self.received.append(signal.Signals(number))
        if self._abandon:
            self._abandon = False
            raise _Abandoned
