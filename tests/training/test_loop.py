import numpy as np
import torch

from qiren.networks.model_file import load_generator
from qiren.training import loop
from qiren.training.gan import Gan
from qiren.training.presets import PRESETS, resolve
from qiren.training.run_folder import RunFolder


def test_the_saved_generator_is_the_average_with_its_own_mean_style(tmp_path):
    flags = {"resolution": 16, "frontend_width": 4, "batch": 4, "kimg": 0.15}
    gan = Gan(resolve(PRESETS["quick"], flags), torch.device("cpu"))
    pictures = np.random.default_rng(0).integers(0, 256, (10, 16, 16, 3), np.uint8)
    loop.train(gan, pictures, RunFolder(tmp_path, {}, pictures), minutes=None, snap=1)

    saved = load_generator(tmp_path)
    assert gan.images_seen == 152
    torch.testing.assert_close(saved.state_dict(), gan.average.state_dict(), atol=0, rtol=0)
    assert not torch.equal(saved.layers[0].weight, gan.generator.layers[0].weight)
    mean_style = saved.style(torch.randn(50_000, saved.config.latent_size)).mean(0)
    torch.testing.assert_close(saved.mean_style, mean_style, atol=0.06, rtol=0)
