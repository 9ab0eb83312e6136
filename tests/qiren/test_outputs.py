"""What commands may replace, and that no trouble with reporting ends them."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

import qiren
from qiren.experiments.report import Report
from qiren.training.gan import loop, projection, run_folder

TRAIN = ("train", "--device=cpu", "--resolution=16", "--hidden=8", "--discriminator-width=8")
WRITERS = {
    "out/seed0001.png": "generate --seeds 0-1 --outdir out",
    "out/grid.png": "generate --seeds 0-1 --grid --outdir out",
    "a.png": "interpolate --seeds 1,2 --out a.png",
    "a.gif": "interpolate --seeds 1,2 --out a.gif",
    "a.mp4": "interpolate --seeds 1,2 --out a.mp4",
    "b.png": "spectrum --out b.png",
}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_spares_and_replaces(cli, command, file):
    theirs = file.read_bytes()
    status, _, said = cli(*command)
    assert status == 1 and "--overwrite" in said and file.read_bytes() == theirs
    assert cli(*command, "--overwrite")[0] == 0 and file.read_bytes() != theirs


@pytest.mark.parametrize("name", WRITERS)
def test_a_command_replaces_only_its_own_output(cli, model_file, photos, tmp_path, name):
    command, file = [*WRITERS[name].split(), "--network", model_file], tmp_path / name
    file.parent.mkdir(exist_ok=True)
    shutil.copy(photos / "0.png", file)
    assert_spares_and_replaces(cli, command, file)
    assert cli(*command)[0] == 0


def test_one_commands_output_is_not_anothers(cli, model_file, tmp_path):
    cli("generate", "--network", model_file, "--seeds=0", "--outdir=.")
    with pytest.raises(qiren.UserError, match="overwrite"):
        qiren.load(model_file).animate([1, 2], "seed0000.png")
    assert qiren.load(model_file).animate([1, 2], "seed0000.png", overwrite=True) == 9


def test_render_spares_the_recording_that_was_fitted(cli, tmp_path):
    soundfile.write("mine.wav", np.sin(np.arange(3000) / 9), 8000)
    cli("fit", "mine.wav", "--outdir=fm", "--steps=1", "--model=siren")
    for name in ("mine.wav", "fm/target.wav"):
        command = ("render", "--model=fm", "--out", name)
        assert_spares_and_replaces(cli, command, tmp_path / name)
        assert cli(*command)[0] == 0


@pytest.mark.parametrize("name", ["table1.md", "table1.csv", "table1-bands.png"])
def test_reproduce_spares_what_was_changed_in_its_folder(cli, tmp_path, monkeypatch, name):
    def report(self, store, outdir):
        (outdir / "table1-bands.png").write_text("a figure")
        return Report(heading="", notes=[], tables=[], figures={})

    monkeypatch.setattr("qiren.experiments.table1.Table1.report", report)
    monkeypatch.setattr("qiren.experiments.table1.Table1.studies", [])
    monkeypatch.setattr("qiren.experiments.scheduler.Workers.choose", one_worker)
    command = ("reproduce", "table1", "--outdir=.")
    (tmp_path / "table1-mine.png").write_text("mine")
    assert cli(*command)[0] == cli(*command)[0] == 0
    (tmp_path / name).write_text("my notes")
    assert_spares_and_replaces(cli, command, tmp_path / name)


def one_worker(*_):
    return SimpleNamespace(devices=[None], threads=1)


def test_every_snapshot_and_every_calls_end_keeps_its_generator(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "IMAGES_PER_TICK", 64)
    cli(*TRAIN, "--outdir=run", "--snap=1", "--batch=32", "--kimg=0.096")
    result = qiren.load("run").generate(range(4))
    cli(*TRAIN, "--outdir=run", "--kimg=0.16")
    kept = sorted((tmp_path / "run").glob("generator-*"))
    assert [int(file.stem[-9:]) for file in kept] == [64, 96, 128, 160]
    assert (qiren.load(kept[1]).generate(range(4)) == result).all()
    assert (qiren.load("run").generate(range(4)) != result).any()


@pytest.mark.parametrize(
    "command",
    [
        "fit astronaut --outdir out",
        "train --outdir out",
        "autoencode --data photos --outdir out",
        "project --target photos/0.png --outdir out",
        "interpolate --seeds 1,2 --out out/a.gif",
        "evaluate --data photos --resolution 16 --save-stats out/a.npz",
    ],
)
def test_a_full_disk_is_found_before_the_work(cli, photos, monkeypatch, command):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    status, _, said = cli(*command.split())
    assert status == 1 and "cannot use out: its disk has 0.0 MB free" in said


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that even root cannot write")
def test_an_unwritable_folder_is_found_before_the_work(cli, photos):
    said = cli("project", "--target=photos/0.png", "--outdir=/proc/out")[2]
    assert "/proc is not writable" in said and "generator" not in said


def test_a_link_to_itself_is_named(cli, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for flags in (["--data=loop", "-n"], ["--outdir=loop/run"], ["--resume=loop", "-n"]):
        status, _, said = cli("train", *flags)
        assert status and "points at itself" in said


SCRIPT = """
import sys, qiren
for line in sys.argv[1:]:
    qiren.main(line.split())
