import json

import numpy as np
import pytest
import torch
from scipy import ndimage, signal

import qiren
from qiren.networks.gan.config import ConvConfig
from qiren.networks.gan.model_file import save_generator
from qiren.networks.gan.stylegan2 import ConvGenerator
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.step import Gan

SMALL = {"generator_width": 4, "resolution": 16, "latent_size": 8, "mapping_layers": 1, "batch": 4}


@pytest.fixture
def network():
    generator = ConvGenerator(ConvConfig(resolution=16, latent_size=8, mapping_layers=1, width=3))
    with torch.no_grad():
        for parameter in generator.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        for colours in generator.layers[1::3]:
            colours.weight *= 0.3  # Keeps most pixels from clipping.
    return generator.requires_grad_(False)


@pytest.fixture
def file(network, tmp_path):
    save_generator(tmp_path / "conv.safetensors", network, {})
    return tmp_path / "conv.safetensors"


def by_the_equations(network, z, noise):
    """One picture, with a kernel of its own for each layer."""
    w, x = network.mapping.style(z[None]), network.constant.numpy()
    image, taps = np.zeros((3, 2, 2)), np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16
    for layer in network.layers:
        style, weight = layer.affine(w)[0].numpy(), layer.weight.numpy()
        bias = layer.bias.numpy()[:, None, None]
        if weight.ndim == 2:
            image = ndimage.zoom(image, (1, 2, 2), order=1, mode="nearest", grid_mode=True)
            image += np.tensordot(weight * style / np.sqrt(len(style)), x, 1) + bias
            continue
        kernels = weight * style[:, None, None]
        kernels /= np.sqrt(np.square(kernels).sum((1, 2, 3), keepdims=True))
        if layer.doubles:
            spread = np.kron(x, [[1, 0], [0, 0]])[:, :-1, :-1]
            x = [sum(map(signal.convolve2d, spread, kernel)) for kernel in kernels]
            x = np.stack([signal.convolve2d(np.pad(plane, 1), taps, "valid") for plane in x])
        else:
            padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
            x = np.concatenate([signal.correlate(padded, kernel, "valid") for kernel in kernels])
        plane, noise = np.split(noise, [x[0].size])
        x = x + bias + layer.noise_strength.item() * plane.reshape(x[0].shape)
        x = np.sqrt(2) * np.maximum(x, 0.2 * x)
    assert not len(noise)
    return image


def test_a_seeds_picture_follows_stylegan2s_equations(network, file, within_a_level):
    drawn = np.random.RandomState(5).randn(8 + network.config.noise_size)
    image = by_the_equations(network, torch.tensor(drawn[:8]).float(), drawn[8:])
    expected = np.floor(np.clip(image * 127.5 + 128, 0, 255)).transpose(1, 2, 0)
    within_a_level(qiren.load(file).generate([1, 5])[1], expected)


def test_it_interpolates_in_w_by_default_and_in_z(file, within_a_level):
    generator = qiren.load(file)
    default, in_w, in_z = (generator.interpolate([1, 2], 3, space=x) for x in (None, "w", "z"))
    assert (default == in_w).all() and (in_w[1] != in_z[1]).any()
    for frames in (in_w, in_z):
        within_a_level(frames[::2], generator.generate([1, 2]))
    assert generator.generate(1, size=8).shape == (1, 8, 8, 3)


def test_what_needs_coordinates_is_refused(cli, file, photos, tmp_path):
    out = tmp_path / "out"
    for arguments in [
        ["generate", "--seeds=1", "--size=17", "--outdir", out],
        ["generate", "--seeds=1", "--window=0,0,1,1", "--outdir", out],
        ["interpolate", "--seeds=1,2", "--space=params", "--out", out / "a.png"],
        ["project", "--target", photos / "0.png", "--outdir", out],
        ["spectrum", "--out", out / "a.png"],
        ["export", "--outdir", out],
    ]:
        status, _, said = cli(*arguments, "--network", file)
        assert status == 1 and "needs a generator that takes coordinates" in said
    assert not out.exists()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_step_with_every_term_moves_every_parameter(device):
    flags = SMALL | {"generator": "stylegan2", "pl_weight": 2.0, "gamma": 1.0}
    gan = Gan(resolve(PRESETS["paper"], flags | {"discriminator_width": 8}), torch.device(device))
    before = [x.clone() for x in gan.generator.parameters()]
    gan.step(torch.zeros(4, 16, 16, 3, dtype=torch.uint8))
    assert gan.images_seen == 4
    if device == "cpu":
        assert not any(map(torch.equal, before, gan.generator.parameters()))


def test_a_run_continues_exactly_and_refuses_an_inrs_flags(cli, tmp_path):
    flags = [f"--{flag.replace('_', '-')}={value}" for flag, value in SMALL.items()]
    train = ["train", "--device=cpu", "--generator=stylegan2", *flags, "--outdir"]
    for run, kimg in (("whole", 0.016), ("parts", 0.008), ("parts", 0.016)):
        assert cli(*train, tmp_path / run, "--kimg", kimg)[0] == 0
    whole, parts = (
        (tmp_path / x / "generator.safetensors").read_bytes() for x in ("whole", "parts")
    )
    assert whole == parts
    assert json.loads(cli("info", tmp_path / "whole", "--json")[1])["kind"] == "conv-generator"
    resumed = json.loads(cli("train", "-n", "--resume", tmp_path / "whole")[1])
    assert (resumed["generator"]["width"], resumed["bandwidth_limit"]) == (4, 0)

    for arguments, cause in [
        (["--generator=stylegan2", "--qubits=3"], "--qubits is for --generator inr"),
        (["--outdir", tmp_path / "whole", "--hidden=4"], "--hidden is for --generator inr"),
        (["--outdir", tmp_path / "whole", "--generator=inr"], "has stylegan2"),
        (["--generator-width=8"], "is for --generator stylegan2"),
        (["--generator=stylegan2", "--resolution=24"], "power of two"),
    ]:
        assert cause in cli("train", "-n", *arguments)[2]
