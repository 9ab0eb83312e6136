"""A fit, an autoencoder or a score that is stopped or killed ends as one that was left alone."""

import errno
import fcntl
import itertools
import json
import signal
import socket
import time

import numpy as np
import pytest
import safetensors.torch
import torch

import qiren
from qiren.dnnlib import locks, saved_batches
from qiren.metrics.features.extractor import Extractor
from qiren.quantum.quanvolution.layer import Quanvolution
from qiren.training import resumption
from qiren.training.gan import loop
from qiren.training.gan.checkpoint import checkpoints_in
from qiren.training.signal import loop as fit

FIT = ("fit", "astronaut", "--qubits=3", "--steps=60", "--batch=300", "--noise=0.1")
AUTOENCODE = ("autoencode", "--data=photos", "--resolution=8", "--epochs=12", "--batch=4")
TRAIN = ("train", "--device=cpu", "--resolution=16", "--hidden=8", "--discriminator-width=8")


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def workplace(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def at_call(patch, owner, name, number, action):
    """Let `action` happen before that call of a function. Gives the count of calls."""
    calls, function = itertools.count(1), getattr(owner, name)

    def counted(*args, **kwargs):
        if next(calls) == number:
            action()
        return function(*args, **kwargs)

    patch.setattr(owner, name, counted)
    return calls


def kill():
    raise Killed


def warn():
    signal.raise_signal(signal.SIGUSR1)


def assert_same_result(folder, unbroken):
    (file,) = unbroken.glob("*.safetensors")
    found, expected = (safetensors.torch.load_file(x / file.name) for x in (folder, unbroken))
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    found, expected = (json.loads((x / "metrics.json").read_text()) for x in (folder, unbroken))
    assert found | {"seconds": 0} == expected | {"seconds": 0}
    assert {x.name for x in folder.iterdir()} == {x.name for x in unbroken.iterdir()}


@pytest.mark.parametrize("action", [warn, kill])
@pytest.mark.parametrize(("command", "steps"), [(FIT, 60), (AUTOENCODE, 24)], ids=["fit", "auto"])
@pytest.mark.slow
def test_the_same_command_goes_on_bit_for_bit(cli, tmp_path, monkeypatch, command, steps, action):
    assert cli(*command, "--outdir=unbroken")[0] == 0
    with monkeypatch.context() as patch:
        at_call(patch, torch.optim.Adam, "zero_grad", 15, action)
        if action is kill:
            patch.setattr(resumption, "SECONDS_BETWEEN_SAVES", 0)
            with pytest.raises(Killed):
                cli(*command, "--outdir=run")
        else:
            assert cli(*command, "--outdir=run")[0] == 128 + signal.SIGUSR1
    assert "unfinished job with other settings" in cli(*command, "--outdir=run", "--seed=1")[2]
    calls = at_call(monkeypatch, torch.optim.Adam, "zero_grad", 0, None)
    assert cli(*command, "--outdir=run")[0] == 0 and next(calls) <= steps - 9
    assert_same_result(tmp_path / "run", tmp_path / "unbroken")


def test_a_fit_that_dies_while_it_writes_is_completed(cli, tmp_path, monkeypatch):
    cli(*FIT, "--outdir=unbroken")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        at_call(patch, fit, "freeze_statistics", 1, kill)
        cli(*FIT, "--outdir=run")
    assert cli(*FIT, "--outdir=run")[0] == 0
    assert_same_result(tmp_path / "run", tmp_path / "unbroken")
    assert "--overwrite" in cli(*FIT, "--outdir=run")[2]
    assert cli(*FIT, "--outdir=run", "--seed=1", "--overwrite")[0] == 0


def test_a_slow_circuit_shows_a_bar_answers_ctrl_c_and_keeps_its_features(
    cli, tmp_path, monkeypatch
):
    def interrupt_amid_a_long_call():
        signal.raise_signal(signal.SIGINT)
        for _ in range(3000):
            time.sleep(0.01)
        pytest.fail("Ctrl-C was not answered")

    monkeypatch.setattr(Quanvolution, "needs_state_vector", True)
    monkeypatch.setattr(resumption, "PATIENCE_SECONDS", 0.05)
    cli(*AUTOENCODE, "--outdir=unbroken")
    with monkeypatch.context() as patch:
        at_call(patch, Quanvolution, "forward", 7, interrupt_amid_a_long_call)
        status, printed, said = cli(*AUTOENCODE, "--outdir=run")
    assert status == 130 and "Computing features" in said and "continues" in printed
    calls = at_call(monkeypatch, Quanvolution, "forward", 0, None)
    assert cli(*AUTOENCODE, "--outdir=run")[0] == 0
    assert next(calls) - 1 == 4 + 1  # The pictures that were left, and those of a figure.
    assert_same_result(tmp_path / "run", tmp_path / "unbroken")


def press_ctrl_c():
    raise KeyboardInterrupt


@pytest.mark.parametrize("action", [warn, press_ctrl_c])
def test_a_score_goes_on_where_it_was_stopped(
    cli, tiny_features, model_file, private_cache, monkeypatch, action
):
    monkeypatch.setattr("qiren.dnnlib.batches._PICTURES_PER_BATCH", 8)
    command = ("evaluate", "--network", model_file, "--data=photos", "--metrics=fid,clean_fid,kid")
    command += ("--samples=40",)
    expected = cli(*command)[1]
    with monkeypatch.context() as patch:
        at_call(patch, Extractor, "__call__", 7, action)
        assert cli(*command)[0] > 128
    tiny_features.clear()
    assert cli(*command, "--seed=1")[1] != expected and sum(tiny_features) == 2 * 40
    tiny_features.clear()
    assert cli(*command)[1] == expected and sum(tiny_features) == 2 * (40 - 24)
    assert not list((private_cache / "unfinished").iterdir())


def test_batches_are_saved_as_they_come_and_damaged_ones_are_made_again(tmp_path, monkeypatch):
    def compute(first):
        starts.append(first)
        return (np.full(99, number) for number in range(first, 5))

    monkeypatch.setattr(saved_batches, "SECONDS_BETWEEN_SAVES", 0)
    folder, starts = tmp_path / "batches", []
    running = saved_batches.resumable(folder, compute)
    list(itertools.islice(running, 4))
    content = bytearray((folder / "2.npz").read_bytes())
    content[500] ^= 1
    (folder / "2.npz").write_bytes(content)
    assert [x[0] for x in saved_batches.resumable(folder, compute)] == [0, 1, 2, 3, 4]
    assert starts == [0, 2]


def test_slurms_warning_saves_a_gan_and_stops_it(cli, tmp_path, monkeypatch):
    at_call(monkeypatch, loop.Gan, "step", 3, warn)
    status, printed, _ = cli(*TRAIN, "--outdir=run", "--kimg=1")
    assert status == 128 + signal.SIGUSR1 and "Stopped by SIGUSR1" in printed
    assert max(checkpoints_in(tmp_path / "run")) == 192


def without_locks(number):
    def flock(*_):
        raise OSError(number, "no locks")

    return flock


def train_elsewhere(number, args):
    fcntl.flock, socket.gethostname, locks.LEASE_SECONDS = without_locks(number), lambda: "far", 1.0
    qiren.main(args)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
@pytest.mark.slow
def test_without_locks_a_run_is_guarded_and_outlives_its_host(
    cli, photos, tmp_path, monkeypatch, start_process, wait_until, number
):
    monkeypatch.setattr(fcntl, "flock", without_locks(number))
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    command = [*TRAIN, f"--outdir={tmp_path / 'run'}", f"--data={photos}"]
    job = start_process(train_elsewhere, number, command)
    wait_until((tmp_path / "run" / "reals.png").exists)
    assert "another trainer is running" in cli(*command)[2]
    job.kill()
    job.join()
    assert cli(*command, "--minutes=0.001")[0] == 0
