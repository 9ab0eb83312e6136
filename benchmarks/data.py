"""Time `qiren train` to its first step on large data sets, and watch its memory. Linux only.

    python benchmarks/data.py [COUNT ...]

The pictures are 64 px PNG files, in a folder and in a zip. 700,000 need 18 GB of temporary space.
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import astronaut

SIDE, DISTINCT = 64, 1000


def write_pictures(folder: Path, archive: Path, count: int) -> None:
    """Crops of a photograph. Repeating them spares the reader nothing."""
    photo, pngs = astronaut(), []
    for top, left in np.random.default_rng(0).integers(len(photo) - SIDE, size=(DISTINCT, 2)):
        png = io.BytesIO()
        Image.fromarray(photo[top : top + SIDE, left : left + SIDE]).save(png, "PNG")
        pngs.append(png.getvalue())
    with zipfile.ZipFile(archive, "w") as packed:
        for index in range(count):
            name = f"{index // 1000:05d}/img{index:08d}.png"
            if index % 1000 == 0:
                (folder / name).parent.mkdir(parents=True)
            (folder / name).write_bytes(pngs[index % DISTINCT])
            packed.writestr(name, pngs[index % DISTINCT])
    os.sync()


def own_megabytes(pid: int) -> float:
    """Of a process and its workers, without mapped files, whose pages the system can drop."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0.0
    own = sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) * 1024 / 1e6
    return own + sum(own_megabytes(int(child)) for child in children)


def start(data: Path, run: Path, cache: Path, kimg: int) -> tuple[float, float]:
    """Seconds until the first step is done, and the peak of memory over the whole command."""
    command = [sys.executable, "-m", "qiren", "train", "--device=cpu", f"--kimg={kimg}"]
    command += [f"--data={data}", f"--outdir={run}"]
    environment = os.environ | {"QIREN_CACHE_DIR": str(cache)}
    began, peak, seconds, log = time.perf_counter(), 0.0, None, b""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as job:

        def watch() -> None:
            nonlocal peak
            while job.poll() is None:
                peak = max(peak, own_megabytes(job.pid))
                time.sleep(0.1)

        threading.Thread(target=watch).start()
        assert job.stderr is not None
        while chunk := os.read(job.stderr.fileno(), 4096):
            log += chunk
            if seconds is None and b"images/s" in log:
                seconds = time.perf_counter() - began
    if job.returncode or seconds is None:
        sys.exit(log.decode())
    return seconds, peak


def main(counts: list[int]) -> None:
    print("| Pictures | Source | First start | Second start | Peak memory |\n|---|---|---|---|---|")
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            folder, archive, work = (Path(scratch, name) for name in ("faces", "faces.zip", "work"))
            write_pictures(folder, archive, count)
            time.sleep(3)  # Files younger than two seconds are checked again at the next start.
            for kind, data in (("folder", folder), ("zip", archive)):
                (first, peak), (second, later_peak) = (
                    start(data, work / "run", work / "cache", kimg) for kimg in (2, 4)
                )
                cells = f"{first:.1f} s | {second:.1f} s | {max(peak, later_peak):,.0f} MB"
                print(f"| {count:,} | {kind} | {cells} |", flush=True)
                shutil.rmtree(work)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [70_000, 700_000])
