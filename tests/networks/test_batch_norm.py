import numpy as np
import pytest
import torch
from torch import nn

import qiren
from qiren.networks.gan.config import BatchNormConfig, FrontendConfig
from qiren.networks.gan.generator import build_generator
from qiren.networks.gan.modulation import HiddenModulation
from qiren.torch_utils.grids import pixel_grid
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.step import Gan

FUNCTIONS = {"tanh": torch.tanh, "sine": torch.sin, "lrelu": nn.LeakyReLU(0.2)}


@pytest.mark.parametrize("activation", FUNCTIONS)
@torch.no_grad()
def test_it_is_an_mlp_with_torchs_batch_norm_in_training_and_frozen(activation):
    torch.manual_seed(0)
    frontend = FrontendConfig(name="none", width=2)
    sizes = {"resolution": 16, "latent_size": 8, "hidden": (6, 5)}
    generator = build_generator(BatchNormConfig(frontend=frontend, activation=activation, **sizes))
    *hidden, last = generator.layers
    norms = [nn.BatchNorm1d(len(x.bias), momentum=1) for x in hidden]
    for layer, norm in zip(hidden, norms, strict=True):
        norm.weight.copy_(layer.scale.uniform_(0.5, 2))
        norm.bias.copy_(layer.bias.normal_())

    def plainly(ws, training):
        x = pixel_grid(16, 16, ws.device).T
        for index, (layer, norm) in enumerate(zip(hidden, norms, strict=True)):
            x = HiddenModulation.modulated(layer, ws[:, index]) @ x
            x = FUNCTIONS[activation](norm.train(training)(x))
        return (last(ws[:, -1]).weight @ x).view(-1, 3, 16, 16)

    batch, others = torch.randn(64, 3, 8), torch.randn(2, 3, 8)
    torch.testing.assert_close(generator.fakes(batch, None), plainly(batch, training=True))
    generator.freeze_statistics(batch)
    expected = plainly(others, training=False)  # torch's running variance is the unbiased one.
    torch.testing.assert_close(generator.synthesis(others), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("classes", [False, True])
def test_a_run_stores_the_statistics_of_its_averaged_generator(tmp_path, classes):
    random = np.random.default_rng(0)
    pictures = random.integers(0, 256, (16, 16, 16, 3), np.uint8)
    flags = {"generator": "batchnorm", "frontend": "none", "activation": "tanh", "mixing": 0}
    flags |= {"labels": np.arange(16) % 2, "cond": True} if classes else {}
    sizes = {"resolution": 16, "batch": 8, "hidden": (6, 5), "discriminator_width": 8}
    qiren.train(pictures, tmp_path, preset="paper", kimg=0.016, device="cpu", **flags, **sizes)

    generator = qiren.load(tmp_path, "cpu").module
    torch.manual_seed(0)
    ws = generator.mapping(
        torch.randn(512, generator.z_dim), torch.arange(512) % 2 if classes else None
    )
    frozen, in_a_batch = generator.synthesis(ws), generator.fakes(ws, None)
    assert (frozen - in_a_batch).std() < 0.1 * in_a_batch.std()


def test_the_statistics_are_those_of_the_average_under_mixed_styles():
    flags = {"generator": "batchnorm", "frontend": "none", "hidden": (6, 5), "resolution": 16}
    gan = Gan(resolve(PRESETS["paper"], flags | {"mixing": 1.0}), torch.device("cpu"))
    for parameter in gan.generator.parameters():
        parameter.detach().zero_()
    seen = []
    gan.ema.freeze_statistics = seen.append
    gan.measure_average()
    (ws,) = seen
    assert (ws[:, 0] != ws[:, -1]).any(1).all()
