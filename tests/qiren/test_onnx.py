"""ONNX Runtime against QIREN itself."""

import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import qiren
from qiren.networks.gan.config import FRONTENDS, ConvConfig
from qiren.networks.gan.generator import build_generator

onnxruntime.disable_telemetry_events()


def pictures_of(file, seeds, **more):
    session = onnxruntime.InferenceSession(file)
    count = session.get_inputs()[0].shape[1]
    z = np.array([np.random.RandomState(seed).randn(count) for seed in seeds], np.float32)
    return session.run(None, {"z": z, **more})[0]


@pytest.mark.slow
def test_the_built_in_generator_draws_its_seeds_in_any_batch(
    cli, tmp_path, within_a_level, repository
):
    flags = "export", "--format=onnx", "--size=100x60", "--trunc=0.7", "--outdir", tmp_path
    assert cli(*flags)[0] == 0 and "exists already" in cli(*flags)[2]
    file = tmp_path / "generator.onnx"
    for seeds in ([7], range(5)):
        expected = qiren.load().generate(seeds, size=(100, 60), trunc=0.7)
        within_a_level(pictures_of(file, seeds), expected)
    notes = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert "non-commercial" in notes["licence"]
    content = file.read_bytes()
    assert bytes(repository) not in content and b"site-packages" not in content


@pytest.mark.slow
@pytest.mark.parametrize("frontend", FRONTENDS)
def test_every_front_end_exports(make_generator, frontend, tmp_path, within_a_level):
    place = list(FRONTENDS).index(frontend)
    activation, size = ("lrelu", "relu", "tanh", "sine")[place % 4], (None, 50, (40, 12))[place % 3]
    generator = qiren.Generator(make_generator(frontend, activation=activation))
    generator.to_onnx(tmp_path / "g.onnx", size=size)
    within_a_level(
        pictures_of(tmp_path / "g.onnx", range(3)), generator.generate(range(3), size=size)
    )


@pytest.mark.slow
def test_a_generator_with_batch_norm_exports(repository, tmp_path, within_a_level):
    generator = qiren.load(repository / "tests" / "fixtures" / "format7" / "batchnorm.safetensors")
    generator.to_onnx(tmp_path / "g.onnx")
    within_a_level(pictures_of(tmp_path / "g.onnx", range(3)), generator.generate(range(3)))


@pytest.mark.slow
def test_a_conditional_convolutional_generator_exports(tmp_path, within_a_level):
    classes = {"cond": True, "classes": ("a", "b", "c"), "class_counts": (1, 1, 1)}
    config = ConvConfig(resolution=16, latent_size=8, mapping_layers=2, width=8, **classes)
    module = build_generator(config).requires_grad_(False)
    for name, parameter in module.named_parameters():
        parameter += 0.3 * name.endswith("noise_strength")
    module.mapping.update_w_avg()
    generator, file = qiren.Generator(module), tmp_path / "g.onnx"
    generator.to_onnx(file, trunc=0.5)
    found = pictures_of(file, range(3), **{"class": np.array([2, 0, 1])})
    within_a_level(found, generator.generate(range(3), classes=[*"cab"], trunc=0.5))
    notes = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert json.loads(notes["classes"]) == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["format1-fits/pure", "format7/points", "format7/array", "format7/video"]
)
def test_a_fit_gives_its_values(cli, repository, tmp_path, name):
    source = repository / "tests" / "fixtures" / f"{name}.safetensors"
    assert cli("export", "--format=onnx", "--model", source, "--outdir", tmp_path)[0] == 0
    fit = qiren.load_fit(source)
    points = np.random.default_rng(0).uniform(
        *np.transpose([*fit.axes.values()]), (7, len(fit.axes))
    )
    points = points if "points" in name else points.astype(np.float32)
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"coordinates": points}
    )
    np.testing.assert_allclose(found, fit(torch.tensor(points)), atol=1e-4, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"observables": ["XY", "ZI"], "depolarizing": 0.1}])
def test_a_circuit_gives_its_exact_values(tmp_path, more):
    layer, angles = qiren.ReuploadingCircuit(2, 1, 1, **more), torch.randn(5, 2)
    expected, layer.shots = layer(angles).detach(), 10
    layer.to_onnx(tmp_path / "c.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "c.onnx").run(
        None, {"angles": angles.numpy()}
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("command", "library", "extra"),
    [("export --format=onnx --outdir=out", "onnxscript", "onnx"), ("explore", "gradio", "explore")],
)
def test_a_missing_extra_is_named_in_one_line(
    cli, model_file, monkeypatch, command, library, extra
):
    monkeypatch.chdir(model_file.parent)
    monkeypatch.setitem(sys.modules, library, None)
    status, _, log = cli(*command.split(), "--network", model_file)
    assert status == 1 and len(log.splitlines()) == 1 and f'pip install ".[{extra}]"' in log
    assert list(model_file.parent.iterdir()) == [model_file]
