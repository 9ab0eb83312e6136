import os
import signal
import subprocess
import sys

import loky
import pytest

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.workers import map_on_all_cores


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)


def test_tasks_run_elsewhere_in_order_and_only_a_few_ahead():
    taken = []
    tasks = (taken.append(number) or number for number in range(100))
    outcomes = map_on_all_cores(lambda number: (number, os.getpid()), tasks)
    for expected, (number, process) in enumerate(outcomes):
        assert number == expected and process != os.getpid() and len(taken) <= number + 5
    assert len(taken) == 100


def test_a_killed_worker_is_an_error_and_not_a_hang():
    with pytest.raises(UserError, match="killed"):
        list(map_on_all_cores(os._exit, range(1, 9)))


SLOW_JOB = """
import loky, time
from qiren.dnnlib.workers import map_on_all_cores

loky.cpu_count = lambda: 2
try:
    for _ in map_on_all_cores(time.sleep, [0] + [600] * 9):
        print("working", flush=True)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_workers_end_with_their_parent_and_import_nothing_from_its_folder(
    repository, tmp_path, name
):
    (tmp_path / "random.py").write_text("raise SystemExit('imported')")
    with subprocess.Popen(
        [sys.executable, "-P", "-c", SLOW_JOB],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(repository)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        assert job.stdout.readline() == b"working\n"
        (os.killpg if name == "SIGINT" else os.kill)(job.pid, signal.Signals[name])
        _, log = job.communicate(timeout=60)  # The workers hold the pipes open while they live.
    assert name == "SIGKILL" or not log
