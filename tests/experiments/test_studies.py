import csv
import io
import math
from dataclasses import dataclass, replace

import loky
import pytest
import torch

from qiren.dnnlib.errors import DivergedError
from qiren.experiments import scheduler
from qiren.experiments.jobs import Job, Store
from qiren.experiments.report import Cell, Report, Row, Table, duration
from qiren.experiments.search import is_lower, search
from qiren.experiments.study import Study

ALONE = scheduler.Workers((torch.device("cpu"),), threads=1)


@dataclass(frozen=True)
class Bowl(Job):
    """Lowest at a rate of 4. It diverges from a rate of 8 on, and with seed 3."""

    rate: float = 1.0
    seed: int = 0
    lowest: float = 4.0

    @property
    def folder_name(self):
        return f"{self.rate}-{self.seed}-{self.lowest}"

    def value(self, knob):
        return getattr(self, knob)

    def changed(self, **knobs):
        return replace(self, **knobs)

    def count_parameters(self):
        return 7

    def estimate(self, folder, device):
        return 10

    def run(self, folder, device):
        if self.rate >= 8 or self.seed == 3:
            raise DivergedError("too fast")
        return {"error": abs(self.rate - self.lowest) + self.seed, "seconds": 1}


@pytest.mark.parametrize("trials", range(13))
@pytest.mark.parametrize("lowest", [None, (1, 1), (8, 0.25), (0.7, 3)])
def test_a_search_takes_exactly_its_trials_and_gives_the_best(trials, lowest):
    for first in ({"a": 1.0}, {"a": 1.0, "b": 1.0}):
        seen = []

        def error(knobs, seen=seen):
            pairs = zip(knobs.values(), lowest or (), strict=False)
            seen.append((sum(math.log(x / best) ** 2 for x, best in pairs), len(seen), knobs))
            return [seen[-1][0]]

        found = search(first, trials, error)
        assert len({tuple(knobs.values()) for *_, knobs in seen}) == len(seen) == trials
        assert found == (min(seen)[2] if seen else first)


def test_a_gain_counts_only_beyond_the_spread_of_the_seeds():
    assert is_lower([9, 18, 4.4], [10, 20, 5])
    assert not is_lower([5, 21, 5.1], [10, 20, 5])  # One lucky seed.
    assert is_lower([5, 21, 5.1], [10, 20, 5], margin=0)
    assert not is_lower([1, 1, math.inf], [10, 20, 5])
    assert is_lower([10, 20, 5], [1, 1, math.inf])
    assert not is_lower([math.inf] * 3, [math.inf] * 3)


def test_the_search_goes_on_from_a_second_start_even_if_that_loses():
    seen = []

    def errors(knobs):
        seen.append(knobs["a"])
        return [abs(knobs["a"] - 20) + 1]

    assert search({"a": 1.0}, 4, errors, {"a": 40.0}) == {"a": 20} and seen == [1, 0.5, 40, 20]


def test_a_study_keeps_its_start_where_short_trials_mislead(tmp_path):
    study = Study(job=Bowl(lowest=1), trial=Bowl(), seeds=1, knobs=("rate",), trials=4)
    *_, confirming, reported = scheduler.complete([study], Store(tmp_path), ALONE)
    assert (confirming, reported) == (Bowl(1, 105, lowest=1), Bowl(1, 0, lowest=1))
    assert Store(tmp_path).outcome(Bowl(4.0, 103, lowest=1))


def test_a_study_tunes_on_its_own_seeds_and_goes_on_where_it_stopped(tmp_path):
    study, store = Study(job=Bowl(), seeds=4, knobs=("rate",), trials=5), Store(tmp_path)
    assert scheduler.forecast([study, study], store, ALONE) == (25, 250)

    first_call = scheduler.complete([study], store, ALONE)
    done = [next(first_call), next(first_call)]
    assert scheduler.forecast([study], store, ALONE) == (23, 230)
    done += scheduler.complete([study, study], store, ALONE)
    trials = [Bowl(rate, seed) for rate in (1, 0.5, 2, 4, 8) for seed in (100, 101, 102)]
    confirming = [Bowl(rate, seed) for rate in (4, 1) for seed in (103, 104, 105)]
    assert done == [*trials, *confirming, *(Bowl(4, seed) for seed in range(4))]

    cell = Cell.of(study, store, "error", published=None)
    assert (cell.values, cell.diverged, cell.tuned) == ([0, 1, 2], 1, {"rate": 4})
    assert "on 1 CPU thread" in store.outcome(done[0])["made_with"]
    assert "too fast" in (store.folder(done[-1]) / "log.txt").read_text()
    store.file(done[-2]).write_text('{"err')
    assert list(scheduler.complete([study], store, ALONE)) == [done[-2]]


def test_trials_in_a_row_bound_the_forecast_from_below(tmp_path):
    study = Study(job=Bowl(), seeds=4, knobs=("rate",), trials=5)
    many = replace(ALONE, devices=ALONE.devices * 8)
    assert scheduler.forecast([study], Store(tmp_path), many) == (25, 80)


def test_workers_take_each_gpu_or_core(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)

    def chosen(*arguments):
        workers = scheduler.Workers.choose(*arguments)
        return " ".join(map(str, workers.devices)), workers.threads

    assert chosen(None, None, 99) == ("cuda:0 cuda:1", 4)
    assert chosen("cuda", 3, 99) == ("cuda:0 cuda:1 cuda:0", 2)
    assert chosen("cuda:1", None, 99) == ("cuda:1", 8)
    assert chosen("cpu", None, 99) == (" ".join(["cpu"] * 8), 1)
    assert chosen("cpu", None, 2) == ("cpu cpu", 4)


def test_a_table_shows_best_mean_spread_and_failures():
    rows = [
        Row("A", {"Error": Cell(values=[1, 2, 6], published=4.0)}, {"Time": duration(150)}),
        Row("B", {"Error": Cell(values=[0.09996], diverged=1)}),
        Row("C", {"Error": Cell(values=[], diverged=2)}),
        Row("D", {"Error": Cell(values=[1234.5])}),
    ]
    report = Report(heading="H", notes=[], tables=[Table("T", "N", rows)], figures={})
    assert report.markdown().splitlines()[-6:] == [
        "| Model | Error | Paper | Time |",
        "|---|---|---|---|",
        "| A | **1.00 / 3.00 ± 2.6** | 4.0 | 2.5 min |",
        "| B | 0.100 (1 diverged) |  |  |",
        "| C | diverged |  |  |",
        "| D | 1234 |  |  |",
    ]
    first, _, third, _ = csv.DictReader(io.StringIO(report.csv()))
    assert [float(first[key]) for key in ("best", "mean", "deviation")] == [1, 3, math.sqrt(7)]
    assert (first["values"], third["mean"], third["diverged"]) == ("1 2 6", "", "2")
