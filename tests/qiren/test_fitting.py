import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from qiskit import qasm3
from qiskit.quantum_info import Statevector

import qiren
from qiren.networks.gan.model_file import load_generator
from qiren.training.signal import loop as fitting

QUICK = ["--qubits=3", "--steps=20", "--device=cpu"]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fit(cli, tmp_path):
    def run(*args):
        status, _, log = cli("fit", *QUICK, *args, "--outdir=fit")
        assert status == 0, log
        return json.loads((tmp_path / "fit" / "metrics.json").read_text())

    return run


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_picture_is_measured_as_saved_and_renders_at_any_size(fit, cli, photos, noise):
    metrics = fit(photos / "0.png", "--batch=300", f"--noise={noise}")
    target, values = pixels(photos / "0.png"), qiren.load_fit("fit", "cpu").render()
    mse = np.square(values - (target / 127.5 - 1)).mean()
    assert [metrics["mse"], metrics["psnr"]] == pytest.approx([mse, 10 * np.log10(4 / mse)])
    assert metrics["parameters"] == 3 * (54 + 6) + 9 + 3 * 12
    assert metrics["seconds"] > 0 and metrics["simulator"] == "native"
    np.testing.assert_array_equal(pixels("fit/target.png"), target)
    reconstruction = pixels("fit/reconstruction.png")
    assert np.abs(reconstruction - (values.clip(-1, 1) + 1) * 127.5).max() <= 0.501
    assert pixels("fit/figure.png").std() > 0

    assert cli("render", "--model=fit", "--size=60", "--out=new/large.png")[0] == 0
    assert pixels("new/large.png").shape == (60, 150, 3)
    assert np.abs(pixels("new/large.png")[1::3, 1::3] - reconstruction).max() <= 1
    assert cli("render", "--model=fit/model.safetensors", "--size=7x9", "--out=odd.png")[0] == 0
    assert pixels("odd.png").shape == (9, 7, 3)


def test_a_sound_is_measured_as_saved_and_renders_at_any_rate(fit, cli):
    wave = 0.2 * np.sin(np.arange(2000) / 20)
    soundfile.write("tone.wav", wave, 1000, "FLOAT")
    metrics = fit("tone.wav", "--start=1", "--duration=0.25")
    (fitted, rate), target = soundfile.read("fit/reconstruction.wav"), wave[1000:1250]
    error = np.square(fitted - target).mean()
    expected = [error / np.abs(target).max() ** 2, 10 * np.log10(np.square(target).mean() / error)]
    assert [metrics["mse"], metrics["snr"], rate] == pytest.approx([*expected, 1000], rel=1e-4)
    for choice in ("--rate=3000", "--size=750"):
        assert cli("render", "--model=fit", choice, "--out=fine.wav")[0] == 0
        fine, rate = soundfile.read("fine.wav")
        assert rate == 3000
        np.testing.assert_allclose(fine[1::3], fitted, atol=1e-5)


def test_flags_reach_the_model(fit):
    metrics = fit(
        *["coffee", "--colour", "--size=6x4", "--circuits=2", "--depth=2", "--uploads=1"],
        *["--blocks=3", "--entangler=cnot", "--wiring=ring", "--normalisation=none", "--gain=0.7"],
        *["--bandwidth=3", "--lr=0.02", "--batch=8", "--seed=4", "--backend=torch"],
        *["--readout-error=0.1", "--shots=9", "--optimizer=soap"],
    )
    circuit = {"qubits": 3, "uploads": 1, "blocks": 3, "entangler": "cnot", "wiring": "ring"}
    circuit |= {"encoding": "z", "gates": [], "depolarizing": 0, "readout_error": 0.1, "shots": 9}
    layout = {"size": [6, 4], "channels": 3, "sample_rate": None, "peak": 1}
    layout |= {"frame_rate": None, "units": None}
    model = {"name": "qiren", "layout": layout, "depth": 2, "width": 6, "bandwidth": 3, "gain": 0.7}
    model |= {"normalisation": "none", "circuit": circuit, "noise": 0}
    assert metrics["settings"] == {
        "model": model,
        "rate": 0.02,
        "steps": 20,
        "batch": 8,
        "seed": 4,
        "schedule": "cosine",
        "optimizer": "soap",
    }
    assert (metrics["parameters"], metrics["simulator"]) == (18 + 42 + 21 + 4 * 54, "torch")


