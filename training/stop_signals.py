"""Requests to stop a run, held back until it can save."""

import _thread
import signal
import threading
from collections.abc import Callable
from typing import Self, TypeVar

from qiren.dnnlib.processes import handling, stop_signals

Outcome = TypeVar("Outcome")

PATIENCE_SECONDS = 4.0


class _Abandoned(BaseException):
    pass


class StopSignals:
    """A context that collects the stop signals that arrive inside it.

    A second Ctrl-C acts at once.
    """

    def __init__(self) -> None:
        self.received: list[signal.Signals] = []
        self._interrupted = False
        self._patience: float | None = None  # Of the job that may be dropped, while one runs.
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        self._handling = handling([signal.SIGINT, *stop_signals()], self._collect)
        self._handling.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._handling.__exit__(None, None, None)

    @property
    def first(self) -> signal.Signals | None:
        return next(iter(self.received), None)

    def unless_stopped(self, job: Callable[[], Outcome], patience: float = 0) -> Outcome | None:
        """Run a job that may be dropped at any point, which gives None.

        That happens `patience` seconds after a signal, unless the job has ended by then.
        """
        try:
            try:
                self._patience = patience
                return None if self.received else job()
            finally:
                self._patience = None
                if self._timer:
                    self._timer.cancel()
                    self._timer.join()
        except _Abandoned:
            return None

    def _collect(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            if self._interrupted:  # `received` may also hold what other ranks got.
                raise KeyboardInterrupt
            self._interrupted = True
        self.received.append(signal.Signals(number))
        if self._patience == 0:
            self._patience = None
            raise _Abandoned
        if self._patience and not self._timer:
            self._timer = threading.Timer(self._patience, self._lose_patience)
            self._timer.start()

    def _lose_patience(self) -> None:
        if self._patience:
            self._patience = 0
            _thread.interrupt_main(signal.SIGTERM)
