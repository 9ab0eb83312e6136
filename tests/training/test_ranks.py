"""Several ranks, on the CPU and over loopback."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest
import safetensors.torch
import torch

import qiren
from qiren.dnnlib.errors import UserError
from qiren.torch_utils import distributed, local_ranks
from qiren.training.gan import loop
from qiren.training.gan.batch_split import passes_of_rank
from qiren.training.gan.checkpoint import checkpoints_in
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.step import Gan

CPU = torch.device("cpu")
SMALL = {"resolution": 16, "latent_size": 8, "hidden": (8, 8), "frontend_width": 4}
EVERYTHING_ON = {"gamma": 1.0, "pl_weight": 2.0, "mixing": 0.9, "mirror": True, "aug": "ada"}
TINY = "--device=cpu --resolution=16 --circuits=4 --hidden=8 --discriminator-width=8 --batch=12"
TRAIN = ("train", *TINY.split(), "--optimizer=adam", "--precision=fp32")  # These round least.
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def steps(batch, batch_gpu, ranks=None):
    """The first step's gradients and statistics, R1 and path length included, and a later state."""
    flags = SMALL | EVERYTHING_ON | {"discriminator_width": 8, "batch": batch, "target": 0}
    gan = Gan(resolve(PRESETS["paper"], flags), CPU, ranks or distributed.Ranks(), batch_gpu)
    gan.augmenter.strength.fill_(0.5)
    random = torch.Generator().manual_seed(0)
    pictures = torch.randint(256, (batch, 16, 16, 3), dtype=torch.uint8, generator=random)
    first = gan.step(pictures[gan.share]) | {"mean_path_length": gan.loss.mean_path_length}
    assert {"r1_penalty", "path_length_penalty"} <= first.keys()
    # Without momentum, Adam's mean is the last gradient.
    first |= {name: x for name, x in gan.state().items() if name.endswith("exp_avg")}
    first = {name: tensor.clone().contiguous() for name, tensor in first.items()}
    for _ in range(8):
        gan.step(pictures[gan.share])
    return first, {name: tensor.contiguous() for name, tensor in gan.state().items()}


def steps_as_rank(index, folder, batch, batch_gpu):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    with distributed.join(index, 2, CPU, folder / "meeting é") as ranks:
        for name, tensors in zip(("first", "later"), steps(batch, batch_gpu, ranks), strict=True):
            safetensors.torch.save_file(tensors, folder / f"{name}{index}")


@pytest.mark.parametrize(("batch", "batch_gpu"), [(16, None), (20, 4), (9, None), (7, 2)])
@pytest.mark.slow
def test_two_ranks_have_one_processes_gradients_and_stay_identical(
    start_process, tmp_path, batch, batch_gpu
):
    jobs = [start_process(steps_as_rank, index, tmp_path, batch, batch_gpu) for index in range(2)]
    expected, later = steps(batch, None)
    for job in jobs:
        job.join(120)
        assert job.exitcode == 0
    found = safetensors.torch.load_file(tmp_path / "first0")
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-3)
    assert (tmp_path / "later0").read_bytes() == (tmp_path / "later1").read_bytes()
    strength = safetensors.torch.load_file(tmp_path / "later0")["augment.strength"]
    assert strength == later["augment.strength"] != 0.5


def soap_as_rank(index, folder):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    if index:  # As on another kind of machine, whose eigenvectors come out otherwise.
        qr = torch.linalg.qr
        torch.linalg.qr = lambda matrix: qr(matrix.flip(1))
    with distributed.join(index, 2, CPU, folder / "meeting") as ranks:
        flags = SMALL | {"latent_size": 16, "discriminator_width": 32, "batch": 8}
        gan = Gan(resolve(PRESETS["quick"], flags), CPU, ranks)
        for _ in range(6):
            gan.step(torch.randint(256, (4, 16, 16, 3), dtype=torch.uint8))
        state = {name: tensor.contiguous() for name, tensor in gan.state().items()}
        safetensors.torch.save_file(state, folder / f"state{index}")


