"""What the benchmarks of picture quality share: real pictures, and features to compare them in."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional

from qiren.dnnlib.datasets import load_dataset
from qiren.dnnlib.picture_reader import PictureReader
from qiren.dnnlib.picture_sources import open_pictures
from qiren.dnnlib.pictures import Pixels, with_channels
from qiren.metrics.extractor import Extractor
from qiren.metrics.moments import Gaussian, frechet_distance
from qiren.metrics.weights import find_weights
from qiren.torch_utils.devices import choose_device, tune_for_many_steps

RESNET = "resnet18"
SAMPLES = 2000

Features = Callable[[Pixels], torch.Tensor]


def real_pictures(data: Path, size: int) -> Pixels:
    with open_pictures(data) as source:
        return load_dataset(PictureReader(source), size).pixels


def feature_network(name: str) -> Features:
    """ResNet-18 at 128 px, which is quick, or one of those that `qiren evaluate` knows."""
    device = choose_device(None)
    if name == RESNET:
        extract = _resnet(device)
    else:
        extractor = Extractor(find_weights(name, None), device)

        def extract(pictures: Pixels) -> torch.Tensor:
            return extractor(pictures, extractor.space.resizing)

    def features(pictures: Pixels) -> torch.Tensor:
        batches = np.array_split(pictures, max(len(pictures) // 16, 1))
        return torch.cat([extract(with_channels(x, 3)).cpu() for x in batches]).double()

    return features


def distance(first: torch.Tensor, second: torch.Tensor) -> float:
    return frechet_distance(*(Gaussian(rows.mean(0), rows.T.cov()) for rows in (first, second)))


def _resnet(device: torch.device) -> Features:
    tune_for_many_steps(device)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    network.to(device, memory_format=torch.channels_last)
    config = network.pretrained_cfg
    centre, spread = (torch.tensor(config[key], device=device) for key in ("mean", "std"))

    @torch.no_grad()
    def extract(pictures: Pixels) -> torch.Tensor:
        images = torch.tensor(pictures, device=device).movedim(3, 1) / 255
        images = functional.interpolate(images, (128, 128), mode="bicubic").clamp(0, 1)
        return network((images - centre[:, None, None]) / spread[:, None, None])

    return extract
