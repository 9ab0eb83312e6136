"""With real weights and real faces. These run only if QIREN_TEST_DOWNLOADS is set."""

import os

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.errors import UserError
from qiren.metrics.evaluator import Evaluator
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.weights import find_weights
from qiren.metrics.picture_sets import in_memory
from qiren.metrics.protocol import Protocol
from qiren.metrics.reference import measure_reference

FACES = 24
WITH_DOWNLOADS = pytest.mark.skipif(
    not os.environ.get("QIREN_TEST_DOWNLOADS"), reason="QIREN_TEST_DOWNLOADS is not set"
)


@pytest.fixture(scope="module", params=["inception-imagenet", "dinov2-small"])
def weights(request):
    """Module scope puts this before the private cache, so the user's own is used."""
    try:
        return find_weights(request.param, None)
    except UserError as error:
        assert "SHA-256" not in str(error)
        pytest.skip(str(error))


@WITH_DOWNLOADS
def test_blur_and_noise_raise_every_distance_step_by_step(weights, real_data):
    with open_pictures(real_data / "ffhq5k-128.zip") as files:
        faces = np.stack(list(PictureReader(files).squares(range(FACES), 32)))
    metrics = ("fid", "kid", "clean_fid") if "inception" in weights.features else ("fid", "kid")
    protocol = Protocol(metrics=metrics, features=weights.features, samples=FACES)
    extractor = Extractor(weights, torch.device("cpu"))
    reference = measure_reference(in_memory(faces), extractor, protocol)

    def distances(pictures):
        samples = in_memory(np.rint(pictures).clip(0, 255).astype(np.uint8))
        return [result.value for result in Evaluator(protocol, extractor, reference).score(samples)]

    noise = np.random.default_rng(0).normal(size=faces.shape)
    blurred = [gaussian_filter(faces / 1, sigma, axes=(1, 2)) for sigma in (0.5, 1, 2)]
    noisy = [faces + deviation * noise for deviation in (5, 15, 45)]
    untouched = distances(faces)
    assert 0 <= untouched[0] < 1e-6
    for steps in (blurred, noisy):
        assert (np.diff([untouched, *map(distances, steps)], axis=0) > 0).all()
