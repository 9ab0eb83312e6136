"""Time and peak memory of the built-in generator's commands, from start to end.

Usage: python benchmarks/rendering.py   (with qiren installed, on an idle Linux machine)
"""

import os
import subprocess
import sys
import tempfile
import time

COMMANDS = [
    "generate --seeds 0-63 --grid --outdir out",
    "generate --seeds 0 --outdir out",
    "generate --seeds 0 --size 1024 --outdir out",
    "generate --seeds 0 --size 4096 --outdir out",
    "interpolate --seeds 1-4 --size 256 --loop --out film.mp4",
]


def measure(command: str) -> tuple[float, float]:
    """Seconds and GB."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        arguments = [sys.executable, "-m", "qiren", *command.split()]
        quiet = subprocess.DEVNULL
        job = subprocess.Popen(arguments, cwd=folder, stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(job.pid, 0)
        if status:
            sys.exit(f"qiren {command} failed")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    for command in COMMANDS:
        print("{} | {:.1f} s | {:.2f} GB".format(command, *measure(command)), flush=True)
