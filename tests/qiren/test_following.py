"""Settings from files, TensorBoard, and comparing runs."""

import json
import shutil
import sys

import pytest
from PIL import Image

import qiren
from qiren.dnnlib.media import figures as plots
from qiren.training.gan import loop

SMALL = ("--device=cpu", "--resolution=16", "--circuits=4", "--hidden=8", "--batch=8")
SMALL += ("--discriminator-width=8", "--kimg=0.032")
TOML = """# Été
data = "photos"
resolution = 16
hidden = [8, 4]
rank = "full"
adam-betas = [0.5, 0.9]
r1_interval = 2
mirror = true
compile = true
gamma = 1
"""


@pytest.fixture
def dry(cli):
    def settings(*flags):
        status, output, log = cli("train", "-n", "--device=cpu", *flags)
        assert status == 0, log
        return json.loads(output)

    return settings


@pytest.mark.parametrize("saved", [TOML.encode(), TOML.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_toml_file_is_its_flags_and_flags_override_it(dry, photos, tmp_path, saved):
    (file := tmp_path / "recipe.toml").write_bytes(saved)
    flags = (
        "--resolution=16 --hidden=8,4 --rank=full --adam-betas=0.5,0.9 --r1-interval=2 --compile"
    )
    flags = (*flags.split(), "--data", photos, "--gamma=1")
    assert dry("--config", file) == dry(*flags, "--mirror=1")
    assert dry("--config", file, "--mirror=0", "--seed=0") == dry(*flags)
    assert (dry(*flags)["adam_betas"], dry(*flags)["r1_interval"]) == ([0.5, 0.9], 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.toml", b"gama = 1", "a.toml: 'gama' is no setting; did you mean gamma?"),
        ("a.toml", b"gamma = -1", "gamma must be a number from"),
        ("a.toml", b"batch = 1.5", "batch must be a whole number"),
        ("a.toml", b"batch = true", "batch must be a whole number"),
        ("a.toml", b"preset = quick", "not valid TOML"),
        ("a.toml", b'config = "a.toml"', "'config' is no setting"),
        ("a.toml", "gamma = 1".encode("utf-16"), "not in UTF-8"),
        ("a.json", b'{"gamma": 1}', "not a run's settings.json"),
        ("a.toml", b'generator = ["a"]', "generator must be one of"),
        ("a.json", b"[", "a.json"),
    ],
)
def test_a_wrong_file_gets_one_line(cli, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    status, _, log = cli("train", "-n", "--config", tmp_path / name)
    (line,) = log.splitlines()
    assert status == 1 and cause in line


def test_a_runs_settings_train_the_same_model_again(cli, dry, photos, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    flags = (*SMALL, "--data", photos, "--seed=3", "--frontend=rff", "--bandwidth=3", "--rank=full")
    assert cli("train", *flags, "--outdir", first)[0] == 0
    again = ("train", "--device=cpu", "--config", first / "settings.json", "--outdir", second)
    assert cli(*again, "--kimg=0.016")[0] == cli(*again)[0] == 0
    assert len({(x / "generator.safetensors").read_bytes() for x in (first, second)}) == 1

    assert dry("--config", first, "--seed=4", "--frontend=rff") == dry(*flags, "--seed=4")
    plain = (*SMALL, "--data", photos, "--seed=3", "--rank=full")
    for change in ("--frontend=qiren", "--frontend=siren"):
        assert dry("--config", first, change) == dry(*plain, change)
    assert dry("--config", first, "--resolution=32")["gamma"] == pytest.approx(
        4 * dry(*flags)["gamma"]
    )
    assert "--seed is 4" in cli(*again, "--seed=4")[2]
    edited = json.loads((first / "settings.json").read_text()) | {"batch": 4}
    (first / "settings.json").write_text(json.dumps(edited))
    assert "--batch is 4" in cli(*again)[2]
    assert "--preset would change none" in cli(*again, "--preset=paper")[2]


def test_a_change_to_a_runs_settings_changes_no_more_than_it_says(cli, dry, tmp_path):
    flags = (*SMALL[:-1], "--minutes=0.002", "--bandwidth=3")
    assert (
        cli("train", *flags, "--outdir", tmp_path)[0]
        == cli("train", *flags, "--outdir", tmp_path)[0]
        == 0
    )
    found = dry("--config", tmp_path, "--frontend=circuit-series")
    assert (found["kimg"], found["minutes"]) == (qiren.load_run(tmp_path).kimg, None)
    assert found["generator"]["frontend"]["bandwidth"] == 3
    larger = ("--resolution=64", "--generator=inr")
    _, output, log = cli("train", "-n", "--config", tmp_path, *larger)
    assert json.loads(output)["bandwidth_limit"] == dry(*larger)["bandwidth_limit"]
    assert "also change --bandwidth-limit from 1.2 to 2.4" in log
    other = ("--resume", tmp_path, "--config", tmp_path.with_suffix(".json"))
    other[-1].write_text(json.dumps(dry("--resolution=16", "--rank=3")))
    assert "leave it out, of --config too" in cli("train", "-n", *other)[2]


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        ('aug = "fixed"\np = 0.2', "--aug=noaug"),
        ("qubits = 3\nbandwidth_limit = 2", "--frontend=siren"),
        ("hidden = [8]\ncircuits = 4", "--generator=stylegan2"),
        ('metrics = "fid"\nsamples = 10', "--metrics=none"),
    ],
)
def test_a_flag_overrides_the_keys_that_depend_on_it_too(dry, tmp_path, content, flag):
    (tmp_path / "a.toml").write_text(content)
    assert dry("--config", tmp_path / "a.toml", flag) == dry(flag)


def test_the_settings_of_an_early_release_keep_their_recipe(dry, repository):
    folder = repository / "tests" / "fixtures" / "format2-folder"
    found, stored = dry("--config", folder), json.loads((folder / "settings.json").read_text())
    assert (found["optimizer"], found["generator_rate"]) == ("adam", stored["generator_rate"])
    circuit = stored["generator"]["frontend"]["circuit"]
    circuit |= {"encoding": "z", "gates": [], "depolarizing": 0, "readout_error": 0, "shots": 0}
    assert found["generator"].items() >= stored["generator"].items()


def test_tensorboard_has_the_runs_scalars_and_samples(cli, tmp_path, monkeypatch, tiny_features):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setattr(loop, "IMAGES_PER_TICK", 16)
    command = ("train", *SMALL, "--outdir", tmp_path, "--metrics=fid", "--samples=8")
    assert cli(*command)[0] == cli(*command, "--tensorboard", "--kimg=0.064")[0] == 0
    run, events = qiren.load_run(tmp_path), EventAccumulator(str(tmp_path)).Reload()
    (score,) = run.scores[0].keys() - {"kimg"}
    for group, name in (("stats", "generator_loss"), ("scores", score)):
        found, records = events.Scalars(f"{group}/{name}"), getattr(run, group)
        assert [x.step / 1000 for x in found] == [x["kimg"] for x in records]
        assert [x.value for x in found] == pytest.approx([x[name] for x in records])
    assert len(run.stats) == 4 and len(run.scores) == 2
    assert [(x.step, x.width) for x in events.Images("samples")] == [(64, 128)]


@pytest.mark.parametrize(
    ("library", "extra", "command"),
    [
        ("torch.utils.tensorboard", "tensorboard", "train --tensorboard --outdir=run"),
        ("av", "video", "interpolate --seeds=0,1 --out=a.mp4"),
    ],
)
def test_a_missing_extra_is_named(cli, tmp_path, monkeypatch, library, extra, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, library, None)
    status, _, log = cli(*command.split())
    assert status == 1 and f'pip install ".[{extra}]"' in log and not list(tmp_path.iterdir())


def test_compare_lists_what_differs_and_overlays_the_curves(cli, repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ("_a", r"$\b$")  # Matplotlib would hide the one, and fail to typeset the other.
    for name, flags in zip(names, ((), ("--gamma=2", "--loss=logistic")), strict=True):
        assert cli("train", *SMALL, "--outdir", name, *flags)[0] == 0
    figures = []
    save = plots.save
    monkeypatch.setattr(plots, "save", lambda x, *rest: figures.append(x) or save(x, *rest))
    status, output, _ = cli("compare", *names, "--out=a.png")
    rows = [line.split() for line in output.splitlines()]
    assert status == 0
    assert rows[:4] == [
        [*names],
        ["loss", "relativistic", "logistic"],
        ["gamma", "0.0125", "2"],
        [],
    ]
    panels = {axes.get_title(): axes for axes in figures[0].axes}
    assert len(panels["r2_penalty"].lines) == 1
    for name, line in zip(names, panels["generator_loss"].lines, strict=True):
        assert list(line.get_ydata()) == [x["generator_loss"] for x in qiren.load_run(name).stats]
    assert [x.get_text().strip() for x in panels["real_sign"].get_legend().get_texts()] == [*names]

    early = shutil.copytree(
        repository / "tests" / "fixtures" / "format2-folder", tmp_path / "early"
    )
    status, output, _ = cli("compare", early, tmp_path / names[1], "--out", tmp_path / "a.png")
    assert status == 0 and ["optimizer", "adam", "soap"] in map(str.split, output.splitlines())
    with Image.open(tmp_path / "a.png") as plot:
        assert plot.width > 1000
    assert "not a GAN's run" in cli("compare", tmp_path, "--out", tmp_path / "a.png")[2]
