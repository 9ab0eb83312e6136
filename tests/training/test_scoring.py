"""`train --metrics`, with a tiny network in the place of Inception."""

import json
import signal
import time
from functools import partial
from types import SimpleNamespace

import pytest
from PIL import Image

from qiren.metrics import evaluator
from qiren.metrics.features.extractor import Extractor
from qiren.networks.gan.model_file import load_snapshot
from qiren.training.gan import loop, progress

TRAIN = "train --device=cpu --resolution=16 --circuits=4 --hidden=8 --discriminator-width=8"
THREE_SNAPSHOTS = (*TRAIN.split(), "--batch=10", "--kimg=0.06", "--snap=1")
SCORED = ("--metrics=fid50k_full,kid,pr", "--samples=40")
FID = "fid40_full_inception"


@pytest.fixture(autouse=True)
def short_ticks(tiny_features, monkeypatch):
    monkeypatch.setattr(loop, "IMAGES_PER_TICK", 20)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("own_data", [True, False])
@pytest.mark.slow
def test_each_snapshot_is_scored_as_evaluate_would(cli, photos, tmp_path, tiny_features, own_data):
    run, data = tmp_path / "run", [f"--data={photos}"] * own_data
    status, output, _ = cli(*THREE_SNAPSHOTS, *SCORED, *data, "--outdir", run)
    assert status == 0 and output.count(f" kimg: {FID} ") == 3
    assert sum(tiny_features) == (10 if own_data else 100) + 3 * 40
    assert [line["kimg"] for line in lines(run / f"metric-{FID}.jsonl")] == [0.02, 0.04, 0.06]
    with Image.open(run / "curves.png") as curves:
        assert curves.size == (4 * 360, 2 * 320)

    assert cli("evaluate", "--network", run, *SCORED, "--device=cpu")[0] == 0  # It finds the data.
    logs = list(run.glob("metric-*.jsonl"))
    assert len(logs) == 4
    for log in logs:
        *_, during, after = lines(log)
        assert during.keys() == after.keys()
        for key in during.keys() - {"timestamp", "total_time", "sampling_time"}:
            assert during[key] == after[key]


@pytest.mark.slow
def test_scoring_leaves_the_training_alone(cli, tmp_path):
    for name, flags in (("plain", ["--metrics=none"]), ("scored", SCORED)):
        cli(*THREE_SNAPSHOTS, *flags, "--outdir", tmp_path / name)
    plain, scored = (tmp_path / name / "generator.safetensors" for name in ("plain", "scored"))
    assert plain.read_bytes() == scored.read_bytes()


@pytest.mark.parametrize(("metrics", "best_kimg"), [("fid,pr", 0.04), ("pr,fid", 0.02)])
@pytest.mark.slow
def test_the_best_by_the_first_metric_is_kept(cli, tmp_path, monkeypatch, metrics, best_kimg):
    distances, shares = iter([5.0, 3.0, 4.0]), iter([(0.9, 0.1), (0.2, 0.2), (0.1, 0.3)])
    monkeypatch.setattr(evaluator, "frechet_distance", lambda *_: next(distances))
    monkeypatch.setattr(evaluator, "precision_recall", lambda *_: next(shares))
    output = cli(
        *THREE_SNAPSHOTS, "--samples=40", "--metrics", metrics, "--outdir", tmp_path / "a"
    )[1]
    assert f"at {best_kimg} kimg: {tmp_path / 'a' / 'best.safetensors'}" in output

    cli(*THREE_SNAPSHOTS, f"--kimg={best_kimg}", "--outdir", tmp_path / "b")
    best, training = load_snapshot(tmp_path / "a" / "best.safetensors")
    assert training["kimg"] == best_kimg and FID in training["results"]
    for name, tensor in load_snapshot(tmp_path / "b")[0].state_dict().items():
        assert tensor.equal(best.state_dict()[name])


