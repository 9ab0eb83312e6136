import numpy as np
import pytest
import torch

from qiren.networks.gan import sampling
from qiren.networks.gan.config import FRONTENDS
from qiren.networks.gan.rendering import View
from qiren.torch_utils.pixels import to_uint8


def pictures(generator, seeds, trunc=1.0):
    return np.stack(list(sampling.sample(generator, seeds, View(32, 32), trunc)))


def test_seeds_follow_stylegans_convention(make_generator, within_a_level):
    generator = make_generator()
    z = torch.tensor(np.random.RandomState(7).randn(1, 16), dtype=torch.float32)
    w = generator.mapping.w_avg + 0.7 * (generator.mapping.style(z) - generator.mapping.w_avg)
    expected = to_uint8(generator.synthesis(w[:, None].expand(-1, 3, -1))).numpy()
    within_a_level(pictures(generator, [7], trunc=0.7), expected)


@pytest.mark.parametrize("frontend", FRONTENDS)
def test_a_seed_gives_the_same_picture_alone_or_in_a_batch(
    make_generator, within_a_level, frontend
):
    generator = make_generator(frontend)
    batch = pictures(generator, range(300))
    for seed in (0, 17, 299):
        within_a_level(pictures(generator.eval(), [seed])[0], batch[seed])