def test_ranks_stay_identical_under_soap_whatever_their_eigenvectors(start_process, tmp_path):
    for job in [start_process(soap_as_rank, index, tmp_path) for index in range(2)]:
        job.join(120)
        assert job.exitcode == 0
    assert (tmp_path / "state0").read_bytes() == (tmp_path / "state1").read_bytes()
    basis = safetensors.torch.load_file(tmp_path / "state1")["adam.discriminator.1.weight.basis0"]
    torch.testing.assert_close(basis.T @ basis, torch.eye(16), atol=1e-5, rtol=0)
    assert basis.diag().abs().mean() < 0.5


@pytest.mark.parametrize(("batch", "batch_gpu"), [(16, 4), (20, 9), (6, 3), (5, 2)])
def test_accumulation_gives_the_whole_batchs_gradients(batch, batch_gpu):
    found, expected = steps(batch, batch_gpu)[0], steps(batch, None)[0]
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-3)


def test_every_batch_is_cut_between_groups_or_refused():
    for batch in range(1, 50):
        group = next(size for size in (4, 3, 2, 1) if batch % size == 0)
        for ranks, most in ((1, None), (2, None), (3, 5), (8, 4), (1, 2)):
            if batch < ranks * group or (most or batch) < group:
                with pytest.raises(UserError):
                    passes_of_rank(batch, 0, ranks, most)
                continue
            shares = [passes_of_rank(batch, rank, ranks, most) for rank in range(ranks)]
            parts = [part for share in shares for part in share]
            assert [place for part in parts for place in part] == list(range(batch))
            assert all(shares) and all(0 < len(part) <= (most or batch) for part in parts)
            assert all(part.start % group == 0 for part in parts)


def dawdle_as_rank(index, meeting, ready):
    os.environ.update(LOOPBACK)
    ready.wait()
    distributed._PATIENCE_WITHIN_A_STEP = timedelta(seconds=2)
    with distributed.join(index, 2, CPU, meeting) as ranks:
        time.sleep(3 if index == 0 else 0)
        assert ranks.all_reduce_max(index + 5) == 6
        if index:
            time.sleep(600)
        with pytest.raises(distributed.LostRankError):
            ranks.all_reduce_max(0, patient=False)


@pytest.mark.slow
def test_ranks_wait_long_for_the_first_and_it_does_not_for_them(start_process, tmp_path):
    ready = multiprocessing.get_context("forkserver").Barrier(2)
    jobs = [start_process(dawdle_as_rank, index, tmp_path / "meeting", ready) for index in range(2)]
    jobs[0].join(60)
    assert jobs[0].exitcode == 0


def train_as_rank(index, meeting, args):
    """As under torchrun, but with no agent that would clear up after a death."""
    os.environ.update(LOOPBACK, RANK=str(index), WORLD_SIZE="2", LOCAL_RANK="0")
    join = distributed.join
    distributed.join = lambda *given: join(*given, meeting)
    loop.SECONDS_BETWEEN_CHECKPOINTS = 0
    torch.set_num_threads(1)
    qiren.main(args)


@pytest.mark.parametrize(
    ("victim", "number", "statuses"),
    [(0, "SIGKILL", [-9, 1]), (1, "SIGKILL", [1, -9]), (1, "SIGTERM", [143, 0])],
)
def test_when_one_rank_ends_the_other_does_and_the_run_goes_on_alone(
    cli, start_process, wait_until, tmp_path, victim, number, statuses
):
    run = tmp_path / "run"
    args = [*TRAIN, f"--outdir={run}"]
    jobs = [start_process(train_as_rank, index, tmp_path / "meeting", args) for index in range(2)]
    wait_until(lambda: max(checkpoints_in(run), default=0) > 0)
    os.kill(jobs[victim].pid, signal.Signals[number])
    wait_until(lambda: not any(job.is_alive() for job in jobs))
    assert [job.exitcode for job in jobs] == statuses
    images = max(checkpoints_in(run)) + 24
    assert cli(*args, f"--kimg={images / 1000}")[0] == 0 and max(checkpoints_in(run)) == images


def test_a_machine_with_other_pictures_stops_all(start_process, wait_until, photos, tmp_path):
    args = [*TRAIN, f"--outdir={tmp_path / 'run'}", "--kimg=0.01"]
    other = shutil.copytree(photos, tmp_path / "other")
    shutil.copy(other / "0.png", other / "1.png")
    jobs = [
        start_process(train_as_rank, index, tmp_path / "meeting", args + data)
        for index, data in enumerate(([f"--data={photos}"], [f"--data={other}"]))
    ]
    wait_until(lambda: not any(job.is_alive() for job in jobs))
    assert [job.exitcode for job in jobs] == [1, 1]
    assert list(checkpoints_in(tmp_path / "run")) == [0]


