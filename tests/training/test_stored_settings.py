"""A run folder and the names of experiments, as a release made them, outlive new fields."""

import dataclasses
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import qiren
from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.data.datasets import builtin_faces
from qiren.dnnlib.data.reference import DataReference
from qiren.dnnlib.media.signals import Signal
from qiren.experiments import gan_rows
from qiren.experiments.autoencoder_jobs import AutoencoderJob, Corpus
from qiren.experiments.gan_jobs import GanJob
from qiren.experiments.signal_tasks import Effort, Task
from qiren.metrics.features.weights import Weights
from qiren.metrics.protocol import Protocol
from qiren.networks.autoencoder.config import AutoencoderConfig
from qiren.torch_utils.devices import using_threads
from qiren.training.autoencoder.config import AutoencoderSettings
from qiren.training.gan.checkpoint import read_latest
from qiren.training.gan.config import Settings
from qiren.training.gan.presets import PRESETS, Preset

FIXTURES = Path(__file__).parent.parent / "fixtures"
NAMES = json.loads((FIXTURES / "experiment-names.json").read_text())


def gan_job(preset, flags):
    return GanJob(
        data=DataReference(path=None, count=5000, sha256="0" * 64),
        channels=3,
        preset=preset,
        flags=flags,
        protocol=Protocol(),
        weights=Weights(features="inception", path=Path(), sha256="1" * 64),
        compile=False,
    )


def test_a_released_run_folder_goes_on_with_its_own_recipe(cli, tmp_path, within_a_level):
    run = shutil.copytree(FIXTURES / "format2-folder", tmp_path / "run")
    settings, stats = (run / "settings.json").read_text(), (run / "stats.jsonl").read_text()
    flags = ("--preset=quick", "--device=cpu", "--precision=fp32", "--kimg=0.4")
    with using_threads(2):  # Another count rounds otherwise, which 200 images of training magnify.
        assert cli("train", "--outdir", run, *flags)[0] == 0
    unbroken = qiren.load(FIXTURES / "format2-folder-at-400.safetensors")
    within_a_level(qiren.load(run).generate(range(8)), unbroken.generate(range(8)))
    assert (run / "stats.jsonl").read_text().startswith(stats)
    before, after = json.loads(settings), json.loads((run / "settings.json").read_text())
    for name in ("generator_rate", "discriminator_rate", "gamma", "batch", "data_sha256"):
        assert after[name] == before[name]


def test_the_papers_rows_keep_their_folders():
    rows = [*gan_rows.front_ends("paper", "ffhq"), *gan_rows.generators("paper")]
    flags = {row.name: row.flags for row in rows}
    for name, activation in (("Tanh", "tanh"), ("ReLU", "relu"), ("SIREN", "sine")):
        flags[name] = {"frontend": name.lower(), "activation": activation}  # As they were released.
    assert {x: gan_job("paper", flags[x]).folder_name for x in NAMES["paper"]} == NAMES["paper"]
    assert gan_job("paper", {}).outcome_name == NAMES["outcome"]


@pytest.mark.parametrize("preset", ["quick", "quality"])
def test_a_folder_is_named_by_its_recipe(monkeypatch, preset):
    released = NAMES[preset]
    recipe = Preset(settings=Settings.from_json(released["settings"]), frontends={})
    monkeypatch.setitem(PRESETS, preset, recipe)
    assert gan_job(preset, {}).folder_name == released["name"]
    assert gan_job(preset, {"gamma": 0.2}).folder_name != released["name"]


def test_fits_and_autoencoders_keep_their_folders():
    task = Task.of_picture("camera")
    task = replace(task, target=Signal(task.target.layout, np.zeros_like(task.target.values)))
    for model, name in NAMES["fits"].items():
        assert Effort(seeds=1, trials=0).job(task, model, {}).folder_name == name
    corpus = Corpus(data=DataReference(path=None), resolution=28, training=100, digest="0" * 12)
    settings = AutoencoderSettings(model=AutoencoderConfig(resolution=28, channels=1))
    assert AutoencoderJob(corpus=corpus, settings=settings).folder_name == NAMES["autoencoder"]


