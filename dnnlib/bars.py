"""Progress bars for jobs that may take a moment or an hour."""

import sys
from typing import Any, NoReturn

from tqdm import tqdm


def progress_bar(title: str, total: int | None, unit: str, **style: Any) -> "tqdm[NoReturn]":
    """A bar on standard error. It shows only if the job lasts, and is cleared at the end."""
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        leave=False,
        delay=0.5,
        mininterval=0.2 if sys.stderr.isatty() else 5,  # Spare a log file.
        **style,
    )
