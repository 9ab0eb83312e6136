import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import qiren
from qiren.networks.gan import inr, rendering
from qiren.networks.gan.config import FrontendConfig, MultiscaleConfig
from qiren.networks.gan.generator import build_generator
from qiren.torch_utils import cubic
from qiren.torch_utils.grids import pixel_grid
from qiren.torch_utils.pixels import to_uint8

CPU = torch.device("cpu")


def build(resolution=32, frontend="qiren", seed=0, **more):
    """A small generator in which noise, biases and every level count."""
    torch.manual_seed(seed)
    config = MultiscaleConfig(
        resolution=resolution,
        latent_size=16,
        mapping_layers=2,
        hidden=(12, 8),
        lattice=8,
        level_widths=(12, 10, 8, 6),
        frontend=FrontendConfig(name=frontend, width=4, bandwidth=1.5),
        **more,
    )
    generator = build_generator(config).requires_grad_(False)
    generator.layers[-1].weight *= 0.5
    for name, parameter in generator.upsampler.named_parameters():
        if name.endswith(("noise_strength", "bias", "colours")):
            parameter += 0.5 * torch.randn_like(parameter)
    return generator


def enlarged(planes, side):
    """Pillow's bicubic is Catmull-Rom. The padding stands for knots that repeat past the border."""
    padded = functional.pad(planes, (2,) * 4, mode="replicate").numpy()
    box = (2, 2, 2 + planes.shape[-1], 2 + planes.shape[-1])
    found = [
        [Image.fromarray(x).resize((side, side), Image.Resampling.BICUBIC, box) for x in picture]
        for picture in padded
    ]
    return torch.tensor(np.array(found))


def plainly(generator, ws, noise, size):
    """The pictures, with channels first and Pillow's interpolation."""
    upsampler, sides = generator.upsampler, generator.config.sides
    features = generator.features(pixel_grid(8, 8, CPU))
    small = inr.evaluate(generator.inr_parameters(ws), features, "lrelu")
    colours = small.view(-1, 3, 8, 8).clamp(-1, 1)
    encoded, x = {}, colours
    for layer in upsampler.encoder:
        x = layer(x)
        encoded[x.shape[-1]] = x
    x = 0 * x
    for level, frontend, own, plane in zip(
        upsampler.levels,
        upsampler.frontends,
        sides,
        noise.split([side**2 for side in sides], dim=1),
        strict=True,
    ):
        side = size if own == sides[-1] else own
        table = level.table(0.3 * frontend(pixel_grid(side, side, CPU))).T.reshape(-1, side, side)
        plane = (
            0.1 * level.noise_strength.view(-1, 1, 1) * enlarged(plane.view(-1, 1, own, own), side)
        )
        x = enlarged(x, side) + encoded.get(own, 0) + table + plane
        x = level.layer(functional.leaky_relu(x, 0.2))
        if own >= 8:
            added = torch.einsum("ci,nihw->nchw", level.colours, x) * 0.2 / x.shape[1] ** 0.5
            colours = enlarged(colours, side) + added
        x = level.exit(x)
    return colours


@pytest.mark.parametrize(("resolution", "size"), [(16, 16), (32, 50), (24, 40)])
def test_it_equals_the_plain_formula(resolution, size):
    generator = build(resolution)
    ws, noise = torch.randn(3, generator.num_ws, 16), torch.randn(3, generator.config.noise_size)
    found, expected = generator.synthesis(ws, size, noise), plainly(generator, ws, noise, size)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels", [1, 5])
def test_interpolation_keeps_a_ramp_straight(channels):
    slopes = torch.randn(2, channels)
    lattice = (pixel_grid(8, 8, CPU) @ slopes).view(1, 8, 8, channels)
    points = 0.6 * pixel_grid(7, 5, CPU)
    for columns in (None, 7):
        found = cubic.sampler(points, columns)(lattice)
        torch.testing.assert_close(found.reshape(35, channels), points @ slopes)


@pytest.mark.parametrize("frontend", ["qiren", "rff", "relu"])
def test_a_pixel_depends_on_its_seed_and_coordinate_alone(frontend, within_a_level, monkeypatch):
    monkeypatch.setattr(rendering, "_VALUES_PER_PASS", 3000)
    network = build(frontend=frontend)
    window = (-1.5, 0, 0.5, 1)
    tiled = qiren.Generator(network).generate(range(5), size=(50, 31), window=window)
    order = torch.randperm(50 * 31)
    points = rendering.View(50, 31, window).coordinates(CPU)[order]
    z = torch.tensor(np.random.RandomState(3).randn(1, 16))
    alone = network.colours(network.mapping(z), points, network.noise([3]))
    within_a_level(tiled[3].reshape(-1, 3)[order], to_uint8(alone)[0].numpy())


@pytest.mark.parametrize("space", ["params", "w", "z"])
def test_a_path_passes_through_the_plain_pictures(space, within_a_level):
    generator = qiren.Generator(build())
    frames = generator.interpolate([1, 2], steps=5, size=40, space=space)
    within_a_level(frames[::4], generator.generate([1, 2], size=40))
    assert np.abs(frames[2] - frames[::4].mean(0)).mean() > 3  # It is no cross-fade.


@pytest.mark.parametrize("resolution", [32, 64])
def test_a_grown_generator_starts_as_the_enlarged_one(resolution):
    small, large = build(16), build(resolution, seed=1)
    for level in large.upsampler.levels[2:]:
        level.colours.zero_()  # As in a new one.
    large.grow_from(small.state_dict())
    z = torch.randn(2, 16)
    expected = small.synthesis(small.mapping(z), noise=small.noise([4, 5]))
    while expected.shape[-1] < resolution:
        expected = enlarged(expected, 2 * expected.shape[-1])
    found = large.synthesis(large.mapping(z), noise=large.noise([4, 5]))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_bf16_gives_nearly_the_same_gradients():
    generator, gradients = build().requires_grad_(), []
    z, target = torch.randn(4, 16), torch.randn(4, 3, 32, 32)
    for generator.upsampler.trains_in_bf16 in (False, True):
        found = torch.autograd.grad((generator(z) - target).square().sum(), generator.parameters())
        gradients.append(torch.cat([x.flatten() for x in found]))
    assert 0.99 < functional.cosine_similarity(*gradients, dim=0) < 1


def test_every_level_has_circuits_to_export(tmp_path):
    qiren.Generator(build()).save(tmp_path)
    qiren.main(["export", "--network", str(tmp_path), "--outdir", str(tmp_path / "qasm")])
    assert len(list(tmp_path.glob("qasm/*.qasm"))) == 4 + 5 * 4
