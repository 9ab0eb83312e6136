import numpy as np
import pytest
import torch

from qiren.training.gan.config import Settings
from qiren.training.gan.draws import batch_indices, draw_step
from qiren.training.gan.loss import gradient_penalty, path_lengths
from qiren.training.gan.losses.logistic import Logistic


def test_the_losses_are_equation_a7():
    real, fake = torch.randn(2, 9, dtype=torch.float64)
    expected = -(real.sigmoid().log() + (1 - fake.sigmoid()).log()).mean()
    torch.testing.assert_close(Logistic(Settings()).discriminator_loss(real, fake), expected)
    torch.testing.assert_close(
        Logistic(Settings()).generator_loss(fake, None), -fake.sigmoid().log().mean()
    )


def test_r1_of_a_linear_discriminator_is_half_its_squared_weights():
    weight = torch.randn(3, 4, 4, requires_grad=True)
    reals = torch.randn(5, 3, 4, 4, requires_grad=True)
    penalty = gradient_penalty((reals * weight).sum((1, 2, 3)), reals)
    torch.testing.assert_close(penalty, weight.square().sum() / 2)
    torch.testing.assert_close(torch.autograd.grad(penalty, weight)[0], weight)


def test_path_lengths_match_an_explicit_jacobian(make_generator):
    generator = make_generator(resolution=16, channels=1)
    styles, noise = torch.randn(2, 3, 16, requires_grad=True), torch.randn(2, 1, 16, 16)
    lengths = path_lengths(generator.synthesis(styles), styles, noise)
    jacobian = torch.autograd.functional.jacobian(generator.synthesis, styles[1:]).reshape(256, 48)
    expected = (noise[1].flatten() @ jacobian).norm() / (256 * 3) ** 0.5
    torch.testing.assert_close(lengths[1], expected)
    assert lengths.requires_grad


def test_draws_depend_on_the_seed_and_the_images_seen_alone():
    def numbers(seed, images_seen):
        torch.seed()
        return draw_step(Settings(seed=seed), images_seen, False)["latents"].tolist()

    assert numbers(1, 64) == numbers(1, 64)
    assert numbers(1, 64) not in (numbers(2, 64), numbers(1, 128), numbers(64, 1))


@pytest.mark.parametrize("batch", [1, 6, 30])
def test_each_epoch_shows_every_picture_once_in_a_new_order(batch):
    stream = np.concatenate([batch_indices(0, seen, batch, 10) for seen in range(0, 30, batch)])
    epochs = stream.reshape(3, 10).tolist()
    assert all(sorted(epoch) == list(range(10)) for epoch in epochs)
    assert epochs[0] != epochs[1]
    np.testing.assert_array_equal(stream, batch_indices(0, 0, 30, 10))
