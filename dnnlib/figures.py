"""Writing Matplotlib's figures."""

from pathlib import Path
from typing import TYPE_CHECKING

from qiren.dnnlib.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png")
