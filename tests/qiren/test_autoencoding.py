import csv
import json
import signal

import numpy as np
import pytest
import safetensors.torch
import scipy.spatial
import torch
from PIL import Image

import qiren
from qiren.dnnlib.data.labels import hold_out
from qiren.experiments.quanvolution import epochs_to_reach
from qiren.metrics import latents
from qiren.training.autoencoder import loop as autoencode

CLASSES = ["$\\frac{$", "_down"]  # Matplotlib would take the one for a formula and hide the other.


@pytest.fixture
def bars(tmp_path):
    """Noisy bars, 12 px: 32 to train on and 10 to test, which lie across or down by their class."""
    random = np.random.default_rng(0)
    for split, count in (("train", 32), ("test", 10)):
        for index in range(count):
            picture = random.integers(0, 60, (12, 12), np.uint8)
            (picture.T if index % 2 else picture)[random.integers(2) * 6 :][:4] = 230
            folder = tmp_path / "bars" / split / CLASSES[index % 2]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(folder / f"{index}.png")
    return tmp_path / "bars"


def files(folder):
    paths = sorted(folder.glob("*/*.png"))
    return paths, np.array([path.parent.name for path in paths])


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_bytes())


@pytest.fixture
def train(cli, bars, tmp_path, monkeypatch):
    def run(name, *flags, figures=False):
        with monkeypatch.context() as patch:
            if not figures:
                patch.setattr("qiren.training.autoencoder.folder._write_figures", lambda *_: None)
            done = cli("autoencode", "--data", bars, "--outdir", tmp_path / name, *flags)
        assert done[0] == 0, done
        return tmp_path / name

    return run


def test_it_learns_and_its_scores_are_those_of_the_saved_model(train, bars, cli):
    out = train("out", "--epochs=30", "--batch=16", "--latent=3", figures=True)
    assert {path.name for path in out.iterdir()} == {
        *("autoencoder.safetensors", "metrics.json"),
        *("reconstructions.png", "latents.png", "losses.png"),
    }
    model, metrics = qiren.load_autoencoder(out), metrics_in(out)
    (known, classes), (unseen, truth) = files(bars / "train"), files(bars / "test")
    targets = np.stack([np.asarray(Image.open(path)) for path in unseen]) / 255
    error = np.square(model.decode(model.encode(unseen))[..., 0] / 255 - targets).mean()
    assert metrics["mse"] == pytest.approx(error, rel=0.01) and error < targets.var(0).mean() / 3
    assert metrics["curve"][-1]["held_out_mse"] == pytest.approx(metrics["mse"], rel=1e-4)
    _, closest = scipy.spatial.KDTree(model.encode(known)).query(model.encode(unseen))
    assert metrics["neighbour_accuracy"] == (classes[closest] == truth).mean()
    assert model.quanvolution.gates() == qiren.Quanvolution().gates()
    assert json.loads(cli("info", out, "--json")[1])["scores"]["mse"] == metrics["mse"]


def test_only_the_classical_first_layer_trains_and_all_share_the_rest(train):
    def weights(name, *flags):
        folder = train(name, "--epochs=1", *flags)
        return safetensors.torch.load_file(folder / "autoencoder.safetensors")

    untrained = weights("start", "--encoder=classical", "--lr=0")
    assert torch.equal(weights("a", "--encoder=random")["first.weight"], untrained["first.weight"])
    assert (weights("b", "--encoder=classical")["first.weight"] != untrained["first.weight"]).all()
    assert torch.equal(weights("c", "--lr=0")["last.weight"], untrained["last.weight"])


@pytest.mark.parametrize("encoder", ["quantum", "random"])
def test_features_on_demand_give_the_same_run(train, encoder):
    flags = "--epochs=2", "--batch=8", f"--encoder={encoder}"
    ahead, late = (metrics_in(train(x, *flags, f"--{x}")) for x in ("precompute", "on-demand"))
    assert ahead["mse"] == pytest.approx(late["mse"], rel=1e-4)


def test_the_test_pictures_take_no_part_in_training(train, bars):
    before = train("before", "--epochs=2")
    for path in files(bars / "test")[0]:
        Image.new("L", (12, 12), 255).save(path)
    after, probes = train("after", "--epochs=2"), files(bars / "train")[0]
    assert metrics_in(before)["mse"] != metrics_in(after)["mse"]
    np.testing.assert_array_equal(
        *(qiren.load_autoencoder(x).encode(probes) for x in (before, after))
    )


