"""The manual's examples and tables are run against the code."""

import json
import re
import runpy

import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

import qiren
from qiren.training.gan.presets import PRESETS


def examples(repository, page):
    text = (repository / page).read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def example(repository, page):
    (code,) = examples(repository, page)
    return code


@pytest.mark.parametrize(("page", "count"), [("python", 3), ("classes", 1)])
@pytest.mark.slow
def test_the_examples_of_python_run(repository, tmp_path, monkeypatch, tiny_features, page, count):
    monkeypatch.chdir(tmp_path)
    codes = examples(repository, f"docs/{page}.md")
    assert len(codes) == count
    for code in codes:
        exec(code, names := {})
        shapes = re.findall(r"^(\w+) = .*  # (\([\d, ]+\))", code, re.MULTILINE)
        assert shapes and shapes == [(name, str(tuple(names[name].shape))) for name, _ in shapes]


@pytest.mark.parametrize("name", ["hinge.py", "plain.py", "film.py"])
@pytest.mark.slow
def test_an_example_part_runs_its_commands_and_learns(repository, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (code,) = (x for x in examples(repository, "docs/extending.md") if x.startswith(f"# {name}"))
    (tmp_path / name).write_text(code)
    text = (repository / "docs" / "extending.md").read_text(encoding="utf-8")
    commands = re.findall(rf"^    python ({name} [^#\n]+)", text, re.MULTILINE)
    picture = np.full((16, 16, 3), 40, np.uint8)
    picture[:, 8:, 0] = picture[8:, :, 2] = 215
    np.save("data.npy", [picture] * 8)
    small = "--data=data.npy --resolution=16 --batch=8 --latent-size=8 --kimg=2.4 --device=cpu"
    small += "" if name == "film.py" else " --hidden=16,16"
    small += "" if name == "plain.py" else " --discriminator-width=16"
    for command in commands:
        monkeypatch.setattr("sys.argv", f"{command} {small * ('train' in command)}".split())
        runpy.run_path(name, run_name="__main__")
    run = qiren.load_run(f"runs/{name[:-3]}")
    assert name[:-3] in run.settings.values()
    error = np.square(run.generator.generate(range(16)) / 1.0 - picture).mean()
    assert error < picture.var((0, 1)).mean() / 2


@pytest.mark.slow
def test_the_examples_of_generating_run(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("README.md", "docs/generating.md", "docs/projecting.md"):
        code = example(repository, page)
        exec(code, names)
        shapes = re.findall(r"^(\w+) = .*  # (\([\d, ]+\))", code, re.MULTILINE)
        assert shapes and shapes == [(name, str(names[name].shape)) for name, _ in shapes]
    assert (names["same"] == names["large"]).all()
    with Image.open("face.png") as face, Image.open("faces.gif") as film:
        assert (face.size, film.size) == ((256, 256), (64, 64))


def test_the_examples_of_circuits_and_fits_run(repository, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("fit", "astronaut", "--outdir", "runs/astronaut", "--steps", 1)[0] == 0
    names = {}
    for page in ("circuits", "fitting"):
        for code in examples(repository, f"docs/{page}.md"):
            exec(code, names)
    assert names["circuit"].weights.grad.abs().sum() > 0
    assert names["values"].shape == (64, 64, 1)
    assert names["y"].item() == pytest.approx(np.sin(1.5), abs=0.1)
    assert names["section"][50, 50] < 0 < names["section"][0, 0]


@pytest.mark.slow
def test_the_notebook_runs_and_shows_pictures(repository, tmp_path):
    notebook = nbformat.read(repository / "examples" / "tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [x for cell in notebook.cells for x in cell.get("outputs", ())]
    assert sum("image/png" in x.get("data", ()) for x in outputs) == 4


def test_the_example_of_the_autoencoder_runs(repository, cli, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in [*photos.iterdir(), "seven.png"]:
        Image.effect_noise((28, 28), 50).save(file)
    assert cli("autoencode", "--data", photos, "--outdir=runs/digits", "--epochs=1")[0] == 0
    code, names = example(repository, "docs/autoencoder.md"), {}
    exec(code, names)
    shapes = re.findall(r"^(\w+) = .*  # (.+)", code, re.MULTILINE)
    assert len(shapes) == 3 and shapes == [(name, str(names[name].shape)) for name, _ in shapes]


def test_the_example_front_end_trains_and_loads(repository, tmp_path, monkeypatch):
    script, run = tmp_path / "gabor.py", tmp_path / "run"
    script.write_text(example(repository, "docs/frontends.md"))
    flags = ["--frontend=gabor", "--device=cpu", "--kimg=0.05", f"--outdir={run}"]
    monkeypatch.setattr("sys.argv", ["gabor.py", "train", *flags])
    runpy.run_path(str(script), run_name="__main__")
    assert "gabor" in repr(qiren.load(run))
    assert qiren.load(run).generate(0, size=50).std() > 0


@pytest.mark.parametrize("preset", PRESETS)
def test_the_table_of_presets_is_true(repository, cli, preset):
    text = (repository / "docs" / "training.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|]+\| `(--[a-z-]+)` \| (.+) \| (.+) \| (.+) \|$", text, re.MULTILINE)
    assert len(rows) > 15
    column = 1 + list(PRESETS).index(preset)
    flags = [f"{row[0]}={row[column]}" for row in rows if "minutes" not in row[column]]
    plain, spelled_out = (cli("train", "-n", "--preset", preset, *f)[1] for f in ([], flags))
    assert json.loads(plain) == json.loads(spelled_out)
