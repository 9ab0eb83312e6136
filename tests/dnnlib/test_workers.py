import os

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
