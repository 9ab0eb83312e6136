import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from PIL import Image

import qiren
from qiren.experiments import gan_jobs, gan_rows, published, table1
from qiren.experiments.signal_tasks import Effort, Task, pictures
from qiren.networks.gan.generator import build_generator
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS

BRIEF = ["--steps=2", "--seeds=1", "--trials=0", "--workers=1"]


@pytest.fixture
def sound(tmp_path):
    soundfile.write(tmp_path / "tone.wav", np.sin(np.arange(3000) / 9) / 2, 8000, "FLOAT")
    return tmp_path / "tone.wav"


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr("qiren.experiments.fit_jobs._seconds_a_step", lambda *_: 1)
    monkeypatch.setattr(gan_jobs, "_TIMED_SECONDS", 0)


def cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return {(x["table"], x["row"], x["column"]): x for x in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("mode", "printed"), [("nearest", [26.6, 10.4, 13.6]), ("bilinear", [25.2, 9.2, 12.2])]
)
def test_plain_upscaling_equals_the_papers_to_the_printed_digit(mode, printed):
    row = table1.Table1(None, Effort(seeds=1, trials=0))._interpolation_row(mode)
    assert [round(cell.values[0], 1) for cell in row.cells.values()] == printed
    assert [cell.published for cell in row.cells.values()] == printed


@pytest.mark.slow
def test_table_1_reports_what_its_models_do(cli, tmp_path, sound, untimed):
    out = tmp_path / "out"
    status, printed, said = cli("reproduce", "table1", "--outdir", out, "--sound", sound, *BRIEF)
    assert status == 0 and "runs to go: about" in said and "cut to 2 steps" in printed
    assert printed.strip() == (out / "table1.md").read_text(encoding="utf-8").strip()
    assert len(list(out.glob("table1-*.png"))) == printed.count("![") == 5

    found, camera = cells(out / "table1.csv"), pictures()[1]
    for table, truth in (("Fits", camera.target), ("Upscaling", camera.larger)):
        cell = found[f"{table} with the paper's protocol", "SIREN", "Camera"]
        values = qiren.load_fit(out / "runs" / cell["runs"]).render(size=truth.layout.size)
        assert float(cell["mean"]) == pytest.approx(1000 * np.square(values - truth.values).mean())
    assert (cell["published"], cell["parameters"]) == ("26.3", "701")


def test_every_model_gets_the_same_effort(sound):
    experiment = table1.Table1(Task.of_sound(sound), Effort(seeds=5, trials=7))
    for models in (*experiment._protocols.values(), experiment._large):
        efforts = [
            [(x.trials, x.knobs, x.seeds, x.job.settings.steps) for x in studies.values()]
            for studies in models.values()
        ]
        assert all(effort == efforts[0] for effort in efforts)
    studies = experiment._protocols["the paper's protocol"]["qiren"].values()
    starts = [(x.job.settings.steps, *map(x.job.value, x.knobs)) for x in studies]
    assert starts == [(steps, 1, 0.03, 1) for steps in (300, 600, 300, 300)]


@pytest.mark.slow
def test_two_workers_give_one_workers_ablations(cli, tmp_path, untimed, monkeypatch):
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    flags = ["reproduce", "ablations", *BRIEF, "--trials=2", "--outdir"]
    monkeypatch.setattr("qiren.experiments.study.TRIAL_SEEDS", range(100, 101))
    monkeypatch.setattr("qiren.experiments.study.CONFIRMING_SEEDS", range(103, 104))
    assert cli(*flags, alone)[0] == 0
    shutil.copytree(alone, shared)
    for folder in sorted((shared / "runs").glob("*-seed*"))[::2]:
        shutil.rmtree(folder)
    kept = {path: path.stat().st_mtime_ns for path in shared.glob("runs/*/outcome.json")}
    assert cli(*flags, shared, "--workers=2")[0] == 0
    assert kept == {path: path.stat().st_mtime_ns for path in kept}

    expected, found = (cells(folder / "ablations.csv") for folder in (alone, shared))
    assert len({cell["runs"] for cell in found.values()}) == 16  # QIREN on Camera is in both.
    for place, cell in expected.items():
        assert float(found[place]["mean"]) == pytest.approx(float(cell["mean"]), rel=1e-3)
    assert "All runs are done" in cli(*flags, shared, "-n")[1]


def test_the_middle_of_a_long_sound_is_fitted(sound):
    middle = np.sin(np.arange(1000, 2000) / 9)
    np.testing.assert_allclose(Task.of_sound(sound).target.values[:, 0], middle, atol=1e-4)


def test_the_rows_have_the_papers_sizes_and_otherwise_equal_widths():
    def configs(rows, preset):
        return [resolve(PRESETS[preset], row.flags).generator for row in rows]

    sizes = [
        build_generator(config).count_parameters() // 10_000
        for config in configs(gan_rows.generators("paper"), "paper")
    ]
    assert sizes == [145, 113, 119, 119, 138]
    inr, conv = map(build_generator, configs(gan_rows.generators("quick")[-2:], "quick"))
    assert conv.count_parameters() == pytest.approx(inr.count_parameters(), rel=0.06)
    quick = configs(gan_rows.front_ends("quick", "ffhq"), "quick")
    assert {(x.frontend.width, x.hidden, x.activation) for x in quick} == {(64, (48,) * 8, "lrelu")}
    assert len(set(quick)) == 8
    paper = configs(gan_rows.front_ends("paper", "ffhq"), "paper")
    assert [x.name for x in paper[:3]] == [f"batchnorm-{x}-none" for x in ("tanh", "lrelu", "sine")]
    assert {(x.architecture, x.activation) for x in paper[3:]} == {("inr", "lrelu")}


