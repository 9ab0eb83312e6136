import json
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from qiren.torch_utils import devices
from qiren.training.gan import memory, presets
from qiren.training.gan.overrides import resolve

LARGE = ("train", "--device=cpu", "--precision=fp32", "--preset=paper", "--resolution=256")
PEAK = r"""
import json, re, sys, torch
from qiren.training.gan import presets
from qiren.training.gan.overrides import resolve
from qiren.training.gan.step import Gan
settings = resolve(presets.PRESETS["paper"], json.loads(sys.argv[1]))
peak = lambda: 1024 * int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
before = peak()
side = settings.generator.resolution
Gan(settings, torch.device("cpu")).step(torch.zeros(32, side, side, 3, dtype=torch.uint8))
print(peak() - before)
"""


def with_memory(monkeypatch, gigabytes):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=gigabytes * 10**9))


def test_a_batch_that_does_not_fit_is_taken_in_parts_or_refused(cli, monkeypatch):
    with_memory(monkeypatch, 6)
    assert json.loads(cli("train", "-n", "--device=cpu")[1])["batch_gpu"] is None
    _, printed, said = cli(*LARGE, "-n")
    assert json.loads(printed)["batch_gpu"] == 4 and "4 at a time" in said
    with_memory(monkeypatch, 2)
    status, _, said = cli(*LARGE, "-n")
    assert status == 1 and "need about" in said
    assert cli(*LARGE, "-n", "--batch-gpu=4")[0] == 0


def test_the_parts_reach_the_step_and_are_chosen_anew_by_each_call(cli, tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(memory, "estimate", lambda _, pictures, *__: pictures * 10**8)
    monkeypatch.setattr(
        "qiren.training.gan.loop.lead", lambda run, *_: sizes.append(run.gan.pass_size)
    )
    for gigabytes in (1.1, 5):
        with_memory(monkeypatch, gigabytes)
        assert cli("train", "--device=cpu", "--outdir", tmp_path)[0] == 0
    assert sizes == [8, 40]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak of resident memory")
@pytest.mark.parametrize(
    "flags",
    [
        {"discriminator_width": 64, "gamma": 1.0},
        {"discriminator": "light", "activation": "tanh", "hidden": (256, 256, 256)},
        {"discriminator": "light", "generator": "multiscale", "resolution": 128},
    ],
)
@pytest.mark.slow
def test_the_estimate_is_near_the_measured_peak(flags):
    flags = {"resolution": 64, "batch": 32} | flags
    measured = int(subprocess.check_output([sys.executable, "-c", PEAK, json.dumps(flags)]))
    settings = resolve(presets.PRESETS["paper"], flags)
    estimate = memory.estimate(settings, 32, torch.device("cpu"), torch.float32) - 10**9
    assert 0.7 * measured < estimate < 2 * measured


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job", "slurm/memory.max"),
        ("4:memory:/slurm/job", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_control_groups_limit_is_found_above_the_process(tmp_path, line, file):
    for name, text in {
        "proc/self/cgroup": f"5:cpu,cpuacct:/other\n{line}\n",
        "sys/fs/cgroup/slurm/job/memory.max": "max\n",
        f"sys/fs/cgroup/{file}": "4096\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(devices._control_group_limits(tmp_path)) == [4096]