"""


def run_apart(*commands, environment=(), **streams):
    arguments = [sys.executable, "-c", SCRIPT, *commands]
    return subprocess.run(arguments, env=os.environ | dict(environment), **streams).returncode


@pytest.mark.parametrize("how", ["killed reader", "closed"])
@pytest.mark.slow
def test_jobs_end_well_without_their_output_streams(photos, model_file, tmp_path, how):
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"stdout": writer, "stderr": writer}
    if how == "closed":
        streams = {"preexec_fn": lambda: (os.close(1), os.close(2))}
    status = run_apart(
        "fit astronaut --outdir fit --steps 300",
        "project --target photos/0.png --outdir me --steps 3",
        **streams,
    )
    os.close(writer)
    assert status == 0 and (tmp_path / "me" / "comparison.png").exists()
    assert json.loads((tmp_path / "fit" / "metrics.json").read_text())["steps"] == 300


def test_evaluate_needs_no_stderr_but_fails_if_its_result_is_lost(
    cli, tiny_features, photos, monkeypatch
):
    def refuse(_):
        raise BrokenPipeError(32, "Broken pipe")

    command = ("evaluate", "--data=photos", "--enlarge", "--samples=4")
    with monkeypatch.context() as patch:
        patch.setattr(sys.stderr, "write", refuse)
        status, printed, _ = cli(*command)
    assert status == 0 and "fid4_full" in printed
    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", refuse)
        assert cli(*command)[0] == 1


@pytest.mark.slow
def test_a_notebooks_backend_and_a_console_without_umlauts_do_no_harm(tmp_path):
    environment = {
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "PYTHONIOENCODING": "latin-1",
    }
    assert run_apart(" ".join([*TRAIN, "--kimg=0.01 --outdir=顔"]), environment=environment) == 0
    assert (tmp_path / "顔" / "curves.png").exists()


def test_a_plot_that_fails_does_not_end_training(cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(run_folder, "plot_curves", lambda *_: 1 / 0)
    assert cli(*TRAIN, "--outdir=run", "--kimg=0.01")[0] == 0
    assert "curves.png could not be drawn" in caplog.text


@pytest.mark.slow
def test_a_projections_forecast_leaves_out_its_set_up(model_file, photos, monkeypatch):
    clock, forecasts, starts = [0.0], [], projection._starts

    def slow_start(*args):
        clock[0] += 100
        return starts(*args)

    def update(bar, steps=1):
        clock[0] += 0.01
        bar.n += steps
        forecasts.append((clock[0] - bar.start_t) / max(bar.n - bar.initial, 1) * bar.total)

    monkeypatch.setattr(projection, "_starts", slow_start)
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    monkeypatch.setattr("tqdm.std.tqdm.update", update)
    qiren.load(model_file).project(photos / "0.png", steps=5)
    assert 0 < max(forecasts) < 1
