"""The manual's examples and tables are run against the code."""

import json
import re
import runpy

import pytest
from PIL import Image

import qiren
from qiren.training.gan.presets import PRESETS


def example(repository, page):
    text = (repository / page).read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return code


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
        exec(example(repository, f"docs/{page}.md"), names)
    assert names["circuit"].weights.grad.abs().sum() > 0
    assert names["values"].shape == (64, 64, 1)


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
