import itertools
from pathlib import Path

import pytest

from qiren.metrics.features.spaces import FEATURES
from qiren.metrics.features.weights import Weights
from qiren.metrics.protocol import MEASURES, Protocol, metrics_of


def names(features="inception", samples=50_000, official=True, known=True, metrics=("fid",)):
    sha256 = FEATURES[features].weights.sha256 if official else "0123456789"
    weights = Weights(features=features, path=Path(), sha256=sha256)
    protocol = Protocol(metrics=metrics, features=features, samples=samples)
    return list(protocol.names(weights, known).values())


def test_the_standard_names():
    assert names(metrics=tuple(MEASURES)) == [
        *("fid50k_full", "clean_fid50k_full", "kid50k_full"),
        # StyleGAN's pr50k3_full is in VGG-16's features.
        *("precision50k_full_inception", "recall50k_full_inception"),
    ]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"samples": 2000}, "fid2k_full_inception"),
        ({"samples": 50_001}, "fid50001_full_inception"),
        ({"features": "inception-imagenet"}, "fd50k_full_inception-imagenet"),
        ({"features": "dinov2-large", "metrics": ("kid",)}, "kd50k_full_dinov2-large"),
        ({"official": False}, "fd50k_full_inception-custom-01234567"),
        ({"known": False}, "fd50k_given_inception"),
    ],
)
def test_a_name_states_each_departure(change, name):
    assert names(**change) == [name]


def test_only_the_real_protocol_is_called_fid50k():
    protocols = list(itertools.product(FEATURES, [50, 5000, 50_000, 50_500], [1, 0], [1, 0]))
    named = {names(*protocol)[0]: protocol for protocol in protocols}
    assert len(named) == len(protocols)
    assert [named[name] for name in named if "fid50k" in name] == [("inception", 50_000, 1, 1)]


def test_a_metric_has_two_spellings():
    assert metrics_of(["kid50k_full", "fid", "fid50k_full", "pr"]) == ("kid", "fid", "pr")
