"""Time how long the command takes to answer --help and to show its first training rate.

Usage: python benchmarks/startup.py   (with qiren installed, on an idle machine)
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

QIREN = [sys.executable, "-m", "qiren"]


def show_help() -> float:
    start = time.perf_counter()
    subprocess.run([*QIREN, "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


def show_rate() -> float:
    with tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        command = [*QIREN, "train", "--outdir", run, "--kimg", "0.1"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
            assert job.stderr is not None
            log = b""
            while b"images/s" not in log:
                if not (more := job.stderr.read(1)):
                    sys.exit(f"training showed no rate: {log.decode()}")
                log += more
            seconds = time.perf_counter() - start
            job.communicate()
    return seconds


def report(name: str, measure: Callable[[], float]) -> None:
    print(f"{name}: {statistics.median(measure() for _ in range(5)):.2f} s (median of 5)")


if __name__ == "__main__":
    report("qiren --help", show_help)
    report("first training rate", show_rate)
