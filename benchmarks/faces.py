"""What the benchmarks of picture quality share: real pictures, and features to compare them in."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from qiren.dnnlib.data.datasets import load_dataset
from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.media.pictures import Pixels, with_channels
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.weights import find_weights
from qiren.metrics.moments import Gaussian, frechet_distance
from qiren.torch_utils.devices import choose_device

RESNET = "resnet18"
SAMPLES = 2000

Features = Callable[[Pixels], torch.Tensor]


def real_pictures(data: Path, size: int) -> Pixels:
    with open_pictures(data) as source:
        return load_dataset(PictureReader(source), size).pixels


def feature_network(name: str) -> Features:
    extractor = Extractor(find_weights(name, None), choose_device(None))

    def features(pictures: Pixels) -> torch.Tensor:
        batches = np.array_split(pictures, max(len(pictures) // 16, 1))
        rows = (extractor(with_channels(x, 3), extractor.space.resizing).cpu() for x in batches)
        return torch.cat(list(rows)).double()

    return features


def distance(first: torch.Tensor, second: torch.Tensor) -> float:
    return frechet_distance(*(Gaussian(rows.mean(0), rows.T.cov()) for rows in (first, second)))
