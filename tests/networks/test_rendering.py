import numpy as np
import pytest
import torch
from PIL import Image

from qiren.networks.gan import inr, rendering, sampling
from qiren.networks.gan.rendering import View
from qiren.torch_utils.pixels import to_uint8


def pictures(generator, *view, seeds=(3, 4)):
    return np.stack(list(sampling.sample(generator, seeds, View(*view))))


def test_a_denser_render_holds_the_coarse_one(make_generator, within_a_level):
    generator = make_generator()
    within_a_level(pictures(generator, 160, 96)[:, 1::3, 2::5], pictures(generator, 32, 32))


def test_tiles_equal_one_plain_evaluation(make_generator, within_a_level, monkeypatch):
    generator = make_generator()
    monkeypatch.setattr(rendering, "_VALUES_PER_PASS", 7000)
    x, y = np.meshgrid(np.linspace(-1.5, 0.5, 101)[1::2], np.linspace(0, 1, 63)[1::2])
    features = generator.features(torch.tensor(np.stack([x, y], 2)).flatten(0, 1).float())
    whole = inr.evaluate(
        generator.inr_parameters(generator.mapping(sampling.latents(range(5), 16))),
        features,
        "lrelu",
    )
    found = pictures(generator, 50, 31, (-1.5, 0, 0.5, 1), seeds=range(5))
    within_a_level(found, to_uint8(whole).reshape(5, 31, 50, 3))


def test_a_window_zooms_in_or_looks_past_the_border(make_generator, within_a_level):
    generator = make_generator()
    whole = pictures(generator, 64, 64)
    within_a_level(pictures(generator, 32, 16, (0, -1, 1, -0.5)), whole[:, :16, 32:])
    within_a_level(pictures(generator, 96, 128, (-2, -2, 1, 2))[:, 32:96, 32:], whole)


@pytest.mark.parametrize(
    ("view", "dense"),
    [
        ((8, 8), (32, 32)),
        ((31, 31), (32, 32)),
        ((64, 5), (64, 32)),
        ((32, 32, (-2, -2, 2, 2)), (64, 64, (-2, -2, 2, 2))),
        ((16, 16, (0.1, 0.1, 1.1, 1.1)), (16, 16, (0.1, 0.1, 1.1, 1.1))),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_coarse_view_is_a_reduced_dense_one(make_generator, view, dense, channels):
    generator = make_generator(channels=channels)
    image = Image.fromarray(pictures(generator, *dense)[0].squeeze())
    expected = image.resize(view[:2], Image.Resampling.LANCZOS)
    np.testing.assert_array_equal(pictures(generator, *view)[0], np.atleast_3d(expected))


def test_stripes_too_fine_for_a_small_size_turn_grey(make_generator):
    generator = make_generator("rff", channels=1)
    generator.frontend.frequencies[:] = torch.tensor([3.5, 0])  # 7 periods across.
    spread = {size: pictures(generator, size, size)[0, 0, 1:-1].std() for size in (32, 8)}
    point_samples = pictures(generator, 40, 40)[0, 0, 2::5][1:-1]
    assert spread[8] < 0.2 * min(spread[32], point_samples.std())