def test_an_added_field_shows_only_when_it_is_used():
    class Inner(Config):
        old: int = 1
        new: int = setting(2, added=True)

    class Outer(Config):
        inner: Inner = Inner()

    assert Outer().to_json(shortest=True) == {"inner": {"old": 1}}
    assert (changed := Outer(inner=Inner(new=3))).to_json(shortest=True) == dataclasses.asdict(
        changed
    )


@pytest.mark.parametrize("version", [3, 4])
def test_a_released_checkpoint_of_soap_opens_and_goes_on(cli, tmp_path, within_a_level, version):
    """Its later pictures are not pinned: SOAP amplifies the rounding of another CPU."""
    run = shutil.copytree(FIXTURES / f"format{version}-run", tmp_path / "run")
    generator = qiren.load(run / "checkpoint-000000200.safetensors")
    within_a_level(np.hstack(generator.generate(range(4)))[..., 0], Image.open(run / "at-200.png"))
    assert cli("train", "--outdir", run, "--device=cpu", "--kimg=0.24")[0] == 0
    state = read_latest(run).state
    assert state["adam.generator.steps"] == 30 and "adam.generator.mapping.0.weight.basis0" in state


def test_a_released_multiscale_run_opens_and_goes_on(cli, tmp_path, within_a_level):
    run = shutil.copytree(FIXTURES / "format6-run", tmp_path / "run")
    for name in ("checkpoint-000000200.safetensors", "multiscale.safetensors"):
        pictures = qiren.load(run / name).generate(range(4), size=40)
        within_a_level(np.hstack(pictures)[..., 0], Image.open(run / "at-200.png"))
    assert cli("train", "--outdir", run, "--device=cpu", "--kimg=0.24")[0] == 0
    assert read_latest(run).state["adam.upsampler.steps"] == 30


def test_a_released_run_of_noisy_circuits_opens_and_goes_on(cli, tmp_path, within_a_level):
    (run := tmp_path / "run").mkdir()
    for name in ("noisy.safetensors", "checkpoint-000000200.safetensors"):
        pictures = qiren.load(FIXTURES / "format7" / name).generate(range(4))
        within_a_level(np.hstack(pictures)[..., 0], Image.open(FIXTURES / "format7" / "at-200.png"))
    shutil.copy(FIXTURES / "format7" / name, run)
    assert cli("train", "--outdir", run, "--device=cpu", "--kimg=0.24")[0] == 0
    assert qiren.load_run(run).settings["depolarizing"] == 0.02


def test_a_released_generator_with_batch_norm_keeps_its_pictures(within_a_level):
    pictures = qiren.load(FIXTURES / "format7" / "batchnorm.safetensors").generate(range(4))
    within_a_level(np.hstack(pictures)[..., 0], Image.open(FIXTURES / "format7" / "batchnorm.png"))


def test_released_fits_of_points_arrays_and_videos_keep_their_values():
    for name, values in json.loads((FIXTURES / "format7" / "values.json").read_text()).items():
        fit = qiren.load_fit(FIXTURES / "format7" / f"{name}.safetensors")
        found = fit.render(len(values) if name == "points" else None)
        np.testing.assert_allclose(found, values, atol=1e-4)


def test_a_released_conditional_run_opens_and_goes_on(tmp_path, within_a_level):
    run = shutil.copytree(FIXTURES / "format5-run", tmp_path / "run")
    for name in ("checkpoint-000000200.safetensors", "conditional.safetensors"):
        pictures = qiren.load(run / name).generate(range(4), classes=[*"abab"], trunc=0.7)
        within_a_level(np.hstack(pictures)[..., 0], Image.open(run / "at-200.png"))
    faces = builtin_faces(16).pixels
    longer = qiren.train(faces, run, labels=[*"aaab"] * 25, device="cpu", kimg=0.24)
    assert (longer.kimg, longer.settings["loss"]) == (0.24, "relativistic")
    assert read_latest(run).state["adam.generator.steps"] == 30
