"""Training, scoring and fitting from Python, and the network within a generator."""

import json
import logging
import os
import random
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, transforms

import qiren
from qiren.training.gan import loop

SMALL = {"device": "cpu", "resolution": 16, "circuits": 4, "hidden": [8], "batch": 8}
SMALL |= {"discriminator_width": 8, "latent_size": 8}
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)
NCHW = torch.tensor(PIXELS).permute(0, 3, 1, 2)


def flags(settings):
    texts = {x: ",".join(map(str, v)) if isinstance(v, list) else v for x, v in settings.items()}
    return [f"--{name.replace('_', '-')}={value}" for name, value in texts.items()]


def weights(folder):
    return (folder / "generator.safetensors").read_bytes()


@pytest.fixture
def short_ticks(monkeypatch):
    monkeypatch.setattr(loop, "IMAGES_PER_TICK", 16)


@pytest.mark.slow
def test_every_form_of_the_same_pictures_trains_as_the_command_does(cli, tmp_path):
    folder = tmp_path / "pictures" / "only"
    folder.mkdir(parents=True)
    for index, picture in enumerate(PIXELS):
        Image.fromarray(picture).save(folder / f"{index:02d}.png")
    command = ("train", *flags(SMALL), "--kimg=0.016", "--gamma=1", "--data", folder)
    assert cli(*command, "--outdir", tmp_path / "cli")[0] == 0
    signed = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    forms = [
        *(str(folder), PIXELS, NCHW, NCHW / 255, sorted(folder.iterdir()), iter(PIXELS)),
        TensorDataset(NCHW),
        [{"image": Image.fromarray(picture)} for picture in PIXELS],
        *(datasets.ImageFolder(folder.parent, transform) for transform in (None, signed)),
    ]
    for index, data in enumerate(forms):
        qiren.train(data, tmp_path / str(index), kimg=np.float64(0.016), gamma=1, **SMALL)
        assert weights(tmp_path / str(index)) == weights(tmp_path / "cli"), index


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (PIXELS[0], {}, "no set of pictures"),
        (PIXELS[:0], {}, "no pictures"),
        (PIXELS / 1.0, {}, "floats must lie from 0 to 1"),
        (PIXELS / 50 - 2, {}, "floats must lie from -1 to 1"),
        (PIXELS * np.nan, {}, "floats must lie"),
        (PIXELS.astype(int), {}, "int64"),
        (DataLoader(TensorDataset(NCHW)), {}, "not DataLoader"),
        (PIXELS, {"labels": [0, 1]}, "2 labels for 12"),
        (PIXELS, {"cond": True}, "at least two classes"),
        (PIXELS, {"gama": 1}, "did you mean gamma"),
        (PIXELS, {"frontend_width": 4}, "given twice"),
        (PIXELS, {"seed": 1.5}, "seed must be a whole number"),
        (PIXELS, {"mirror": "maybe"}, "mirror must be"),
        (PIXELS, {"adam_betas": (0.9,)}, "list of 2 numbers"),
        (PIXELS, {"callback": 3}, "must be a function"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, data, settings, cause):
    with pytest.raises(qiren.UserError, match=cause):
        qiren.train(data, tmp_path / "run", kimg=0.008, **SMALL, **settings)
    assert not list(tmp_path.iterdir())


def test_a_run_on_given_pictures_asks_for_them_again(cli, tmp_path, tiny_features):
    shifted = transforms.RandomAffine(0, translate=(0.3, 0.3))
    data = datasets.FakeData(12, (3, 16, 16), transform=shifted)
    for name, kimg in (("a", 0.016), ("a", 0.032), ("b", 0.032)):
        qiren.train(data, tmp_path / name, kimg=kimg, **SMALL)
        torch.seed()
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    for command in (("train", "--outdir"), ("evaluate", "--network"), ("train", "-n", "--config")):
        assert "came from a Python program" in cli(*command, tmp_path / "a")[2]
    with pytest.raises(qiren.UserError, match="must be the run's own"):
        qiren.train(PIXELS, tmp_path / "a")


