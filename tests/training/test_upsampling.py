"""Training the multi-scale INR, and growing a run to larger pictures."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import qiren
from qiren.dnnlib.data.datasets import builtin_faces
from qiren.networks.storage import with_prefix
from qiren.training.gan.checkpoint import read_latest
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.step import Gan
from qiren.training.gan.upsampling import PREFIX
from qiren.training.soap import Soap

CPU = torch.device("cpu")
INR = {"hidden": "8,8", "circuits": 4, "latent_size": 8, "discriminator_width": 8, "batch": 16}
UPSAMPLER = {"lattice": 8, "level_widths": "8", "patch_width": 16}
SMALL = INR | UPSAMPLER | {"generator": "multiscale", "resolution": 16}


def small_gan(batch_gpu=None, **flags):
    flags = {x.replace("circuits", "frontend_width"): y for x, y in (SMALL | flags).items()}
    return Gan(resolve(PRESETS["quick"], flags), CPU, batch_gpu=batch_gpu)


def squares(count, side=16):
    """Pictures of one white square on black, whose edges a reduction blurs."""
    pictures = np.zeros((count, side, side, 3), np.uint8)
    for picture, (x, y) in zip(
        pictures, np.random.default_rng(0).integers(0, 8, (count, 2)), strict=True
    ):
        picture[y : y + 7, x : x + 7] = 255
    return pictures


def reduced(pictures, side):
    return np.stack([Image.fromarray(x).resize((side, side), Image.LANCZOS) for x in pictures])


@pytest.mark.parametrize(
    ("preset", "flags", "generator", "gamma"),
    [
        ("quick", {"resolution": 128}, "multiscale", 0.05),
        ("quality", {"resolution": 48, "hidden": "9,9", "frontend": "rff"}, "multiscale", 0.05),
        ("quick", {"resolution": 128, "lattice": 64}, "multiscale", 0.2),
        ("quick", {"resolution": 64, "generator": "inr"}, "inr", 0.2),
        ("quick", {"resolution": 32}, "inr", 0.05),
        ("paper", {"resolution": 64}, "inr", 0),
    ],
)
def test_larger_pictures_take_an_upsampler(preset, flags, generator, gamma):
    settings = resolve(PRESETS[preset], flags)
    assert (settings.generator.architecture, settings.gamma) == (generator, pytest.approx(gamma))


@pytest.mark.parametrize("flag", ["--ulr=0.1", "--patch-gamma=1", "--lattice=16"])
def test_its_flags_are_refused_elsewhere(cli, flag):
    assert "is for --generator multiscale" in cli("train", "-n", flag)[2]


def test_a_lattice_must_leave_something_to_upsample(cli):
    assert "below the resolution" in cli("train", "-n", "--resolution=48", "--lattice=64")[2]
    assert resolve(PRESETS["quick"], {"generator": "multiscale"}).generator.lattice == 16


def test_the_gan_sees_the_pictures_as_a_data_set_of_its_size_has_them():
    pictures = builtin_faces(16).pixels[:4].repeat(3, 3) // 2 + 64
    found = small_gan().as_judged(torch.tensor(pictures).movedim(3, 1) / 127.5 - 1)
    np.testing.assert_allclose((found.movedim(1, 3) + 1) * 127.5, reduced(pictures, 8), atol=1.2)


def test_the_upsampler_has_no_say_in_how_the_inr_learns():
    ends, pictures = [], torch.tensor(squares(16))
    for flags in ({"ulr": 0}, {"ulr": 0.05}):
        gan = small_gan(**flags)
        for _ in range(3):
            gan.step(pictures)
        ends.append(gan.generator.state_dict())
    for name in ends[0]:
        if not name.startswith("upsampler."):
            assert torch.equal(ends[0][name], ends[1][name])
    assert not torch.equal(*(x["upsampler.levels.3.colours"] for x in ends))


def test_passes_give_the_whole_batchs_gradients(monkeypatch):
    found = []
    monkeypatch.setattr(Soap, "update", lambda _, gradients, __: found.append(gradients))
    for batch_gpu in (None, 4):
        gan = small_gan(batch_gpu, mirror=True)
        gan.generator.upsampler.levels[-1].colours.data.fill_(0.5)
        gan.images_seen = 16 * 4096  # R1 is due, and the verdict on patches counts.
        gan.step(torch.tensor(squares(16)))
    for whole, in_parts in zip(found[:4], found[4:], strict=True):
        torch.testing.assert_close(list(in_parts), list(whole), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_it_learns_to_sharpen_pictures_that_it_has_not_seen(tmp_path):
    pictures = squares(48)
    run = qiren.train(
        pictures[:40], tmp_path, **SMALL | {"level_widths": "16"}, kimg=5, device="cpu"
    )
    errors = [], []
    for picture, small in zip(pictures[40:], reduced(pictures[40:], 8), strict=True):
        for own, found in zip(
            errors,
            (run.generator.upscale(small, 16, crop="center"), reduced([small], 16)[0]),
            strict=True,
        ):
            own.append(np.square(found / 1.0 - picture).mean())
    assert np.mean(errors[0]) < 0.6 * np.mean(errors[1])


@pytest.mark.slow
def test_a_run_goes_on_as_if_it_had_not_stopped(tmp_path):
    flags = SMALL | {"device": "cpu", "cond": True, "labels": [*"ab"] * 8}
    for name, lengths in (("whole", [0.16]), ("cut", [0.08, 0.16])):
        for kimg in lengths:
            qiren.train(squares(16), tmp_path / name, **flags, kimg=kimg)
    whole, cut = (read_latest(tmp_path / name).state for name in ("whole", "cut"))
    assert any(name.startswith("patch_discriminator.") for name in whole)
    torch.testing.assert_close(cut, whole, atol=0, rtol=0)


@pytest.mark.slow
def test_a_run_grows_twice_and_keeps_its_faces(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", squares(16).repeat(8, 1).repeat(8, 2))
    qiren.train("data.npy", "32", **INR, kimg=0.16, device="cpu")
    frozen = ["--data=data.npy", "--glr=0", "--dlr=0", "--ulr=0", "--batch=8", "--kimg=0.008"]
    for before, side, more in (
        ("32", 64, ["--level-widths=8", "--patch-width=16"]),
        ("64", 128, []),
    ):
        grow = ["--resume", before, "--resolution", side, "--outdir", side]
        assert cli("train", *grow, *frozen, *more)[0] == 0
    run = qiren.load_run("128")
    assert (run.settings["generator"], run.settings["lattice"]) == ("multiscale", 32)
    assert run.settings["anneal_from"] == pytest.approx(0.168)
    first, last = (
        with_prefix(read_latest(tmp_path / x).state, "discriminator.") for x in ("32", "128")
    )
    torch.testing.assert_close(last, first)
    expected = qiren.load("32").generate(range(4))
    difference = run.generator.generate(range(4), size=32) / 1.0 - expected
    assert np.abs(difference).mean() < 0.05 * expected.std()
    upsampling = read_latest(tmp_path / "128").plan.settings.upsampling
    assert (upsampling.age, upsampling.width) == (0.008, 16)
    judges = (with_prefix(read_latest(tmp_path / x).state, PREFIX) for x in ("64", "128"))
    assert torch.equal(*(x["hidden.weight"] for x in judges))

    # A run's own settings grow it too, and the same command continues it.
    for kimg in (0.016, 0.032):
        grow = ["--config=32", "--resume=32", "--resolution=64", "--level-widths=8"]
        assert cli("train", *grow, "--outdir=again", "--kimg", kimg)[0] == 0
    assert qiren.load_run("again").settings["anneal_from"] == pytest.approx(0.16)
    qiren.train(None, "32", kimg=0.2)
    assert json.loads(cli("train", "--config=again", "-n")[1])["anneal_from"] == pytest.approx(0.16)

    _, _, log = cli("train", "--resume=128", "--resolution=64", "--data=data.npy", "-n")
    assert "--resolution is 64, and 128 has 128" in log
    _, output, _ = cli(
        "train", "--resume=32", "--resolution=64", "--generator=inr", frozen[0], "-n"
    )
    assert json.loads(output)["generator"]["architecture"] == "inr"


@pytest.mark.slow
def test_a_runs_settings_do_not_allow_blurred_pictures_at_a_larger_size(cli, tmp_path):
    np.save(tmp_path / "data.npy", squares(16))
    qiren.train(tmp_path / "data.npy", tmp_path / "run", **INR, resolution=16, kimg=0.016)
    assert cli("train", "--config", tmp_path / "run", "-n")[0] == 0
    assert "--enlarge" in cli("train", "--config", tmp_path / "run", "--resolution=128", "-n")[2]


def test_soap_by_channel_turns_with_a_convolutions_inputs():
    """Mixing the input channels by a rotation must rotate the steps alike."""
    torch.manual_seed(0)
    turn, ends = torch.linalg.qr(torch.randn(70, 70).double()).Q, []
    gradients = torch.randn(4, 16, 70, 3, 3).double()
    for basis in (torch.eye(70).double(), turn):
        weight = torch.zeros(16, 70, 3, 3).double().to(memory_format=torch.channels_last)
        network = torch.nn.ParameterDict({"weight": torch.nn.Parameter(weight)})
        optimiser = Soap(network, (0.0, 0.9), 0.1, by_channel=True)
        optimiser.state("")["weight.basis1"].copy_(basis.T)
        for gradient in gradients:
            optimiser.update([torch.einsum("oihw,ij->ojhw", gradient, basis)])
            optimiser.refresh()
        ends.append(torch.einsum("ojhw,ij->oihw", network.weight.detach(), basis))
    assert ends[0].abs().mean() > 0.05
    torch.testing.assert_close(*ends)
