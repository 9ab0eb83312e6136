"""The distances on given features, against the libraries and against their definitions."""

import numpy as np
import pytest
import torch
from cleanfid.fid import kernel_distance as clean_fids_kernel_distance
from scipy.spatial.distance import cdist
from torch_fidelity import KEY_METRIC_FID, KEY_METRIC_KID_MEAN, metric_fid, metric_kid

from qiren.metrics import precision_recall as neighbours
from qiren.metrics.kernel_distance import kernel_distance
from qiren.metrics.moments import Moments, frechet_distance
from qiren.metrics.precision_recall import precision_recall

CPU = torch.device("cpu")


def features(count, size, shift=0.0):
    """Correlated, non-negative and of unequal scales, as a network's are."""
    mixing = torch.randn(size, size, generator=torch.Generator().manual_seed(1)) / size**0.5
    return (torch.randn(count, size) @ mixing + shift).relu() * torch.logspace(0, -2, size)


def gaussian(rows, batch=97):
    moments = Moments(rows.shape[1])
    for part in rows.split(batch):
        moments.add(part)
    return moments.gaussian()


def fid(first, second):
    return frechet_distance(gaussian(first), gaussian(second))


@pytest.mark.parametrize("batch", [1, 7, 500])
def test_moments_equal_numpys_even_far_from_zero(batch):
    rows = torch.randn(300, 5, dtype=torch.float64) + 1e6
    found = gaussian(rows, batch)
    np.testing.assert_allclose(found.mean, rows.numpy().mean(0), rtol=1e-14)
    np.testing.assert_allclose(found.covariance, np.cov(rows.numpy().T), atol=1e-9)


@pytest.mark.parametrize(
    ("counts", "size"), [((50, 70), 3), ((900, 400), 64), ((3000, 2500), 2048)]
)
@pytest.mark.slow
def test_fid_equals_torch_fidelitys(counts, size):
    first, second = features(counts[0], size), features(counts[1], size, shift=0.1)
    statistics = (metric_fid.fid_features_to_statistics(rows.double()) for rows in (first, second))
    expected = metric_fid.fid_statistics_to_metric(*statistics, verbose=False)[KEY_METRIC_FID]
    assert fid(first, second) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("counts", [(2, 2), (2, 900), (40, 10)])
def test_fid_is_exact_with_fewer_samples_than_features(counts):
    first, second = (features(count, 256).double().numpy() for count in counts)
    # The centred rows are themselves factors of the covariances.
    x, y = ((rows - rows.mean(0)) / (len(rows) - 1) ** 0.5 for rows in (first, second))
    spread = (x**2).sum() + (y**2).sum() - 2 * np.linalg.norm(x @ y.T, "nuc")
    expected = ((first.mean(0) - second.mean(0)) ** 2).sum() + spread
    assert fid(torch.tensor(first), torch.tensor(second)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("count", [2, 3, 30, 128, 1000])
def test_a_set_is_at_distance_zero_from_itself(count):
    rows = features(count, 128)
    assert 0 <= fid(rows, rows) < 1e-10
    assert 0 <= fid(rows, rows.flip(0)) < 1e-10


def test_constant_features_have_only_their_mean():
    ones, varied = torch.ones(10, 8), features(50, 8).double()
    assert fid(ones, ones) == 0
    assert fid(ones, 3 * ones) == pytest.approx(8 * 2**2)
    expected = (varied.mean(0) - 1).square().sum() + varied.var(0).sum()
    assert fid(ones, varied) == fid(varied, ones) == pytest.approx(float(expected))


@pytest.mark.parametrize("counts", [(2, 2), (60, 60), (80, 30), (1100, 1300)])
@pytest.mark.slow
def test_kid_equals_both_libraries(counts):
    samples, reals = features(counts[0], 16, shift=0.5), features(counts[1], 16)
    found = kernel_distance(samples, reals, 7, CPU)
    expected = metric_kid.kid_features_to_metric(
        samples.double(),
        reals.double(),
        kid_subset_size=min(1000, *counts),
        rng_seed=7,
        verbose=False,
    )
    assert found == pytest.approx(expected[KEY_METRIC_KID_MEAN], rel=1e-6)
    np.random.seed(7)  # noqa: NPY002 (clean-fid draws from the global generator.)
    expected = clean_fids_kernel_distance(reals.double().numpy(), samples.double().numpy())
    assert found == pytest.approx(expected, rel=1e-6)


def share_inside(points, centres):
    radii = np.sort(cdist(centres, centres), axis=1)[:, 3]
    return np.mean([(distances <= radii).any() for distances in cdist(points, centres)])


@pytest.mark.parametrize("block", [3, 50, 2048])
@pytest.mark.parametrize("counts", [(4, 4), (151, 90), (33, 200)])
def test_precision_and_recall_equal_brute_force(monkeypatch, block, counts):
    monkeypatch.setattr(neighbours, "_BLOCK", block)
    samples, reals = 0.7 * torch.randn(counts[0], 6) + 0.6, torch.randn(counts[1], 6)
    expected = share_inside(samples, reals), share_inside(reals, samples)
    assert precision_recall(samples, reals, CPU) == pytest.approx(expected, abs=1e-12)


def test_rounding_does_not_decide_about_copies():
    reals = features(40, 2048, shift=3)
    repeated = reals.repeat(4, 1)  # Every ball has radius 0.
    assert precision_recall(reals, repeated, CPU) == (1, 1)
    collapsed = reals[:1].repeat(40, 1)
    assert precision_recall(collapsed, reals, CPU) == (1, 1 / 40)
