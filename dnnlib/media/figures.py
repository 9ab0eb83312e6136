"""Matplotlib's figures, which are only ever written to files. Importing this takes a second."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.outputs import mark

# Matplotlib cannot be imported under an MPLBACKEND that it lacks, as notebooks hand down.
_backend = None if "matplotlib" in sys.modules else os.environ.pop("MPLBACKEND", None)
try:
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle
finally:
    if _backend:
        os.environ["MPLBACKEND"] = _backend
if _backend:
    with suppress(ValueError):
        matplotlib.rcParams["backend"] = _backend  # For the user's own plots.

__all__ = ["Axes", "Figure", "Rectangle", "save"]


def save(figure: Figure, path: Path, maker: str) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", metadata={"Software": mark(maker)})
