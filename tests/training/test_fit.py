import copy

import numpy as np
import pytest
import torch
from torch import nn

import qiren
from qiren import UserError
from qiren.dnnlib.media.layout import Layout, Selection
from qiren.dnnlib.media.signal_sources import builtin_picture
from qiren.dnnlib.media.signals import Signal
from qiren.metrics.signals import scores
from qiren.networks.signal import rendering as signal_rendering
from qiren.networks.signal.layers import GridNormAffine, NormAffine
from qiren.networks.signal.models import SignalModel
from qiren.networks.signal.rendering import freeze_statistics, render
from qiren.torch_utils.grids import pixel_grid
from qiren.training.signal import loop as fitting
from qiren.training.signal.defaults import TUNED, resolve
from qiren.training.signal.loop import fit

CPU = torch.device("cpu")
PICTURE = Layout(size=(32, 32), channels=1)
SOUND = Layout(size=(1000,), channels=1, sample_rate=8000)
SMALL = {"qubits": 3, "circuits": 2}


def build(name, layout, **flags):
    return SignalModel(resolve(name, layout, flags).model)


def camera(side=12):
    return builtin_picture("camera", Selection(size=side))


@pytest.mark.parametrize(
    ("name", "for_sound", "for_picture"),
    [
        ("qiren", 649, 657),
        ("relu", 831, 841),
        ("tanh", 831, 841),
        ("rff", 791, 791),
        ("siren", 691, 701),
        ("lff", 796, 801),
        ("pure", 72, 72),
    ],
)
def test_the_sizes_are_those_of_the_papers_tables(name, for_sound, for_picture):
    counts = [build(name, layout).count_parameters() for layout in (SOUND, PICTURE)]
    assert counts == [for_sound, for_picture]


@pytest.mark.parametrize("name", ["qiren", "relu"])
def test_a_frozen_model_is_torchs_batchnorm_over_the_whole_grid(name, monkeypatch):
    model = build(name, Layout(size=(9, 5), channels=3)).double().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    x = grid = pixel_grid(9, 5, CPU).double()
    for layer in model.layers:
        if isinstance(layer, NormAffine | GridNormAffine):
            norm = nn.BatchNorm1d(len(layer.gain), affine=False).double()
            x = norm(x @ layer.affine.weight.T + layer.affine.bias) * layer.gain + layer.shift
        else:
            x = layer(x.T).T
    torch.testing.assert_close(model(grid), x, atol=1e-5, rtol=0)

    monkeypatch.setattr(signal_rendering, "_NUMBERS_AT_ONCE", 1)  # Several unequal parts.
    freeze_statistics(model.float())
    found = render(model, model.config.layout).values
    np.testing.assert_allclose(found, x.view(5, 9, 3), atol=1e-4)


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.parametrize("kind", ["picture", "sound"])
def test_every_model_learns(name, kind):
    wave = 0.3 + 0.6 * np.sin(np.linspace(0, 5, 100, dtype=np.float32))[:, None]
    target = camera() if kind == "picture" else Signal(SOUND.resized(100), wave)
    flags = {"steps": 150} | (SMALL if name == "qiren" else {})
    model = fit(resolve(name, target.layout, flags), target, CPU).model
    assert scores(target, render(model, target.layout))["mse"] < 0.5 * target.values.var()


def test_a_large_signal_is_fitted_in_batches_that_cover_it(monkeypatch):
    seen, grid_points = [], fitting.grid_points
    monkeypatch.setattr(fitting, "grid_points", lambda s, i: seen.append(i) or grid_points(s, i))
    target = camera(24)
    settings = resolve("qiren", target.layout, SMALL | {"steps": 300, "batch": 144})
    model = fit(settings, target, CPU).model
    assert {len(indices) for indices in seen} == {144}
    assert torch.cat(seen[:4]).sort().values.tolist() == [*range(576)]
    assert scores(target, render(model, target.layout))["mse"] < 0.1 * target.values.var()


@pytest.mark.parametrize(
    ("name", "flags"), [("siren", {"width": 64}), ("qiren", {"qubits": 3, "circuits": 16})]
)
def test_the_defaults_of_a_wider_model_reach_the_pitch_of_a_longer_sound(name, flags):
    wave = np.sin(2 * np.pi * 100 * np.arange(8000, dtype=np.float32) / 8000)[:, None]
    target = Signal(Layout(size=(8000,), channels=1, sample_rate=44100), wave)
    model = fit(resolve(name, target.layout, flags | {"steps": 200}), target, CPU).model
    assert scores(target, render(model, target.layout))["snr"] > 15


