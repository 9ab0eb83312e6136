"""Draw the README's figure with the built-in generator.

Usage: python benchmarks/readme_figure.py docs/images/faces.png   (with qiren installed)
"""

import sys
from pathlib import Path

import numpy as np

import qiren
from qiren.dnnlib.media.pictures import Pixels, tile, write_png

SIDE, COLUMNS = 128, 8


def as_blocks(pictures: Pixels, factor: int) -> Pixels:
    return pictures.repeat(factor, axis=1).repeat(factor, axis=2)


if __name__ == "__main__":
    generator = qiren.load()
    samples = tile(as_blocks(generator.generate(range(4 * COLUMNS)), 2), 2 * COLUMNS)
    upscaled = tile(generator.generate(range(COLUMNS), size=SIDE), COLUMNS)
    blended = tile(generator.interpolate([1, 2], COLUMNS, size=SIDE), COLUMNS)
    gap = np.full((6, *samples.shape[1:]), 255, np.uint8)
    write_png(Path(sys.argv[1]), np.vstack([samples, gap, upscaled, gap, blended]), "interpolate")
