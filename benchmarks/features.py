"""Time each feature on a small and a large job, as a command and in a Python that has started.

Usage: python benchmarks/features.py FACES [FEATURE ...]   (with the dev extra, on an idle Linux)

FACES is a set of pictures to train on. Caches are filled before the timing.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import skimage.data
from PIL import Image
from timing import print_table

import qiren


class Feature(NamedTuple):
    """A command and a call that do one job, and the two sizes that take the place of N."""

    command: str
    call: Callable[[Any], object]
    sizes: tuple[Any, Any]


FEATURES = {
    "samples": Feature(
        "generate --seeds 1-N --grid --outdir out",
        lambda n: qiren.load().generate(range(n)),
        (1, 256),
    ),
    "sizes": Feature(
        "generate --seeds 0 --size N --outdir out",
        lambda n: qiren.load().generate(0, size=n),
        (1024, 4096),
    ),
    "films": Feature(
        "interpolate --seeds 1-4 --size 256 --loop --out film.N",
        lambda n: qiren.load().animate(range(1, 5), f"film.{n}", size=256, loop=True),
        ("mp4", "gif"),
    ),
    "mix": Feature(
        "mix --seeds 1-N --donors 11-15 --out mix.png",
        lambda n: qiren.load().mix(range(1, n + 1), range(11, 16)),
        (2, 10),
    ),
    "project": Feature(
        "project --target photo.png --steps N --outdir out",
        lambda n: qiren.load().project("photo.png", steps=n),
        (30, 300),
    ),
    "upscale": Feature(
        "upscale --target small.png --crop center --size N",
        lambda n: qiren.load().upscale("small.png", n, crop="center"),
        (128, 1024),
    ),
    "train": Feature(
        "train --data FACES --kimg N --outdir run",
        lambda n: qiren.train("FACES", "run", kimg=n),
        (0.1, 4),
    ),
    "evaluate": Feature(
        "evaluate --images faces.npy --data faces.npy --features resnet18 --samples N",
        lambda n: qiren.evaluate(np.load("faces.npy"), "faces.npy", features="resnet18", samples=n),
        (100, 1000),
    ),
    "fit": Feature(
        "fit coffee --steps N --outdir fit",
        lambda n: qiren.fit("coffee", "fit", steps=n),
        (10, 1000),
    ),
}


@contextlib.contextmanager
def in_a_new_folder(faces: Path):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("FACES").symlink_to(faces)
        photo = Image.fromarray(skimage.data.astronaut())
        photo.save("photo.png")
        photo.crop((160, 50, 290, 180)).resize((32, 32)).save("small.png")
        np.save("faces.npy", np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), np.uint8))
        yield


def as_command(feature: Feature, size: Any) -> list[str]:
    """Its time and peak memory."""
    words, quiet = feature.command.replace("N", str(size)).split(), subprocess.DEVNULL
    start = time.perf_counter()
    job = subprocess.Popen([sys.executable, "-m", "qiren", *words], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"qiren {' '.join(words)} failed")
    return [f"{time.perf_counter() - start:.1f} s", f"{usage.ru_maxrss * 1024 / 1e9:.1f} GB"]


def in_python(feature: Feature, size: Any) -> list[str]:
    start = time.perf_counter()
    feature.call(size)
    return [f"{time.perf_counter() - start:.2f} s"]


def main() -> None:
    faces, chosen = Path(sys.argv[1]).resolve(), [FEATURES[x] for x in sys.argv[2:] or FEATURES]
    rows = {(x, size): [f"`{x.command}`", str(size)] for x in chosen for size in x.sizes}
    # Commands go first, because a child's peak memory starts from its parent's.
    for measure in (as_command, in_python):
        for feature in chosen:
            for turn, size in enumerate((feature.sizes[0], *feature.sizes)):
                with in_a_new_folder(faces):
                    cells = measure(feature, size)
                rows[feature, size] += cells if turn else []
    print_table(["Command", "N", "Time", "Peak memory", "In Python"], rows.values())


if __name__ == "__main__":
    main()
