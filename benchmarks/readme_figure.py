"""Draw the README's figure with the built-in generator.

Usage: python benchmarks/readme_figure.py docs/images/faces.jpg   (with qiren installed)
"""

import sys

import qiren
from qiren.dnnlib.media.pictures import tile, to_image

if __name__ == "__main__":
    faces = qiren.load().generate(range(16), size=256, trunc=0.7)
    to_image(tile(faces, 8)).save(sys.argv[1], quality=92)
