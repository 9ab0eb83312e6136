import numpy as np
import pytest
import torch
from scipy.signal import convolve2d

from qiren.torch_utils.grids import pixel_grid
from qiren.torch_utils.pixels import from_uint8, to_uint8
from qiren.torch_utils.resample import blur

CPU = torch.device("cpu")


def test_the_grid_is_pixel_centres_row_by_row():
    expected = [[x, y] for y in (-0.5, 0.5) for x in (-0.75, -0.25, 0.25, 0.75)]
    assert pixel_grid(4, 2, CPU).tolist() == expected
    assert pixel_grid(4, 2, CPU, slice(3, 99)).tolist() == expected[3:]


def test_a_grid_three_times_as_dense_holds_the_coarse_one():
    dense = pixel_grid(96, 96, CPU).view(96, 96, 2)
    assert torch.equal(dense[1::3, 1::3], pixel_grid(32, 32, CPU).view(32, 32, 2))


def test_every_level_survives_the_round_trip():
    pictures = torch.arange(256, dtype=torch.uint8).view(1, 8, 32, 1)
    images = from_uint8(pictures)
    assert (images.shape, images.min(), images.max()) == ((1, 1, 8, 32), -1, 1)
    assert torch.equal(to_uint8(images), pictures)


def test_values_out_of_range_clip():
    assert to_uint8(torch.tensor([[[-7.0, 0.0, 7.0]]])).flatten().tolist() == [0, 128, 255]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("padding", [0, 1, 2, 3])
def test_blur_matches_scipy_and_has_true_derivatives(padding, stride):
    images = torch.randn(1, 2, 5, 6, dtype=torch.float64, requires_grad=True)
    kernel = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64
    planes = [convolve2d(np.pad(plane, padding), kernel, "valid") for plane in images.data[0]]
    expected = np.stack(planes)[:, ::stride, ::stride]
    np.testing.assert_allclose(blur(images, padding, stride).data[0], expected, atol=1e-12)
    assert torch.autograd.gradcheck(blur, (images, padding, stride))
    assert torch.autograd.gradgradcheck(blur, (images, padding, stride))
