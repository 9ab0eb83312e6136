"""A run that is stopped, killed or starved of disk ends as one that was left alone."""

import errno
import itertools
import json
import os
import random
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import qiren
from qiren.training.gan import loop, progress
from qiren.training.gan.checkpoint import checkpoints_in, read_latest

# Every kind of state is in use. ADA's target is one at which its strength moves.
FLAGS = (
    "--device=cpu --resolution=16 --circuits=4 --hidden=8,8 --latent-size=16 --batch=8 --snap=8 "
    "--mirror=1 --discriminator-width=16 --gamma=1 --pl-weight=2 --mixing=0.9 --aug=ada --target=0"
)
TICK = 60


@pytest.fixture(autouse=True)
def short_ticks(monkeypatch):
    monkeypatch.setattr(loop, "IMAGES_PER_TICK", TICK)


@pytest.fixture
def command(photos, tmp_path):
    def of(name, kimg):
        return [
            "train",
            *FLAGS.split(),
            f"--data={photos}",
            f"--outdir={tmp_path / name}",
            f"--kimg={kimg}",
        ]

    return of


def train_saving_every_step(args):
    loop.IMAGES_PER_TICK, loop.SECONDS_BETWEEN_CHECKPOINTS = TICK, 0
    qiren.main(args)


def saved_images(run):
    return max(checkpoints_in(run), default=-1)


def log_without_times(run):
    lines = (run / "stats.jsonl").read_text().splitlines()
    return [json.loads(line) | {"seconds": 0} for line in lines]


def assert_same_state(run, unbroken):
    found, expected = (read_latest(folder) for folder in (run, unbroken))
    assert (found.images_seen, found.plan) == (expected.images_seen, expected.plan)
    torch.testing.assert_close(found.state, expected.state, atol=0, rtol=0)
    name = "generator.safetensors"
    assert (run / name).read_bytes() == (unbroken / name).read_bytes()


def assert_same_run(run, unbroken):
    assert_same_state(run, unbroken)
    assert log_without_times(run) == log_without_times(unbroken)
    names = [{p.name for p in f.iterdir() if "checkpoint" not in p.name} for f in (run, unbroken)]
    # Each call that was cut short has also kept the generator at which it ended.
    assert names[0] >= names[1] and all(x.startswith("generator-") for x in names[0] - names[1])
    for file in (*unbroken.glob("*s[0-9]*.png"), *unbroken.glob("generator-*")):
        assert (run / file.name).read_bytes() == file.read_bytes()


@pytest.mark.slow
def test_after_sigterm_the_folder_alone_continues_bit_for_bit(
    cli, command, tmp_path, start_process, wait_until
):
    run = tmp_path / "run"
    job = start_process(train_saving_every_step, command("run", 0.8))
    wait_until(lambda: saved_images(run) >= 100)
    job.terminate()
    job.join()
    assert job.exitcode == 128 + signal.SIGTERM and saved_images(run) < 800
    before = (run / "stats.jsonl").read_text()

    assert "Continuing from" in cli("train", "--outdir", run, "--device=cpu")[2]
    cli(*command("unbroken", 0.8))
    assert_same_state(run, tmp_path / "unbroken")
    assert read_latest(run).state["augment.strength"] > 0
    after = (run / "stats.jsonl").read_text()
    seconds = [json.loads(line)["seconds"] for line in after.splitlines()]
    assert after.startswith(before) and seconds == sorted(seconds)


@pytest.mark.slow
def test_after_kills_at_random_moments_it_ends_bit_for_bit(
    cli, command, tmp_path, start_process, wait_until
):
    run, chance, kills = tmp_path / "run", random.Random(0), 0
    while True:
        job, before = start_process(train_saving_every_step, command("run", 1.2)), saved_images(run)
        if kills % 3 and before >= 0:  # Two of three land in training, the others in its start.
            wait_until(lambda: saved_images(run) > before or not job.is_alive())  # noqa: B023
        time.sleep(chance.uniform(0, 0.15 + 0.2 * (kills % 3 == 0) + (before < 0) * kills / 10))
        job.kill()
        job.join()
        assert job.exitcode in (0, -signal.SIGKILL)
        if job.exitcode == 0 or (kills := kills + 1) == 15:
            break
    assert kills >= 3 and saved_images(run) > 0
    assert cli(*command("run", 1.2))[0] == 0
    cli(*command("unbroken", 1.2))
    assert_same_run(run, tmp_path / "unbroken")
    assert len(checkpoints_in(run)) <= 3


