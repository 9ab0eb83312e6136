"""Starting child processes that answer to their parent alone, and end with it."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

# Besides Ctrl-C: kill's, a closed terminal's, and the warning that Slurm can give before a kill.
_STOP_NAMES = ("SIGTERM", "SIGHUP", "SIGUSR1")

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """Stop each step from returning its large tensors to the kernel, only to fault them in again.

    It cannot be undone, so it is for commands and their workers, and not for a user's process.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def collect_garbage_seldom() -> None:
    """Spare the collector's walks over torch's objects, which are a fifth of a short command.

    Like `keep_freed_memory`, it is for commands, and not for a user's process.
    """
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


@contextmanager
def environment(**defaults: str) -> Iterator[None]:
    """Set, for a while, those of these variables that the user has not."""
    unset = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(unset)
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


@contextmanager
def starting_children() -> Iterator[None]:
    """Shield the children that start within the block.

    They neither see Ctrl-C nor import a `random.py` from the current folder.
    """
    # Children inherit that a signal is ignored. This process misses it for some milliseconds.
    with environment(PYTHONSAFEPATH="1"), handling([signal.SIGINT], signal.SIG_IGN):
        yield


def become_child_of(parent: int) -> None:
    """Leave Ctrl-C to `parent`, and end once it is gone, even if it was killed without warning."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # Elsewhere an orphan keeps its parent's id.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Slurm may send it to every process.
        threading.Thread(target=watch, daemon=True).start()


def stop_signals() -> list[signal.Signals]:
    """The signals that ask a job to end, besides Ctrl-C.

    Under nohup, a closed terminal does not.
    """
    known = (number for number in signal.Signals if number.name in _STOP_NAMES)
    return [x for x in known if x.name != "SIGHUP" or signal.getsignal(x) != signal.SIG_IGN]


def unwinding_on_signals() -> AbstractContextManager[None]:
    """Let stop signals unwind the stack, as Ctrl-C does, so that work is saved and children end."""
    unhandled = [number for number in stop_signals() if signal.getsignal(number) == signal.SIG_DFL]
    return handling(unhandled, lambda number, _: sys.exit(128 + number))


@contextmanager
def handling(
    numbers: Iterable[signal.Signals], handler: signal.Handlers | Callable[[int, object], None]
) -> Iterator[None]:
    """Set a handler for a while. Only the main thread may, so in others it does nothing."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