def test_more_shots_come_nearer_to_the_exact_values(fit):
    fit("camera", "--size=12")
    model = qiren.load_fit("fit", "cpu")
    exact = model.render()
    few, many = (np.square(model.render(shots=n) - exact).mean() for n in (10**4, 10**6))
    assert few / many == pytest.approx(100, rel=0.5)
    np.testing.assert_array_equal(model.render(shots=9), model.render(shots=9))
    np.testing.assert_array_equal(model.render(), exact)


def test_a_fit_is_a_differentiable_function(fit):
    fit("camera", "--size=4")
    model = qiren.load_fit("fit", "cpu")
    point = torch.tensor([0.25, -0.75], requires_grad=True)
    assert model(point).item() == pytest.approx(model.render()[0, 2, 0], abs=1e-5)
    (slope,) = torch.autograd.grad(model(point), point)
    steps = 1e-3 * torch.eye(2)
    differences = (model(point + steps) - model(point - steps))[:, 0] / 2e-3
    torch.testing.assert_close(slope, differences, atol=2e-3, rtol=0)


def run_export(folder, x):
    """Each layer's <Z> from Qiskit, (circuits, qubits), and the index."""
    index = json.loads((folder / "circuits.json").read_text())
    for layer in index["layers"]:
        angles = (layer["weight"] @ np.ravel(x) + layer["bias"]).reshape(len(layer["circuits"]), -1)
        x = []
        for name, own in zip(layer["circuits"], angles, strict=True):
            circuit = qasm3.load(folder / name).remove_final_measurements(inplace=False)
            state = Statevector(circuit.assign_parameters(own))
            x.append([state.probabilities([qubit]) @ [1, -1] for qubit in range(len(own))])
    return np.array(x), index


@pytest.mark.parametrize("flags", [["--circuits=2", "--depth=2"], ["--model=pure"]])
def test_an_exported_fit_gives_its_values_in_qiskit(fit, cli, tmp_path, flags):
    fit("astronaut", "--colour", "--size=8", *flags)
    assert cli("export", "--model=fit", "--outdir=qasm")[0] == 0
    values, index = run_export(tmp_path / "qasm", [0.3, -0.6])
    found = index["output"]["weight"] @ values.ravel() + index["output"]["bias"]
    expected = qiren.load_fit("fit", "cpu")(torch.tensor([0.3, -0.6]))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_an_exported_array_keeps_its_units_in_qiskit(fit, cli, tmp_path):
    np.save("a.npy", 50 + 9 * np.random.default_rng(0).random((5, 9, 2)))
    fit("a.npy", "--depth=1")
    assert cli("export", "--model=fit", "--outdir=qasm")[0] == 0
    values, index = run_export(tmp_path / "qasm", [1, 7])
    found = index["output"]["weight"] @ values.ravel() + index["output"]["bias"]
    np.testing.assert_allclose(found, np.load("fit/reconstruction.npy")[1, 7], atol=1e-3)


def test_a_generators_front_end_is_exported_and_plotted(cli, model_file, tmp_path):
    assert cli("export", "--network", model_file, "--outdir=qasm")[0] == 0
    values, _ = run_export(tmp_path / "qasm", [0.3, -0.6])
    expected = load_generator(model_file).frontend(torch.tensor([[0.3, -0.6]]))[0]
    np.testing.assert_allclose(values[:, 0], expected, atol=1e-5)
    assert cli("spectrum", "--network", model_file, "--out=plots/spectrum.png")[0] == 0
    assert pixels("plots/spectrum.png").std() > 0


def test_a_stop_signal_saves_the_fit_so_far(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "draw_noise", lambda _: signal.raise_signal(signal.SIGTERM))
    status, output, _ = cli("fit", "camera", *QUICK, "--steps=1000", "--outdir=fit")
    assert status == 143 and "Stopped by SIGTERM after 10 steps" in output
    assert json.loads((tmp_path / "fit" / "metrics.json").read_text())["steps"] == 10
    assert qiren.load_fit("fit").render().shape == (32, 32, 1)


def test_a_running_fit_holds_its_folder_and_a_killed_one_frees_it(cli, fit, repository, tmp_path):
    endless = ["fit", "camera", *QUICK, "--steps=100000000", f"--outdir={tmp_path / 'fit'}"]
    command = [sys.executable, "-m", "qiren", *endless]
    with subprocess.Popen(command, cwd=repository, stderr=subprocess.DEVNULL) as job:
        try:
            while not (tmp_path / "fit" / ".qiren.lock").exists():
                assert job.poll() is None
                time.sleep(0.05)
            assert "another job is running" in cli("fit", "coffee", *QUICK, "--outdir=fit")[2]
        finally:
            job.kill()
    fit("camera", "--size=4")
    assert len([*(tmp_path / "fit").iterdir()]) == 5
    assert "already holds" in cli("fit", "coffee", *QUICK, "--outdir=fit")[2]