DIES_AT_FIRST = """
import os, qiren
from qiren.training.gan import loop

if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    loop.follow = lambda *_: os._exit(9)
qiren.main()
"""


@pytest.mark.slow
def test_a_run_goes_from_one_process_to_gpus_to_a_torchrun_that_restarts(
    cli, photos, tmp_path, repository
):
    run, alone = tmp_path / "run", tmp_path / "alone"
    cli(*TRAIN, "--data", photos, "--outdir", alone, "--kimg=0.072")
    cli(*TRAIN, "--data", photos, "--outdir", run, "--kimg=0.024")
    status, _, log = cli(*TRAIN, "--outdir", run, "--kimg=0.048", "--gpus=2")
    assert status == 0 and "on 2 ranks" in log
    script = tmp_path / "dies_at_first.py"
    script.write_text(DIES_AT_FIRST)
    environment = os.environ | LOOPBACK | {"PYTHONPATH": str(repository)}
    torchrun = "torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --local-addr=127.0.0.1"
    command = [
        *torchrun.split(),
        "--rdzv-endpoint=127.0.0.1:0",
        "--max-restarts=1",
        script,
        "train",
    ]
    flags = ["--outdir", run, "--kimg=0.072", "--device=cpu", "--precision=fp32"]
    done = subprocess.run(
        [sys.executable, "-m", *command, *flags], env=environment, capture_output=True, timeout=120
    )
    assert done.returncode == 0 and done.stdout.count(b"Finished at 0.072") == 1, done.stderr
    # Pictures, not weights: where a circuit's angle has no effect, Adam amplifies rounding.
    found, expected = (qiren.load(folder).generate(range(8)).astype(int) for folder in (run, alone))
    assert abs(found - expected).max() <= 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.slow
def test_gpus_ends_when_a_rank_that_it_started_dies(cli, tmp_path, wait_until, monkeypatch):
    def kill_the_other_rank():
        wait_until(lambda: max(checkpoints_in(tmp_path), default=0) > 0)
        (helper,) = multiprocessing.active_children()
        helper.kill()

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(local_ranks, "_SECONDS_TO_NOTICE", 600)  # It would end pytest.
    threading.Thread(target=kill_the_other_rank).start()
    status, _, log = cli(*TRAIN, "--outdir", tmp_path, "--gpus=2", "--minutes=2")
    assert status == 1 and "Error: another rank has stopped" in log


def ip(*words):
    return subprocess.run(["ip", *" ".join(words).split()], capture_output=True).returncode == 0


@pytest.fixture
def two_machines():
    """Two network namespaces of our own, at 10.77.0.1 and 10.77.0.2, joined by one cable."""
    names = [f"qiren-{os.getpid()}-{x}" for x in "ab"]
    if not (shutil.which("ip") and ip("netns add", names[0])):
        pytest.skip("needs the right to make network namespaces")
    try:
        assert ip("netns add", names[1])
        assert ip(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
        for number, name in enumerate(names, 1):
            assert ip(f"-n {name} address add 10.77.0.{number}/24 dev cable")
            assert ip(f"-n {name} link set cable up") and ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            ip("netns delete", name)


@pytest.mark.slow
def test_two_machines_meet_though_the_first_knows_itself_by_loopback(two_machines, tmp_path):
    """Debian gives a machine's own name the address 127.0.1.1."""
    jobs = []
    for rank, master in enumerate(("127.0.1.1", "10.77.0.1")):
        place = {"RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
        environment = os.environ | place | {"MASTER_ADDR": master, "MASTER_PORT": "29500"}
        command = ["ip", "netns", "exec", two_machines[rank], sys.executable, "-m", "qiren", *TRAIN]
        command += ["--kimg=0.024", "--outdir", tmp_path]
        jobs.append(subprocess.Popen(command, env=environment))
    try:
        assert [job.wait(90) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
            job.wait()
    assert max(checkpoints_in(tmp_path)) == 24
