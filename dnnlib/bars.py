"""Progress bars for jobs that may take a moment or an hour."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from qiren.dnnlib.console import forgiving


def progress_bar(title: str, total: int | None, unit: str, **style: Any) -> "tqdm[Any]":
    """A bar on standard error. By default it shows only if the job lasts, and is then cleared."""
    stream = forgiving(sys.stderr)
    interval = 0.2 if stream.isatty() else 5  # Spare a log file.
    style = {"leave": False, "delay": 0.5, "mininterval": interval} | style
    return tqdm(desc=title, total=total, unit=unit, file=stream, dynamic_ncols=True, **style)


@contextmanager
def step_bar(title: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """A function that shows the steps done, and a remark.

    Its clock starts at the first call, so neither set-up nor an earlier job's steps bend its rate.
    """
    with ExitStack() as stack:
        bar = None

        def show(steps: int, remark: str) -> None:
            nonlocal bar
            if bar is None:
                bar = stack.enter_context(progress_bar(title, total, " steps", initial=steps))
            bar.set_postfix_str(remark, refresh=False)
            bar.update(steps - bar.n)

        yield show