def test_a_fit_keeps_its_precision_whatever_the_callers(fit):
    fit("camera", "--size=4", "--model=pure")
    model, points = qiren.load_fit("fit", "cpu"), torch.rand(5, 2).double()
    with torch.autocast("cpu"):
        found = model(points)
    torch.testing.assert_close(found, model(points.float()))


@pytest.mark.parametrize("name", ["qiren", "pure", "siren", "rff", "tanh"])
def test_fits_of_format_1_keep_their_values(repository, name):
    fixtures = repository / "tests" / "fixtures" / "format1-fits"
    expected = json.loads((fixtures / "values.json").read_text())[name]
    # The centres of that coarse grid are among the points of one that is 33 times as fine.
    *sides, _ = (33 * side for side in np.shape(expected))
    fine = qiren.load_fit(fixtures / f"{name}.safetensors", "cpu").render(
        sides[::-1] if len(sides) == 2 else sides[0]
    )
    found = fine[(slice(16, None, 33),) * len(sides)]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_coarser_render_does_not_alias(cli):
    time, stripes = np.arange(400), np.tile(np.uint8([255, 0]), (12, 6))
    soundfile.write("high.wav", np.sin(2 * np.pi * 0.2 * time) / 2, 8000)
    Image.fromarray(stripes).save("stripes.png")
    for source, size, bandwidth in (("high.wav", 100, 300), ("stripes.png", 4, 30)):
        flags = ("--model=siren", "--width=64", "--depth=2", f"--bandwidth={bandwidth}")
        cli("fit", source, *flags, "--steps=200", "--lr=0.002", f"--outdir={source}.fit")
        fitted = qiren.load_fit(f"{source}.fit")
        assert fitted.render().std() > 0.6 and fitted.render(size).std() < 0.15


def write_notes(samples):
    """Two notes, one after the other, of 300 and 450 cycles over the whole sound."""
    place = np.arange(samples) / samples
    notes = np.sin(2 * np.pi * np.where(place < 0.5, 300, 450) * place)
    soundfile.write("notes.wav", notes / 2, 8000)


def test_a_longer_sound_gets_a_model_that_can_hold_it(cli):
    write_notes(8000)
    found = qiren.fit("notes.wav", steps=300, device="cpu").metrics
    assert found["snr"] > 10 and 4000 <= found["parameters"] < 4600
    assert found["explained"] == pytest.approx(1 - 10 ** (-found["snr"] / 10), abs=1e-3)


def test_a_sirens_rate_falls_so_that_its_phases_can_settle():
    write_notes(8000)
    settings = qiren.fit("notes.wav", model="siren", steps=1, bandwidth=5000).metrics["settings"]
    assert settings["rate"] == pytest.approx(4e-5)


def test_the_papers_signals_keep_its_model_and_flags_outrank_the_signal():
    assert qiren.fit("camera", steps=1).metrics["parameters"] == 657
    model = qiren.fit("camera", size=64, steps=1, circuits=2, bandwidth=3).metrics["settings"][
        "model"
    ]
    assert (model["width"], model["bandwidth"]) == (16, 3)


def test_a_fit_that_explains_nothing_fails_and_keeps_its_files(cli, caplog):
    write_notes(8000)
    hopeless = {"model": "tanh", "width": 2, "bandwidth": 0.1, "steps": 100}
    flags = (f"--{name}={value}" for name, value in hopeless.items())
    status, _, log = cli("fit", "notes.wav", *flags, "--outdir=fit")
    assert status == 1 and "Error: the fit explains 0% of the signal's variance" in log
    assert qiren.load_fit("fit").render().shape == (8000, 1)
    caplog.clear()
    qiren.fit("notes.wav", **hopeless)
    assert "explains 0%" in caplog.text


def test_an_unfinished_fit_from_before_signals_set_the_size_goes_on(cli, monkeypatch):
    command = "fit", "camera", "--size=64", "--steps=20", "--outdir=fit"
    with monkeypatch.context() as earlier:
        earlier.setattr("qiren.training.signal.folder.sized", lambda _, __, flags: flags)
        earlier.setattr(fitting, "draw_noise", lambda _: signal.raise_signal(signal.SIGTERM))
        assert cli(*command)[0] == 143
    status, output, _ = cli(*command)
    assert status == 0 and "657 parameters" in output and "after 20 steps" in output
