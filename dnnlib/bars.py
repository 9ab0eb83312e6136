"""Progress bars for jobs that may take a moment or an hour."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, total: int | None, unit: str, **style: Any) -> "tqdm[Any]":
    """A bar on standard error. By default it shows only if the job lasts, and is then cleared."""
    interval = 0.2 if sys.stderr.isatty() else 5  # Spare a log file.
    style = {"leave": False, "delay": 0.5, "mininterval": interval} | style
    return tqdm(desc=title, total=total, unit=unit, **style)