def test_the_callback_sees_each_tick_and_changes_nothing_unless_it_stops(tmp_path, short_ticks):
    seen = []
    run = qiren.train(PIXELS, tmp_path / "a", kimg=0.04, callback=seen.append, **SMALL)
    assert [x.kimg for x in seen] == [x["kimg"] for x in run.stats] == [0.016, 0.032, 0.04]
    assert [len(x.stats) for x in seen] == [1, 2, 3]
    stopped = qiren.train(PIXELS, tmp_path / "b", kimg=9, callback=lambda x: x.kimg > 0.02, **SMALL)
    assert stopped.kimg == 0.032
    assert stopped.generator.module.is_copy_of(seen[1].generator.module)
    assert not stopped.generator.module.is_copy_of(run.generator.module)
    assert qiren.load_run(tmp_path / "a").generator.module.is_copy_of(run.generator.module)
    assert (run.settings["hidden"], run.settings["frontend_width"]) == ((8,), 4)
    again = qiren.train(PIXELS, tmp_path / "c", device="cpu", **run.settings)
    assert again.generator.module.is_copy_of(run.generator.module)


def test_neither_a_failing_callback_nor_ctrl_c_costs_the_run(tmp_path, short_ticks):
    with pytest.raises(ZeroDivisionError):
        qiren.train(PIXELS, tmp_path, kimg=9, callback=lambda _: 1 / 0, **SMALL)
    assert qiren.load_run(tmp_path).kimg == 0.016
    with pytest.raises(KeyboardInterrupt):
        qiren.train(PIXELS, tmp_path, callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert qiren.load_run(tmp_path).kimg == 0.032


@pytest.mark.slow
def test_two_ranks_train_on_given_pictures_and_labels(tmp_path):
    settings = SMALL | {"optimizer": "adam", "precision": "fp32", "kimg": 0.04, "cond": True}
    runs = (
        qiren.train(PIXELS, tmp_path / str(gpus), labels=[0, 1, 2] * 4, gpus=gpus, **settings)
        for gpus in (1, 2)
    )
    alone, shared = (run.generator.generate(range(8)).astype(int) for run in runs)
    assert abs(alone - shared).max() <= 1


def global_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    logger, backends = logging.getLogger("qiren"), torch.backends
    return (
        (torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()),  # noqa: NPY002
        (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()),
        (backends.cudnn.benchmark, backends.cudnn.conv.fp32_precision),
        (handlers, logger.level, list(logger.handlers), dict(os.environ), os.getcwd()),  # noqa: PTH109
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_function_changes_the_process_or_minds_its_mode(tmp_path, tiny_features, capsys, mode):
    qiren.fit("camera", steps=1)  # Libraries set variables when they are imported.
    with mode():
        before = global_state()
        run = qiren.train(datasets.FakeData(8, (3, 16, 16)), tmp_path / "run", kimg=0.008, **SMALL)
        qiren.evaluate(run, PIXELS, samples=8)
        qiren.fit(PIXELS[0], steps=2)
        qiren.autoencode(PIXELS, epochs=1)
        assert global_state() == before
    assert not capsys.readouterr().out


def test_evaluate_gives_the_commands_scores(cli, tmp_path, tiny_features):
    np.save(data := tmp_path / "data.npy", PIXELS)
    run = qiren.train(data, tmp_path / "run", kimg=0.008, **SMALL)
    settings = {"metrics": ["fid", "pr"], "features": "resnet18", "samples": 20}
    expected = json.loads(cli("evaluate", "--network", run.path, "--json", *flags(settings))[1])
    assert len(expected["results"]) == 3
    samples = run.generator.generate(range(20))
    for pair in ((run,), (run.path,), (run.generator.module, PIXELS), (samples, NCHW / 255)):
        assert qiren.evaluate(*pair, **settings) == pytest.approx(expected["results"], rel=1e-4)
    assert qiren.load_run(run.path).scores == [{"kimg": 0.008, **expected["results"]}]
    with pytest.raises(qiren.UserError, match="real pictures"):
        qiren.evaluate(run.generator)


def test_fits_and_autoencoders_are_the_commands(cli, tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", PIXELS)
    settings = {"model": "rff", "steps": 5, "lr": 0.01, "size": 8}
    cli("fit", tmp_path / "a.png", "--outdir", tmp_path / "fit", *flags(settings))
    fit = qiren.fit(PIXELS[0], **settings)
    fit.save(tmp_path / "saved")
    for other in (tmp_path / "fit", tmp_path / "saved"):
        np.testing.assert_array_equal(fit.render(), qiren.load_fit(other).render())
    assert fit.metrics["mse"] == json.loads((tmp_path / "fit" / "metrics.json").read_text())["mse"]

    cli("autoencode", "--data", tmp_path / "a.npy", "--outdir", tmp_path / "ae", "--epochs=1")
    model = qiren.autoencode(PIXELS, labels=["a", "b"] * 6, epochs=1)
    model.save(tmp_path / "saved")
    for other in (tmp_path / "ae", tmp_path / "saved"):
        np.testing.assert_array_equal(
            model.encode(PIXELS), qiren.load_autoencoder(other).encode(PIXELS)
        )
    assert model.metrics["data"]["classes"] == ["a", "b"]
    with pytest.raises(qiren.UserError, match="exists already"):
        model.save(tmp_path / "saved")


def test_the_module_draws_what_generate_does(model_file, within_a_level):
    generator = qiren.load(model_file, "cpu")
    module, z = generator.module, np.stack([np.random.RandomState(x).randn(16) for x in range(3)])
    ws = module.mapping(torch.from_numpy(z), torch.zeros(3, 0), truncation_psi=0.7)
    assert ws.shape == (3, module.num_ws, module.w_dim) == (3, 3, 16)
    expected = generator.generate(range(3), trunc=0.7, size=(48, 40))
    images = module.synthesis(ws, (48, 40)).permute(0, 2, 3, 1)
    within_a_level((127.5 * images + 127.5).clamp(0, 255), expected)
    for given in ({"z": z, "trunc": 0.7}, {"w": ws}, {"w": ws[:, 0].numpy()}):
        within_a_level(generator.generate(**given, size=(48, 40)), expected)
    latents = torch.randn(2, 16)
    called = torch.func.functional_call(module, module.state_dict(), latents, strict=True)
    assert torch.equal(called, module(latents))
    ws[0, 1] = ws[1, 1]
    assert not torch.equal(ws[0, 0], ws[0, 1])
    assert (generator.generate(w=ws, size=(48, 40))[0] != expected[0]).any()
    for given in ({}, {"seeds": 0, "z": z}, {"z": z[:, :5]}, {"w": ws, "trunc": 0.5}, {"z": "a"}):
        with pytest.raises(qiren.UserError):
            generator.generate(**given)


def test_gradients_reach_latents_and_coordinates(model_file):
    module = qiren.load(model_file, "cpu").module
    inputs = torch.randn(2, 16), torch.rand(5, 2)

    def colours(z, points):
        return module.colours(module.mapping(z), points)

    found = torch.autograd.functional.jacobian(colours, inputs)
    module.double()
    doubles = tuple(x.double().requires_grad_() for x in inputs)
    assert torch.autograd.gradcheck(colours, doubles)
    expected = torch.autograd.functional.jacobian(colours, doubles)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3, check_dtype=False)


def test_one_pictures_parameters_are_a_plain_mlp(model_file):
    module = qiren.load(model_file, "cpu").module
    ws, points = module.mapping(torch.randn(1, 16)), torch.rand(7, 2)
    *hidden, last = module.inr_parameters(ws)
    x = module.features(points)
    for weight, bias in hidden:
        x = torch.nn.functional.leaky_relu(x @ weight[0].T + bias, 0.2)
    torch.testing.assert_close(module.colours(ws, points)[0].T, x @ last.weight[0].T + last.bias)


def test_a_projection_shows_its_w(model_file, within_a_level):
    generator = qiren.load(model_file, "cpu")
    found = generator.project(generator.generate(0), steps=2)
    within_a_level(generator.generate(w=found.w), generator.generate(found))


def test_a_changed_generator_is_saved_without_the_old_ones_scores(tmp_path):
    generator, file = qiren.load(device="cpu"), tmp_path / "a.safetensors"
    module, scores = generator.module, generator.info()["scores"]
    generator.save(file)
    assert scores and qiren.load(file).info()["scores"] == scores
    module.mapping[-1].bias += 20
    with pytest.raises(qiren.UserError, match="exists already"):
        generator.save(file)
    generator.save(file, overwrite=True)
    saved = qiren.load(file, "cpu")
    assert (saved.generate(range(4)) == generator.generate(range(4))).all()
    assert not saved.info()["scores"]
    mean = module.mapping(torch.randn(20_000, module.z_dim)).mean((0, 1))
    torch.testing.assert_close(saved.module.mapping.w_avg, mean, atol=0.06, rtol=0)
    module.layers[0].bias = torch.nn.Parameter(torch.zeros(1))
    with pytest.raises(qiren.UserError, match="would not load"):
        generator.save(file, overwrite=True)