def test_a_stopped_run_keeps_its_model(cli, photos, tmp_path, monkeypatch):
    batches = autoencode._batches

    def interrupted(*args):
        signal.raise_signal(signal.SIGTERM)
        return batches(*args)

    monkeypatch.setattr(autoencode, "_batches", interrupted)
    flags = "--data", photos, "--outdir", tmp_path / "out", "--latent=1"
    status, printed, said = cli("autoencode", *flags)
    assert status == 128 + signal.SIGTERM and "Stopped by SIGTERM after 1 epochs" in printed
    assert "10 colour pictures at 32 px, without classes; 2 are held out" in said
    model = qiren.load_autoencoder(tmp_path / "out")
    assert model.decode(model.encode(photos / "3.png")).shape == (1, 32, 32, 3)
    for mistake, cause in (
        (lambda: model.encode(np.zeros((20, 20, 3), np.uint8)), "put it in a list"),
        (lambda: model.encode(torch.zeros(20, 20).byte()), "put it in a list"),
        (lambda: model.encode([]), "no pictures"),
        (lambda: model.decode([1.0, 2.0]), r"shape \(count, 1\)"),
        (lambda: qiren.load(tmp_path / "out" / "autoencoder.safetensors"), "'autoencoder'"),
    ):
        with pytest.raises(qiren.UserError, match=cause):
            mistake()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--resolution=30", "multiple of 4"),
        ("--latent=0", "latent must be"),
        ("--encoder=random --layers=2", "--layers is for"),
        ("--epochs=0", "epochs must be"),
        ("--outdir=photos/out", "lies in --data"),
    ],
)
def test_mistakes_leave_nothing_behind(cli, photos, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    status, _, said = cli("autoencode", "--data=photos", "--outdir=out", *flags.split())
    assert status == 1 and cause in said and not list(tmp_path.rglob("out"))


def test_a_stored_model_of_format_1_still_opens(repository, within_a_level):
    folder = repository / "tests" / "fixtures" / "format1-autoencoder"
    model, expected = (
        qiren.load_autoencoder(folder),
        json.loads((folder / "values.json").read_bytes()),
    )
    picture = np.array(expected["picture"], np.uint8)
    np.testing.assert_allclose(model.encode([picture])[0], expected["latent"], atol=1e-4)
    within_a_level(model.decode([expected["latent"]])[0], expected["decoded"])


def test_nearest_neighbours_in_parts_and_far_from_the_origin(monkeypatch):
    monkeypatch.setattr(latents, "_DISTANCES_AT_ONCE", 1000)
    points, others = torch.rand(50, 2) + 300, torch.rand(400, 2) + 300
    expected = scipy.spatial.KDTree(others).query(points)[1]
    np.testing.assert_array_equal(latents.nearest(points, others), expected)


def test_convergence_is_read_between_the_points_of_a_curve():
    curve = [{"epochs": x, "held_out_mse": y} for x, y in ((1, 9), (2, 5), (4, 1), (5, 6))]
    assert [epochs_to_reach(curve, target) for target in (10, 5, 2)] == [1, 2, 3.5]


@pytest.mark.slow
def test_the_comparison_reports_its_runs_and_tunes_without_the_test_pictures(cli, bars, tmp_path):
    out, flags = tmp_path / "out", ["--seeds=2", "--trials=2", "--epochs=1", "--workers=1"]
    status, printed, _ = cli("reproduce", "quanvolution", "--data", bars, "--outdir", out, *flags)
    assert status == 0 and len(list(out.glob("quanvolution-*.png"))) == printed.count("![") == 3
    with (out / "quanvolution.csv").open(newline="") as file:
        cells = {(x["table"], x["row"], x["column"]): x for x in csv.DictReader(file)}
    cell = cells["Latent size 64", "random", "Accuracy, %"]
    runs = [metrics_in(out / "runs" / name) for name in cell["runs"].split()]
    assert float(cell["best"]) == 100 * max(run["neighbour_accuracy"] for run in runs)
    assert [run["settings"]["model"]["seed"] for run in runs] == [0, 1]
    trials = [metrics_in(folder)["data"] for folder in out.glob("runs/*-seed100-*")]
    assert [(x["training"], x["held_out"]) for x in trials] == [
        tuple(map(len, hold_out(range(32))))
    ] * 12

    known, unseen = (
        np.stack([np.ravel(Image.open(path)) for path in files(bars / split)[0]]) / 255
        for split in ("train", "test")
    )
    mean, axes = known.mean(0), np.linalg.svd(known - known.mean(0))[2][:2]
    error = np.square(((unseen - mean) @ axes.T @ axes + mean).clip(0, 1) - unseen).mean()
    linear = cells["Latent size 2", "PCA", "Test MSE"]
    assert float(linear["mean"]) == pytest.approx(1000 * error, rel=1e-3)
