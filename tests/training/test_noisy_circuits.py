"""Generators whose circuits have noise and shots, in training and afterwards."""

import numpy as np
import pytest
import torch
from PIL import Image

import qiren
from qiren.training.gan.checkpoint import read_latest

TINY = {"resolution": 16, "latent_size": 8, "hidden": (8,), "discriminator_width": 8, "batch": 8}
TINY |= {"frontend_width": 4, "device": "cpu"}


def test_the_front_end_is_the_layer_under_the_same_noise(model_file):
    noise = {"depolarizing": 0.05, "readout_error": 0.1}
    frontend, points = qiren.load(model_file).with_noise(**noise).module.frontend, torch.rand(5, 2)
    layer = qiren.ReuploadingCircuit(2, entangler="cnot", wiring="chain", **noise)
    layer.weights.data = frontend.weights[1]
    expected = layer(frontend.linear(points).T[:, 2:4])[:, 0]
    torch.testing.assert_close(frontend(points)[:, 1], expected, atol=1e-5, rtol=0)


def test_under_shots_a_seed_still_has_one_picture(cli, model_file, tmp_path):
    clean = qiren.load(model_file)
    few, many = (clean.with_noise(shots=x).generate(range(4)) for x in (10, 10**8))
    assert np.abs(many / 1 - clean.generate(range(4))).max() <= 1 < np.abs(few / 1 - many).mean()
    flags = "--network", model_file, "--seeds=2", "--shots=10", "--outdir", tmp_path / "out"
    assert cli("generate", *flags)[0] == 0
    assert np.abs(np.asarray(Image.open(tmp_path / "out" / "seed0002.png")) / 1 - few[2]).max() <= 1


def test_a_run_draws_new_shots_at_each_step_and_continues_exactly(tmp_path, monkeypatch):
    flags = TINY | {"shots": 20, "depolarizing": 0.01, "encoding": "x", "frontend_lr_scale": 0}
    drawn, binomial = [], torch.binomial
    monkeypatch.setattr(torch, "binomial", lambda *x: drawn.append(binomial(*x)) or drawn[-1])
    for name, lengths in {"whole": [0.032], "continued": [0.016, 0.032]}.items():
        for kimg in lengths:
            run = qiren.train(None, tmp_path / name, kimg=kimg, **flags)
    whole, continued = (read_latest(tmp_path / x).state for x in ("whole", "continued"))
    torch.testing.assert_close(whole, continued, atol=0, rtol=0)
    assert len({x.numpy().tobytes() for x in drawn}) >= 5  # Four steps and the pictures.
    assert qiren.load(run.path).config.frontend.circuit.shots == 20


def test_a_noisy_score_is_not_logged_as_the_runs_own(tmp_path, tiny_features):
    run = qiren.train(None, tmp_path / "run", kimg=0.008, **TINY).path
    asked = {"features": "resnet18", "samples": 8}
    noisy = qiren.evaluate(run, readout_error=0.4, **asked)
    assert not list(run.glob("metric-*"))
    assert qiren.evaluate(run, **asked) != noisy == qiren.evaluate(run, readout_error=0.4, **asked)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"frontend": "rff", "shots": 5}, "front end rff has none"),
        ({"frontend": "circuit-series", "shots": 5}, "is classical"),
        ({"gates": "ry 0", "entangler": "cz"}, "not --gates"),
        ({"qubits": 7, "depolarizing": 0.1}, "from 1 to 6"),
        ({"shots": 5, "compile": True}, "leave out --compile"),
    ],
)
def test_what_cannot_be_is_refused(tmp_path, flags, cause):
    with pytest.raises(qiren.UserError, match=cause):
        qiren.train(None, tmp_path / "run", kimg=0.008, **TINY | flags)


def test_a_run_with_a_block_of_its_own_can_be_repeated_from_its_settings(tmp_path):
    first = qiren.train(None, tmp_path / "a", kimg=0.008, **TINY, gates="rot 0,crx 1 0")
    second = qiren.train(None, tmp_path / "b", **first.settings, device="cpu")
    assert second.generator.module.is_copy_of(first.generator.module)