@pytest.mark.slow
def test_a_gan_table_scores_as_evaluate_does_and_trains_once(
    cli, tmp_path, photos, tiny_features, untimed, monkeypatch
):
    rows = [*gan_rows.front_ends("quick", "celeba-hq")[4:5], gan_rows.generators("quick")[-1]]
    rows[1] = replace(rows[1], flags=rows[1].flags | {"generator_width": 4})
    monkeypatch.setattr(gan_rows, "front_ends", lambda *_: rows)
    monkeypatch.setattr("qiren.training.gan.run_folder.plot_curves", lambda *_: None)
    monkeypatch.setattr("qiren.experiments.study.TRIAL_SEEDS", range(100, 101))
    monkeypatch.setattr("qiren.experiments.study.CONFIRMING_SEEDS", range(103, 104))
    out, scoring = tmp_path / "out", ["--data", photos, "--samples=8"]
    command = ["reproduce", "table2", "--outdir", out, "--preset=quick", "--kimg=0.06", *scoring]
    command += ["--seeds=2", "--other-seeds=1", "--trials=2", "--workers=1", "--device=cpu"]
    command += ["--also-features=resnet18"]
    status, printed, said = cli(*command, "--published=celeba-hq")
    assert status == 0 and "11 runs to go" in said
    assert "not at the paper's scale: preset quick, 0.06 kimg, fid8_full_inception" in printed
    assert "not the paper's FID" in printed and "FID on CelebA-HQ" in printed
    assert len(list(out.glob("table2-*.png"))) == 3

    first, other_features, second, _ = cells(out / "table2.csv").values()
    run = out / "runs" / other_features["runs"].split()[0]
    result = cli("evaluate", "--network", run, "--json", "--features=resnet18", *scoring)[1]
    value = pytest.approx(float(other_features["values"].split()[0]))
    assert json.loads(result)["results"] == {other_features["column"]: value}
    assert float(first["published"]) == published.FRONT_ENDS["celeba-hq"]["qiren"]
    runs = f"{first['runs']} {second['runs']}".split()
    for run, value in zip(runs, f"{first['values']} {second['values']}".split(), strict=True):
        result = cli("evaluate", "--network", out / "runs" / run, "--json", *scoring)[1]
        assert [*json.loads(result)["results"].values()] == [pytest.approx(float(value))]

    monkeypatch.setattr("qiren.training.gan.step.Gan.step", None)
    monkeypatch.setattr(gan_jobs, "_seconds_an_image", lambda *_: 1)
    monkeypatch.setattr(gan_jobs.Evaluator, "_compare", lambda *_: (3.0,))
    for path in out.glob("runs/*-seed[01]-*/outcome-*.json"):
        path.unlink()
    assert cli(*command)[0] == 0
    assert [x["values"] for x in cells(out / "table2.csv").values()][::2] == ["3.0 3.0", "3.0"]


def test_the_real_pictures_are_measured_before_the_workers_start(
    cli, tmp_path, photos, tiny_features, private_cache, monkeypatch
):
    def stop(*_):
        raise qiren.UserError("stopped")

    monkeypatch.setattr(gan_jobs.GanJob, "estimate", lambda *_: 1)
    monkeypatch.setattr("qiren.experiments.scheduler.complete", stop)
    flags = ["--outdir", tmp_path / "out", "--data", photos, "--also-features=resnet18"]
    assert "stopped" in cli("reproduce", "table2", *flags)[2]
    assert len(list(private_cache.glob("statistics/*.npz"))) == 2


def test_a_gan_table_compiles_its_runs_when_asked(
    cli, tmp_path, photos, tiny_features, monkeypatch
):
    def refuse(_):
        raise RuntimeError("no compiler")

    monkeypatch.setattr("qiren.training.gan.step.Gan.compile", refuse)
    monkeypatch.setattr(gan_jobs.GanJob, "estimate", lambda *_: 1)
    flags = ["--preset=quick", "--kimg=0.03", "--samples=8", "--workers=1", "--compile"]
    status, _, said = cli(
        "reproduce", "table2", "--outdir", tmp_path / "out", "--data", photos, *flags
    )
    assert status == 1 and "cannot be compiled (no compiler)" in said


def test_mistakes_are_refused_before_any_work(cli, tmp_path, photos):
    (tmp_path / "table1.md").write_text("mine")
    Image.new("L", (4, 4)).save(tmp_path / "flat.png")
    soundfile.write(tmp_path / "gap.wav", np.r_[1.0, np.zeros(3000)], 8000)
    out = ["--outdir", tmp_path / "out"]
    for arguments, cause in [
        (["table1", "--outdir", tmp_path], "table1.md is not as"),
        (["table1", *out, "--sound", tmp_path / "flat.png"], "must be a sound"),
        (["ablations", *out, "--sound", tmp_path / "gap.wav"], "is silent"),
        (["ablations", *out, "--steps=0"], "steps must be"),
        (["table2", *out], "--data"),
        (["table2", *out, "--data", tmp_path / "gone"], "gone"),
        (["table2", "--outdir", photos / "out", "--data", photos], "lies in --data"),
        (["table-a2", *out, "--data", photos, "--kimg=0"], "kimg must be"),
    ]:
        status, _, said = cli("reproduce", *arguments)
        assert status and cause in said.splitlines()[-1]
    assert (tmp_path / "table1.md").read_text() == "mine" and not (tmp_path / "out").exists()
