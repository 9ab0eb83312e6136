"""What a run in a folder accepts and refuses, and starting from another run's weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import qiren
from qiren.dnnlib.locks import claim
from qiren.networks.gan.model_file import save_generator
from qiren.networks.storage import with_prefix
from qiren.training.gan.checkpoint import Checkpoint, checkpoints_in, read_latest
from qiren.training.gan.losses.relativistic import Relativistic

SMALL = ("--device=cpu", "--resolution=16", "--circuits=4", "--hidden=8", "--discriminator-width=8")
SMALL += ("--batch=32",)


@pytest.fixture
def run(cli, photos, tmp_path):
    run = tmp_path / "run"
    assert cli("train", *SMALL, "--data", photos, "--outdir", run, "--kimg=0.1")[0] == 0
    return run


@pytest.fixture
def refusal(cli, run):
    """The one line with which a command is refused. It must leave the run as it is."""

    def of(*flags):
        before = {path: path.read_bytes() for path in run.iterdir()}
        status, output, log = cli("train", "--outdir", run, "--device=cpu", *flags)
        assert {path: path.read_bytes() for path in run.iterdir()} == before
        (line,) = (output + log).splitlines()
        assert status == 1
        return line

    return of


def test_a_contradiction_is_refused_by_name(refusal, run, model_file):
    for flag, cause in {
        "--preset=paper": "--preset is paper, and the run in",
        "--batch=16": "--batch is 16",
        "--seed=1": "--seed is 1",
        "--resolution=32": "has 16",
        "--frontend=rff": "has qiren",
        "--circuits=5": "--circuits or --frontend-width is 5",
        "--hidden=8,8": "--hidden is 8,8",
        "--rank=full": "--rank is full",
        "--mirror=1": "--mirror is True",
        "--bits=12": "--bits is 12",
        "--frontend-lr-scale=1": "--frontend-lr-scale is 1",
        "--qubits=3": "--qubits is 3",
        "--kimg=0.09": "less than the 0.128",
        f"--resume={model_file}": "--resume starts a new run",
    }.items():
        assert cause in refusal(flag)


def test_the_saved_preset_wins_over_the_machines(cli, run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (80 * 2**30,) * 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    found = json.loads(cli("train", "--outdir", run, "--dry-run")[1])
    assert (found["device"], found["preset"], found["batch"]) == ("cuda", "quick", 32)


@pytest.mark.slow
def test_other_data_is_refused_and_the_same_data_is_found_anywhere(
    cli, run, refusal, photos, tmp_path
):
    moved, packed = photos.rename(tmp_path / "moved"), tmp_path / "packed.zip"
    assert "are gone; give them with --data" in refusal()
    cli("dataset", "--source", moved, "--dest", packed, "--resolution=16")
    for data in (packed, moved):
        assert cli("train", "--outdir", run, "--data", data)[0] == 0
    assert cli("train", "--outdir", run)[0] == 0
    Image.new("RGB", (16, 16), "red").save(moved / "0.png")
    assert "--data must be the run's own" in refusal()
    (moved / "0.png").unlink()
    assert "now holds 9 pictures" in refusal()


def test_two_trainers_cannot_share_a_folder(run, refusal, cli, tmp_path):
    with claim(run / ".train.lock", ""):
        assert "another trainer is running" in refusal()
    with claim(tmp_path / "new" / ".train.lock", ""):
        assert "another trainer is running" in cli("train", "--outdir", tmp_path / "new")[2]


def test_other_files_in_a_run_stay(cli, run):
    names = ("notes.txt", "checkpoint-000000000-keep.safetensors", "checkpoint-5.safetensors")
    for name in names:
        (run / name).write_text("mine")
    for kimg in (0.2, 0.3):
        cli("train", "--outdir", run, "--kimg", kimg)
    assert list(checkpoints_in(run)) == [320, 224]
    assert all((run / name).read_text() == "mine" for name in names)


def test_a_run_is_never_started_again_for_want_of_a_checkpoint(run, refusal):
    newest, older = checkpoints_in(run).values()
    newest.write_bytes(newest.read_bytes().replace(b'version\\": 7', b'version\\": 8'))
    assert "upgrade QIREN" in refusal()
    for path in (newest, older):
        path.write_text("rot")
    assert "has no whole checkpoint" in refusal()
    for path in (newest, older):
        path.unlink()
    assert "start from its generator with --resume" in refusal()


def test_a_checkpoint_in_the_wrong_place_harms_nothing(cli, run, refusal, photos, tmp_path):
    other = tmp_path / "other"
    cli("train", *SMALL, "--data", photos, "--outdir", other, "--kimg=0.2", "--seed=1")
    stranger = Path(shutil.copy(checkpoints_in(other)[224], run))
    assert "checkpoints of different runs" in refusal()
    stranger = stranger.rename(run / "checkpoint-000999999.safetensors")
    assert "is from 224 images" in refusal()
    for path in checkpoints_in(run).values():
        path.unlink()
    shutil.copy(checkpoints_in(other)[224], run)
    assert "copy it into an empty folder" in refusal()


def test_divergence_keeps_the_last_good_checkpoint(cli, tmp_path, monkeypatch):
    factors = iter([1] * 8 + [torch.nan] * 8)
    monkeypatch.setattr(
        Relativistic, "generator_loss", lambda self, logits, batch: -logits.mean() * next(factors)
    )
    status, _, log = cli("train", *SMALL, "--outdir", tmp_path, "--batch=500", "--snap=1")
    assert status == 1
    assert f"--glr below {0.03 * (60 / 68) ** 0.5:.2g} and --dlr below 0.045" in log
    assert "diverged by 8 kimg: " in log and "from 4 kimg is kept" in log
    saved = read_latest(tmp_path)
    assert saved.images_seen == 4000 and all(x.isfinite().all() for x in saved.state.values())
    assert qiren.load(tmp_path).generate(0).std() > 0


def test_weights_that_are_not_finite_are_never_saved(cli, run, monkeypatch):
    # The loss itself is finite; its gradient is not.
    monkeypatch.setattr(
        Relativistic, "generator_loss", lambda self, logits, batch: (0 * logits).sqrt().sum()
    )
    assert "is not finite" in cli("train", "--outdir", run, "--kimg=0.16")[2]
    assert max(checkpoints_in(run)) == 128


@pytest.mark.parametrize("name", ["", "checkpoint-000000128.safetensors", "generator.safetensors"])
@pytest.mark.slow
def test_resume_starts_a_new_run_from_the_weights(cli, run, tmp_path, name):
    new, old = tmp_path / "new", read_latest(run).state
    command = ("train", "--resume", run / name, "--outdir", new, "--glr=0", "--dlr=0", "--batch=4")
    assert cli(*command, "--device=cpu", "--kimg=0.008")[0] == 0  # On the grey built-in faces.
    found = read_latest(new)
    assert (found.images_seen, found.plan.preset) == (8, "quick")
    assert found.state["adam.generator.layers.0.bias.step"] == 2

    whole = name != "generator.safetensors"
    expected = with_prefix(old, "generator." if whole else "average.")
    torch.testing.assert_close(with_prefix(found.state, "generator."), expected, atol=0, rtol=0)
    assert found.state["discriminator.1.weight"].equal(old["discriminator.1.weight"]) == whole
    shutil.rmtree(run)
    assert "Continuing from 0.008" in cli(*command, "--kimg=0.02")[2]


def test_a_grey_model_cannot_go_on_in_colour(cli, photos, tmp_path):
    cli("train", *SMALL, "--outdir", tmp_path / "grey", "--kimg=0.01")
    flags = ("--resume", tmp_path / "grey", "--data", photos, "--outdir", tmp_path / "new")
    assert "draws in grey" in cli("train", *flags)[2]


@pytest.mark.parametrize(("version", "limit"), [(1, 0), (2, 1)])
def test_a_released_checkpoint_gives_the_same_pictures_and_goes_on(
    cli, repository, tmp_path, version, limit
):
    stored = repository / "tests" / "fixtures" / f"format{version}-run"
    run = shutil.copytree(stored, tmp_path / "run")
    ((images, path),) = checkpoints_in(run).items()
    assert Checkpoint.read(path).log.records[-1]["kimg"] == images / 1000 == 0.2
    assert Checkpoint.read(path).plan.settings.bandwidth_limit == limit
    flags = ("--device=cpu", "--precision=fp32", "--kimg=0.24")
    for network, picture in ((path, "at-200.png"), (run, "at-240.png")):
        if network == run:
            assert cli("train", "--outdir", run, *flags)[0] == 0
        found = np.hstack(qiren.load(network).generate(range(4)))[..., 0]
        np.testing.assert_allclose(found, np.asarray(Image.open(stored / picture), int), atol=1)


def test_resuming_says_when_it_will_clip_circuits(cli, make_generator, tmp_path):
    generator, file = make_generator(), tmp_path / "generator.safetensors"
    for gain, clipped in ((2.4, False), (-2.5, True)):
        generator.frontend.linear.gain.data.fill_(gain)
        save_generator(file, generator, {})
        assert ("clipped" in cli("train", "-n", "--resume", file)[2]) == clipped
