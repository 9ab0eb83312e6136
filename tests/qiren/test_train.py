import json
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import qiren
from qiren.networks.gan.model_file import load_generator
from qiren.networks.storage import with_prefix
from qiren.training.gan.checkpoint import read_latest
from qiren.training.gan.losses.relativistic import Relativistic

SMALL = ("--device=cpu", "--resolution=16", "--circuits=4", "--hidden=8", "--discriminator-width=8")


def records(run):
    return [json.loads(line) for line in (run / "stats.jsonl").read_text().splitlines()]


def test_a_run_leaves_its_files(cli, photos, tmp_path):
    run = tmp_path / "new" / "run"
    status, _, log = cli(
        "train", *SMALL, "--data", photos, "--outdir", run, "--kimg=4.5", "--batch=250", "--snap=1"
    )
    assert status == 0
    assert "images/s" in log and "left" in log
    assert {path.name for path in run.iterdir()} == {
        *("settings.json", "stats.jsonl", "reals.png", "curves.png", "generator.safetensors"),
        *("fakes000004.png", ".train.lock"),
        *("generator-000004000.safetensors", "generator-000004500.safetensors"),
        *("checkpoint-000004000.safetensors", "checkpoint-000004500.safetensors"),
    }
    assert [record["kimg"] for record in records(run)] == [4, 4.5]
    settings = json.loads((run / "settings.json").read_text())
    assert (settings["preset"], settings["batch"], settings["pictures"]) == ("quick", 250, 10)
    grid = np.asarray(Image.open(run / "fakes000004.png"), int)
    np.testing.assert_allclose(qiren.load(run).generate(1)[0], grid[:16, 16:32], atol=1)
    assert str(tmp_path).encode() not in (run / "generator.safetensors").read_bytes()


def test_the_saved_generator_is_the_average_with_its_own_mean_style(cli, tmp_path):
    cli("train", *SMALL, "--outdir", tmp_path, "--batch=4", "--kimg=0.15")
    saved, state = load_generator(tmp_path), read_latest(tmp_path).state
    torch.testing.assert_close(
        saved.stored_tensors(), with_prefix(state, "average."), atol=0, rtol=0
    )
    assert not torch.equal(saved.layers[0].weight, state["generator.layers.0.weight"])
    mean_style = saved.mapping.style(torch.randn(50_000, saved.config.latent_size)).mean(0)
    torch.testing.assert_close(saved.mapping.w_avg, mean_style, atol=0.06, rtol=0)


def test_a_damaged_picture_stops_the_job_before_training(cli, photos, tmp_path):
    (photos / "4.png").write_text("cut")
    command = ("train", *SMALL, "--data", photos, "--outdir", tmp_path / "run", "--kimg=0.01")
    assert "cannot read 4.png" in cli(*command)[2] and not (tmp_path / "run").exists()
    assert "Skipped 4.png" in (log := cli(*command, "--skip-bad")[2]) and "9 colour" in log
    assert cli("train", "--outdir", tmp_path / "run", "--kimg=0.05")[0] == 0  # It is remembered.


def test_without_data_it_uses_the_builtin_faces_and_says_so(cli, tmp_path):
    status, _, log = cli("train", *SMALL, "--outdir", tmp_path, "--minutes=0.005")
    assert status == 0
    assert "built-in faces" in log
    assert records(tmp_path)[-1]["seconds"] >= 0.3
    assert qiren.load(tmp_path).generate(0).shape == (1, 16, 16, 1)


def test_the_same_command_writes_the_same_model(cli, photos, tmp_path):
    for name in "ab":
        cli("train", *SMALL, "--data", photos, "--outdir", tmp_path / name, "--kimg=0.1")
    first, second = ((tmp_path / name / "generator.safetensors").read_bytes() for name in "ab")
    assert first == second


