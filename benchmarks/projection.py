"""Project the built-in generator's own samples, and photographs that it has not seen.

Usage: python benchmarks/projection.py [SAMPLES]   (with qiren installed, on an idle machine)
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from skimage import data

import qiren
from qiren.dnnlib.media.pictures import Pixels


def project(picture: Pixels, *flags: str) -> tuple[float, float]:
    """The PSNR, and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder) / "target.png"
        Image.fromarray(picture).save(target)
        command = [sys.executable, "-m", "qiren", "project", "--target", target, "--outdir", folder]
        start = time.perf_counter()
        subprocess.run([*command, *flags], check=True, capture_output=True)
        seconds = time.perf_counter() - start
        return qiren.load_projection(folder).psnr, seconds


def report(name: str, pictures: list[Pixels], *flags: str) -> None:
    psnrs, seconds = zip(*(project(picture, *flags) for picture in pictures), strict=True)
    figures = f"{min(psnrs):.1f}", f"{statistics.median(psnrs):.1f}", f"{max(seconds):.1f}"
    print(f"{name} {' '.join(flags)}", len(pictures), *figures, sep=" | ", flush=True)


def main(samples: str = "10") -> None:
    print("Target | Count | Worst PSNR | Median PSNR | Most seconds")
    report("Own samples", list(qiren.load().generate(range(int(samples)))))
    for flags in ([], ["--finetune"]):
        report("The astronaut", [data.astronaut()], *flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