@pytest.mark.slow
def test_a_disk_that_fills_at_any_write_loses_nothing(cli, command, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    cli(*command("unbroken", 0.016))
    replace = Path.replace
    for room in itertools.count():
        writes = itertools.count()

        def replace_until_full(partial, path, room=room, writes=writes):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return replace(partial, path)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_until_full)
            status, _, log = cli(*command(f"run{room}", 0.016))
        if status == 0:
            break
        assert "No space left" in log
        assert cli(*command(f"run{room}", 0.016))[0] == 0
        assert_same_run(tmp_path / f"run{room}", tmp_path / "unbroken")
    assert room >= 10


def train_within_a_file_size(args, size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    qiren.main(args)


@pytest.mark.slow
def test_a_checkpoint_that_is_cut_off_in_the_writing_replaces_nothing(
    cli, command, tmp_path, start_process
):
    cli(*command("run", 0.04))
    before = {path: path.read_bytes() for path in checkpoints_in(tmp_path / "run").values()}
    job = start_process(train_within_a_file_size, command("run", 0.08), 20_000)
    job.join()
    assert job.exitcode == 1 and not list(tmp_path.glob("run/*.partial"))
    assert {path: path.read_bytes() for path in checkpoints_in(tmp_path / "run").values()} == before


def train_until_nobody_reads_the_log(args):
    reader, writer = os.pipe()
    sys.stdout, sys.stderr = (os.fdopen(os.dup(writer), "w", buffering=1) for _ in range(2))
    update = progress.Progress.update

    def interrupted(self, images_seen):  # As Ctrl-C does to `qiren train | tee`.
        os.close(reader)
        signal.raise_signal(signal.SIGINT)
        update(self, images_seen)

    progress.Progress.update = interrupted
    qiren.main(args)


def test_ctrl_c_saves_though_it_has_killed_the_logs_reader(command, tmp_path, start_process):
    job = start_process(train_until_nobody_reads_the_log, command("run", 1))
    job.join()
    assert job.exitcode == 128 + signal.SIGINT and saved_images(tmp_path / "run") == 8


@pytest.mark.slow
def test_a_larger_kimg_extends_a_run_and_minutes_hold_for_one_call(
    cli, command, tmp_path, monkeypatch
):
    run = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count().__next__))
        assert "continues the run" in cli(*command("run", 0.1), "--minutes=0.1")[1]
    assert 0 < saved_images(run) < 104
    cli("train", "--outdir", run, "--device=cpu")
    assert saved_images(run) == 104
    assert "a larger --kimg extends it" in cli(*command("run", 0.1))[2]
    cli("train", "--outdir", run, "--device=cpu", "--kimg=0.3")
    cli(*command("unbroken", 0.3))
    assert_same_state(run, tmp_path / "unbroken")


@pytest.mark.slow
def test_a_run_with_held_out_pictures_continues_bit_for_bit(cli, command, tmp_path):
    many = tmp_path / "many.npy"
    np.save(many, np.random.default_rng(0).integers(0, 256, (800, 16, 16, 3), np.uint8))
    for name, kimg in (("run", 0.12), ("run", 0.3), ("unbroken", 0.3)):
        assert cli(*command(name, kimg), "--data", many)[0] == 0
    assert_same_state(tmp_path / "run", tmp_path / "unbroken")
    assert log_without_times(tmp_path / "run") == log_without_times(tmp_path / "unbroken")
    assert all("held_out_logit" in record for record in log_without_times(tmp_path / "run"))


@pytest.mark.parametrize("damage", ["cut", "flipped bit", "empty"])
@pytest.mark.slow
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    cli, command, tmp_path, monkeypatch, damage
):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    cli(*command("run", 0.08))
    assert list(checkpoints_in(tmp_path / "run")) == [80, 72]
    newest = checkpoints_in(tmp_path / "run")[80]
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes({"cut": content[:-5], "flipped bit": content, "empty": b""}[damage])
    assert "Going back to checkpoint-000000072" in cli(*command("run", 0.1))[2]
    cli(*command("unbroken", 0.1))
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