def test_every_flag_reaches_its_setting_and_a_dry_run_writes_nothing(cli, tmp_path):
    flags = (
        "--preset=paper --kimg=1.5 --minutes=3 --resolution=24 --seed=5 --snap=7 --circuits=9 "
        "--bandwidth=2.5 --qubits=3 --uploads=4 --blocks=1 --entangler=cz --wiring=ring "
        "--encoding=y --depolarizing=0.01 --readout-error=0.02 --shots=30 "
        "--activation=sine --hidden=7,5 --rank=full --latent-size=11 --mapping-layers=3 "
        "--discriminator=light --discriminator-width=40 --batch=6 --glr=0.1 --dlr=0.2 --gamma=0.3 "
        "--pl-weight=0.4 --mixing=0.5 --ema-kimg=0.6 --mirror=1 --aug=fixed --p=0.7 --dry-run "
        "--frontend-lr-scale=0.8 --optimizer=soap --warmup-kimg=2 --anneal-kimg=30 --held-out=17 "
        "--augpipe=shift"
    )
    status, output, _ = cli("train", "--outdir", tmp_path / "run", *flags.split())
    assert status == 0
    assert not list(tmp_path.iterdir())
    circuit = {"qubits": 3, "uploads": 4, "blocks": 1, "entangler": "cz", "wiring": "ring"}
    circuit |= {"encoding": "y", "depolarizing": 0.01, "readout_error": 0.02, "shots": 30}
    circuit |= {"gates": []}
    expected = {
        **{"kimg": 1.5, "minutes": 3, "seed": 5, "snap": 7, "batch": 6, "mirror": True},
        **{"generator_rate": 0.1, "discriminator_rate": 0.2, "gamma": 0.3, "pl_weight": 0.4},
        **{"mixing": 0.5, "ema_kimg": 0.6, "discriminator": {"name": "light", "width": 40}},
        "frontend_rate_scale": 0.8,
        "augment": {
            "mode": "fixed",
            "p": 0.7,
            "target": 0.6,
            "ramp_kimg": 500,
            "pipeline": "shift",
        },
        **{"optimizer": "soap", "warmup_kimg": 2, "anneal_kimg": 30, "held_out": 17},
        "generator": {
            **{"resolution": 24, "channels": 1, "latent_size": 11, "mapping_layers": 3},
            **{"mapping_rate": 0.01, "hidden": [7, 5], "rank": None, "activation": "sine"},
            **{"architecture": "inr", "cond": False, "classes": [], "class_counts": []},
            "frontend": {"name": "qiren", "width": 9, "bandwidth": 2.5, "circuit": circuit},
        },
    }
    assert json.loads(output).items() >= expected.items()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"preset": "quality", "device": "cuda", "minutes": None}),
        ("--device=cpu", {"preset": "quick", "kimg": None, "minutes": 10}),
        ("--device=cpu --kimg=9000", {"kimg": 9000, "minutes": None}),
        ("--device=cpu --minutes=90", {"kimg": None, "minutes": 90}),
        ("--preset=paper --minutes=90", {"kimg": 6048, "minutes": 90}),
        ("--preset=paper --mirror", {"mirror": True}),
        ("--preset=quick --mirror 0", {"mirror": False}),
    ],
)
def test_defaults_on_a_machine_with_a_gpu(cli, monkeypatch, flags, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (80 * 2**30,) * 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    _, output, _ = cli("train", *flags.split(), "--dry-run")
    assert json.loads(output).items() >= expected.items()


@pytest.mark.parametrize("name", ["generator.safetensors", "settings.json", "fakes000120.png"])
def test_someone_elses_files_are_never_overwritten(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    status, _, log = cli("train", "--outdir", tmp_path, "--kimg=0.01")
    assert status == 1
    assert f"already holds {name}" in log
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_a_run_that_fails_before_saving_can_be_tried_again(cli, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    command = ("train", *SMALL, "--outdir", tmp_path, "--kimg=0.01")
    with monkeypatch.context() as patch:
        patch.setattr(
            Relativistic,
            "generator_loss",
            lambda self, _, batch: torch.empty(2**60, dtype=torch.uint8),
        )
        assert "out of memory" in cli(*command)[2]
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", ".train.lock"}
    assert cli(*command)[0] == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.slow
def test_an_interrupted_train_py_saves_its_generator(repository, tmp_path, wait_until, name):
    number = signal.Signals[name]
    heed = partial(signal.signal, number, signal.SIG_DFL)  # The tests may run under nohup.
    command = [sys.executable, repository / "train.py", *SMALL, "--outdir", tmp_path, "--minutes=2"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True, preexec_fn=heed
    ) as job:
        wait_until(lambda: (tmp_path / "reals.png").exists() and records(tmp_path))
        job.send_signal(number)
        output, log = job.communicate(timeout=60)
    assert job.returncode == 128 + number
    assert f"Stopped by {number.name}" in output and "Traceback" not in log
    assert qiren.load(tmp_path).resolution == 16