@pytest.mark.slow
def test_scoring_does_not_use_up_the_minutes(cli, tmp_path, monkeypatch):
    days = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 86_400 * len(days))
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(evaluator, "frechet_distance", lambda *_: days.append(1) or 1.0)
    log = cli(*THREE_SNAPSHOTS, *SCORED, "--minutes=60", "--outdir", tmp_path / "run")[2]
    assert log.endswith("images/s\n")  # The bar was closed.
    last = lines(tmp_path / "run" / "stats.jsonl")[-1]
    assert len(days) == 3 and last["kimg"] == 0.06 and last["seconds"] < 3600


def test_a_signal_cuts_scoring_short_and_keeps_the_generator(
    cli, tmp_path, monkeypatch, tiny_features
):
    run, extract = tmp_path / "run", Extractor.__call__

    def interrupted(*args):
        if (run / "generator.safetensors").exists():
            signal.raise_signal(signal.SIGTERM)
        return extract(*args)

    monkeypatch.setattr(Extractor, "__call__", interrupted)
    status, output, log = cli(*THREE_SNAPSHOTS, "--metrics=fid", "--outdir", run)
    assert status == 128 + signal.SIGTERM and "Stopped by SIGTERM" in output
    assert "0.02 kimg: saved, but not scored" in log
    assert "Measuring fid50k_full." in log and sum(tiny_features) == 100
    assert load_snapshot(run)[1]["kimg"] == 0.02
    assert not list(run.glob("metric-*")) and not (run / "best.safetensors").exists()


def test_a_failed_score_does_not_end_the_run(cli, tmp_path, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(evaluator, "kernel_distance", exhausted)
    monkeypatch.setattr(progress, "tqdm", partial(progress.tqdm, disable=True))  # TQDM_DISABLE=1
    status, output, log = cli(*THREE_SNAPSHOTS, *SCORED, "--outdir", tmp_path)
    assert status == 0 and log.count("not scored") == 3 and "Finished at 0.06 kimg" in output


def test_training_data_that_changed_is_not_used_unasked(cli, photos, tmp_path):
    run = tmp_path / "run"
    cli(*THREE_SNAPSHOTS, "--kimg=0.01", "--data", photos, "--outdir", run)
    (photos / "0.png").unlink()
    assert "now holds 9" in cli("evaluate", "--network", run, *SCORED)[2]
    photos.rename(tmp_path / "moved")
    assert "with --data" in cli("evaluate", "--network", run, *SCORED)[2]
    assert cli("evaluate", "--network", run, *SCORED, "--data", tmp_path / "moved")[0] == 0


def test_other_pictures_in_the_same_place_are_not_used_unasked(cli, photos, tmp_path):
    cli(*THREE_SNAPSHOTS, "--kimg=0.01", "--data", photos, "--outdir", tmp_path / "run")
    Image.new("RGB", (20, 20), "red").save(photos / "0.png")
    assert "holds other pictures" in cli("evaluate", "--network", tmp_path / "run", *SCORED)[2]


@pytest.mark.slow
def test_a_continued_run_makes_up_for_a_lost_score_and_keeps_its_best(cli, tmp_path, monkeypatch):
    distances = iter([3.0, None, 5.0, 4.0])

    def distance(*_):
        return next(distances) or signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(evaluator, "frechet_distance", distance)
    stopped = cli(*THREE_SNAPSHOTS, "--metrics=fid", "--samples=40", "--outdir", tmp_path)
    assert "Stopped by SIGTERM at 0.04" in stopped[1]
    assert "--samples is 9, and the run" in cli("train", "--outdir", tmp_path, "--samples=9")[2]
    for _ in range(2):  # The second finds nothing left to do.
        assert "was 3, at 0.02 kimg" in cli("train", "--outdir", tmp_path)[1]
    logged = lines(tmp_path / f"metric-{FID}.jsonl")
    assert [(x["kimg"], x["results"][FID]) for x in logged] == [(0.02, 3), (0.04, 5), (0.06, 4)]
    assert load_snapshot(tmp_path / "best.safetensors")[1]["kimg"] == 0.02
    assert cli("train", "--outdir", tmp_path, "--kimg=0.1", "--metrics=none")[0] == 0
    assert len(lines(tmp_path / f"metric-{FID}.jsonl")) == 3
