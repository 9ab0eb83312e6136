import os
import signal
import subprocess
import sys

import pytest

SLOW_STUDY = """
import os, pathlib, sys, time, torch
from qiren.dnnlib.bars import progress_bar
from qiren.experiments import scheduler

class Slow:
    "A study, its job and their store in one."

    def ready(self, store):
        return [self]

    def file(self, job):
        return pathlib.Path()

    def complete(self, job, device):
        with progress_bar("Training", 1, "steps", delay=600):
            os.write(1, b"working\\n")
            time.sleep(600)

try:
    list(scheduler.complete([Slow()], Slow(), scheduler.Workers((torch.device("cpu"),) * 2, 1)))
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
@pytest.mark.slow
def test_ctrl_c_ends_busy_workers_without_a_warning(repository):
    with subprocess.Popen(
        [sys.executable, "-c", SLOW_STUDY],
        cwd=repository,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        try:
            assert job.stdout.readline() == b"working\n"
            os.killpg(job.pid, signal.SIGINT)
            _, log = job.communicate(timeout=60)  # The workers hold the pipes while they live.
        finally:
            job.kill()
    assert (job.returncode, log) == (130, b"")
