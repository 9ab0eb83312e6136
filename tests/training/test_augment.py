import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from qiren.training.gan import augment as module
from qiren.training.gan.augment import Augmenter, _recolour, _warp
from qiren.training.gan.config import AugmentConfig

CPU = torch.device("cpu")
HALF = torch.tensor(0.5)


def augment(images, strength):
    draws = module.draw_augmentation(np.random.default_rng(0), len(images))
    return module.augment(images, strength, torch.from_numpy(draws))


def scripted(*rows):
    """One picture's draws, to turn chosen transformations on with chosen amounts."""
    return torch.tensor([[float(number)] for row in rows for number in row])


def only(name, *names):
    return [0 if other == name else 1 for other in names]


def warped(image, name, uniform=(0.5,) * 6, normal=(0,) * 4):
    gates = only(name, "flip", "turn", "shift", "zoom", "stretch", "slide")
    return _warp(image, HALF, scripted(gates, only(name, "spin", ""), uniform, normal))


def recoloured(image, name, uniform=(0, 0), normal=(1, 1, 1)):
    gates = only(name, "brighten", "contrast", "invert", "hue", "saturate")
    return _recolour(image, HALF, scripted(gates, uniform, normal))


def adjusts(step):
    return torch.tensor(float(step % 4 == 0))


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("channels", [1, 3])
def test_strength_zero_changes_nothing(channels):
    images = torch.randn(8, channels, 20, 20)
    assert_close(augment(images, torch.tensor(0.0)), images)


def test_flips_turns_and_shifts_move_whole_pixels():
    image = torch.randn(1, 3, 32, 32)
    assert_close(warped(image, "flip", [0] * 6), image.flip(3))
    assert_close(warped(image, "turn", [0.3] * 6), image.rot90(1, (2, 3)))
    assert_close(warped(image, "spin", [0.75] * 6), image.rot90(1, (2, 3)))
    padded = np.pad(image.numpy(), [(0, 0), (0, 0), (4, 0), (0, 4)], mode="symmetric")
    shifted = torch.from_numpy(padded[..., :32, 4:])
    assert_close(warped(image, "shift", [0, 0, 0, 0, 0.99, 0]), shifted)
    assert_close(warped(image, "slide", normal=[0, 0, 1, -1]), shifted)


@pytest.mark.parametrize(("size", "channels"), [(32, 3), (19, 1)])
def test_the_shift_pipeline_is_the_full_one_with_all_else_turned_off(size, channels):
    images = torch.randn(400, channels, size, size, requires_grad=True)
    draws = torch.from_numpy(module.draw_augmentation(np.random.default_rng(0), len(images)))
    found = module.augment(images, HALF, draws, "shift")
    draws[:, [0, 1, *range(3, 8), *range(18, 23)]] = 1
    expected, weights = module.augment(images, HALF, draws), torch.randn_like(images)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(x, images, weights) for x in (found, expected)))
    assert (found != images).flatten(1).any(1).float().mean() == pytest.approx(0.49, abs=0.07)


@pytest.mark.parametrize(("name", "factors"), [("zoom", (2, 2)), ("stretch", (2, 0.5))])
def test_scaling_changes_the_slope_of_a_ramp(name, factors):
    ramps = torch.stack(torch.meshgrid(*[torch.arange(32.0)] * 2, indexing="xy"))[None]
    x, y = warped(ramps, name, normal=[5] * 4)[0]
    slopes = (x[16, 20] - x[16, 12]) / 8, (y[20, 16] - y[12, 16]) / 8
    assert slopes == pytest.approx(factors, abs=1e-3)


def test_colour_transformations_match_their_matrices():
    image = torch.randn(1, 3, 4, 4)
    axis = np.ones(3) / math.sqrt(3)
    grey = np.outer(axis, axis)
    for name, uniform, matrix in (
        ("contrast", (0, 0), math.sqrt(2) * np.eye(3)),
        ("invert", (0, 0), np.eye(3) - 2 * grey),
        ("hue", (0, 0.7), Rotation.from_rotvec(0.4 * math.pi * axis).as_matrix()),
        ("saturate", (0, 0), grey + 2 * (np.eye(3) - grey)),
    ):
        expected = torch.einsum("ij,njhw->nihw", torch.tensor(matrix).float(), image)
        assert_close(recoloured(image, name, uniform), expected)
    assert_close(recoloured(image, "brighten"), image + 0.2)


def test_each_transformation_has_the_strength_as_its_probability():
    images = torch.randn(1, 3, 16, 16).expand(4000, -1, -1, -1)
    changed = (augment(images, torch.tensor(0.1)) - images).abs() > 1e-3
    # Some draws do nothing: half of the flips and inversions, 1 in 4 turns, 1 in 16 shifts.
    untouched = 0.9**8 * 0.95**2 * (1 - 0.1 * 3 / 4) * (1 - 0.1 * 15 / 16)
    assert 1 - changed.flatten(1).any(1).float().mean() == pytest.approx(untouched, abs=0.02)


def test_gradients_match_finite_differences():
    images = torch.randn(3, 3, 6, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: augment(x, HALF), images)


def test_the_strength_follows_overfitting_at_its_pace_and_within_its_cap():
    augmenter = Augmenter(AugmentConfig(ramp_kimg=1), CPU)

    def strength_after(steps, logits):
        for step in range(1, steps + 1):
            augmenter.observe(torch.tensor(logits).sign().mean(), len(logits), adjusts(step))
        return augmenter.strength.item()

    assert strength_after(20, [1.0] * 9 + [-9.0]) == pytest.approx(0.2)
    assert strength_after(200, [1.0] * 10) == pytest.approx(0.8)
    assert strength_after(20, [9.0] * 7 + [-1.0] * 3) == pytest.approx(0.6)
    assert strength_after(200, [-1.0] * 10) == 0


def test_a_fixed_strength_stays():
    augmenter = Augmenter(AugmentConfig(mode="fixed", p=0.25), CPU)
    for step in range(8):
        augmenter.observe(torch.ones(()), 64, adjusts(step))
    assert augmenter.strength == 0.25


@pytest.mark.parametrize("strength", [0.0, 0.4, 0.8])
def test_jitter_has_the_stated_deviations(strength):
    image = torch.zeros(3, 32, 32)
    image[:, 16, 16] = torch.tensor([3.0, 2.0, 1.0])
    draws = torch.from_numpy(module.draw_augmentation(np.random.default_rng(0), 4000))
    found = module.augment(image.expand(4000, -1, -1, -1), torch.tensor(strength), draws, "jitter")
    peaks = found[:, 1].flatten(1).argmax(1)
    background, spot = found[:, 1, 0, 0], found.flatten(2)[range(4000), :, peaks]
    contrast = (spot[:, 1] - background) / 2
    saturation = (spot[:, 0] - spot[:, 1]) / contrast
    deviations = [
        x.std().item() for x in (background / contrast, contrast.log2(), saturation.log2())
    ]
    assert deviations == pytest.approx([strength * x for x in (0.2, 0.3, 0.5)], rel=0.05, abs=1e-6)
    pixels = math.hypot(2 * strength, math.sqrt(1 / 12) * (strength > 0))  # Rounding adds to it.
    for place in (peaks // 32, peaks % 32):
        assert place.float().std().item() == pytest.approx(pixels, rel=0.05)
