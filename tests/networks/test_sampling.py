import numpy as np
import pytest
import torch

from qiren.networks import inr, sampling
from qiren.networks.frontends import FRONTENDS
from qiren.torch_utils.pixels import to_uint8


def pictures(generator, seeds, size=(32, 32), trunc=1.0):
    return np.stack(list(sampling.sample(generator, seeds, size, trunc)))


def assert_within_a_level(found, expected):
    assert np.std(expected) > 10, "flat pictures would agree whatever the code did"
    np.testing.assert_allclose(np.asarray(found, int), np.asarray(expected, int), atol=1, rtol=0)


def test_seeds_follow_stylegans_convention(make_generator):
    generator = make_generator()
    z = torch.tensor(np.random.RandomState(7).randn(1, 16), dtype=torch.float32)
    w = generator.mean_style + 0.7 * (generator.style(z) - generator.mean_style)
    expected = to_uint8(generator(w.expand(3, -1, -1))).numpy()
    assert_within_a_level(pictures(generator, [7], trunc=0.7), expected)


@pytest.mark.parametrize("frontend", FRONTENDS)
def test_a_seed_gives_the_same_picture_alone_or_in_a_batch(make_generator, frontend):
    generator = make_generator(frontend)
    batch = pictures(generator, range(300))
    for seed in (0, 17, 299):
        assert_within_a_level(pictures(generator.eval(), [seed])[0], batch[seed])


@pytest.mark.parametrize("frontend", FRONTENDS)
def test_an_interpolation_passes_through_the_plain_samples(make_generator, frontend):
    generator = make_generator(frontend)
    frames = np.stack(list(sampling.interpolate(generator, [1, 2, 5], 4, (40, 24), 0.8)))
    assert len(frames) == 7
    assert_within_a_level(frames[::3], pictures(generator, [1, 2, 5], (40, 24), 0.8))


def test_an_interpolation_blends_effective_parameters(make_generator):
    generator = make_generator()
    frame = list(sampling.interpolate(generator, [1, 2], 5, (32, 32)))[1]
    ends = sampling.parameters(generator, [1, 2], 1.0)
    quarter = [inr.Layer(0.75 * weight[:1] + 0.25 * weight[1:], bias) for weight, bias in ends]
    assert_within_a_level(frame, sampling.render(generator, quarter, (32, 32))[0])


def test_a_denser_render_holds_the_coarse_one(make_generator):
    generator = make_generator()
    assert_within_a_level(
        pictures(generator, [3], (160, 96))[:, 1::3, 2::5], pictures(generator, [3])
    )


def test_tiles_do_not_show(make_generator, monkeypatch):
    generator = make_generator()
    whole = pictures(generator, range(5), (50, 31))
    monkeypatch.setattr(sampling, "_VALUES_PER_PASS", 7000)
    assert_within_a_level(pictures(generator, range(5), (50, 31)), whole)
