import numpy as np
import pytest
import torch
from torch.nn import functional

from qiren.networks.gan.config import DiscriminatorConfig
from qiren.networks.gan.discriminators import (
    DiscriminatorInputs,
    MinibatchDeviation,
    ResidualBlock,
    build_discriminator,
    deviation_group,
)


def test_the_parameter_count_is_the_papers():
    discriminator = build_discriminator(DiscriminatorConfig(), DiscriminatorInputs(32, 3))
    assert sum(parameter.numel() for parameter in discriminator.parameters()) == 1_346_305


@pytest.mark.parametrize("name", ["residual", "light"])
@pytest.mark.parametrize(("size", "channels"), [(16, 1), (25, 3), (28, 1), (63, 3), (256, 3)])
def test_any_resolution_works_and_every_pixel_counts(name, size, channels):
    discriminator = build_discriminator(
        DiscriminatorConfig(name=name, width=8), DiscriminatorInputs(size, channels)
    )
    images = torch.randn(4, channels, size, size, requires_grad=True)
    logits = discriminator(images)
    assert logits.shape == (4,)
    logits.sum().backward()
    assert images.grad.abs().sum((0, 1)).min() > 0


def test_a_residual_block_matches_its_plain_form():
    block, x = ResidualBlock(4), torch.randn(2, 4, 8, 8)
    for conv in (block.first, block.second):
        torch.nn.init.normal_(conv.bias)
    taps = torch.tensor([1.0, 3, 3, 1]) / 8
    blur = torch.eye(4)[:, :, None, None] * torch.outer(taps, taps)

    def activated(conv, x, **options):
        y = functional.conv2d(x, conv.weight / 6, conv.bias, **options)
        return functional.leaky_relu(y, 0.2) * 2**0.5

    main = activated(block.first, x, padding=1)
    main = activated(block.second, functional.conv2d(main, blur, padding=2), stride=2)
    skip = functional.conv2d(functional.conv2d(x, blur, padding=1, stride=2), block.skip.weight / 2)
    torch.testing.assert_close(block(x), (main + skip) / 2**0.5)


@pytest.mark.parametrize(("batch", "members"), [(8, 4), (6, 3), (10, 2), (5, 1)])
def test_minibatch_deviation_is_taken_within_groups(batch, members):
    x = torch.randn(batch, 3, 4, 4)
    y = MinibatchDeviation(deviation_group(batch))(x)
    assert torch.equal(y[:, :3], x)
    for start in range(0, batch, members):
        group = slice(start, start + members)
        np.testing.assert_allclose(y[group, 3], x[group].numpy().std(axis=0).mean(), atol=2e-4)