def test_default_batches_are_bounded_whatever_the_signal_and_circuit():
    large = Layout(size=(4000, 4000), channels=3)
    assert resolve("qiren", large, {}).batch == 1024
    assert resolve("qiren", large, {"qubits": 14}).batch == 128


def test_the_seed_alone_decides_a_fit_and_the_callers_randomness_is_kept():
    def values(seed):
        settings = resolve("qiren", target.layout, SMALL | flags | {"seed": seed})
        return render(fit(settings, target, CPU).model, target.layout).values

    target, flags = camera(), {"steps": 5, "batch": 50, "noise": 0.1}
    state = torch.get_rng_state()
    first = values(1)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    np.testing.assert_array_equal(values(1), first)
    assert np.abs(values(2) - first).max() > 0.01


@pytest.mark.parametrize("flags", [SMALL, SMALL | {"noise": 0.3, "normalisation": "none"}])
def test_a_point_depends_on_its_coordinates_alone(flags, monkeypatch):
    target = camera()
    model = fit(resolve("qiren", target.layout, flags | {"steps": 5}), target, CPU).model
    small = render(model, target.layout).values
    monkeypatch.setattr(signal_rendering, "_NUMBERS_AT_ONCE", 1)
    large = render(model, target.layout.resized(36)).values
    np.testing.assert_allclose(large[1::3, 1::3], small, atol=1e-5)
    other_noise = render(copy.deepcopy(model), target.layout, seed=1).values
    assert (np.abs(other_noise - small).max() > 1e-3) == ("noise" in flags)


def test_divergence_is_an_error():
    target = camera()
    target.values[0, 0] = np.inf
    with pytest.raises(UserError, match="diverged by step 10"):
        fit(resolve("relu", target.layout, {}), target, CPU)


def test_the_constant_schedule_is_plain_adam():
    target, flags = camera(), {"schedule": "constant", "steps": 30, "lr": 0.001}
    found = fit(resolve("siren", target.layout, flags), target, CPU).model
    torch.manual_seed(0)
    model = build("siren", target.layout)
    adam = torch.optim.Adam(model.parameters(), 0.001)
    grid, values = pixel_grid(12, 12, CPU), torch.tensor(target.values).view(-1, 1)
    for _ in range(30):
        adam.zero_grad()
        nn.functional.mse_loss(model(grid), values).backward()
        adam.step()
    torch.testing.assert_close(found.state_dict(), model.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("seconds", "chosen"),
    [
        ({"cuda": 0.008, "cpu": 0.002}, "cpu"),
        ({"cuda": 0.008, "cpu": 0.03}, "cuda"),
        ({"cuda": 0.5}, "cuda"),  # The CPU is not even timed.
    ],
)
def test_a_fit_takes_the_faster_device(monkeypatch, seconds, chosen):
    monkeypatch.setattr(fitting, "seconds_a_step", lambda _, __, device, ___: seconds[device.type])
    assert fitting.faster_device(None, None, torch.device("cuda"), "auto").type == chosen


def test_timing_the_devices_leaves_a_fit_as_it_is(monkeypatch):
    flags = {"size": 8, "steps": 3, "batch": 16}
    expected, timed = qiren.fit("camera", device="cpu", **flags), fitting.seconds_a_step

    def on_the_cpu(settings, target, device, backend):
        assert timed(settings, target, torch.device("cpu"), backend) > 0
        return {"cuda": 0.008, "cpu": 0.002}[device.type]

    monkeypatch.setattr(fitting, "seconds_a_step", on_the_cpu)
    monkeypatch.setattr(
        "qiren.training.signal.folder.choose_device", lambda _: torch.device("cuda")
    )
    found = qiren.fit("camera", **flags)
    assert found.metrics["device"] == "cpu"
    np.testing.assert_array_equal(found.render(), expected.render())


def test_a_stopped_fit_keeps_its_device(monkeypatch, tmp_path):
    def fail(*_):
        raise OSError("no room")

    flags = {"size": 8, "steps": 3, "outdir": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no room"):
        patch.setattr("qiren.training.signal.folder._write", fail)
        qiren.fit("camera", device="cpu", **flags)
    monkeypatch.setattr(fitting, "seconds_a_step", fail)
    monkeypatch.setattr(
        "qiren.training.signal.folder.choose_device", lambda _: torch.device("cuda")
    )
    assert qiren.fit("camera", **flags).metrics["device"] == "cpu"
