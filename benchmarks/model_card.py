"""Score a generator, and measure whether it copies its training pictures.

Usage: python benchmarks/model_card.py DATA [NETWORK] [--release FILE]   (with qiren installed)

--release writes the generator as the package holds it: with these scores and FFHQ's terms.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from faces import RESNET, SAMPLES, distance, feature_network, real_pictures
from skimage.filters import gaussian

import qiren
from qiren import pretrained
from qiren.dnnlib.media.pictures import Pixels
from qiren.metrics.precision_recall import precision_recall
from qiren.networks.gan.model_file import load_snapshot, save_generator

TERMS = {
    "data": "FFHQ, images 00000-04999 (Karras, Laine and Aila, NVIDIA)",
    "licence": "CC-BY-NC-SA-4.0: for non-commercial use",
}


def levels(pictures: Pixels) -> torch.Tensor:
    """Rows between which the distance is the root mean square difference, in grey levels."""
    return torch.tensor(pictures.reshape(len(pictures), -1)).double() / pictures[0].size ** 0.5


def print_neighbours(space: str, sets: dict[str, torch.Tensor]) -> None:
    """Mirror images count as training pictures. A training picture is not its own neighbour."""
    reals, mirrored = sets.pop("training pictures"), sets.pop("mirrored")
    among = [torch.cdist(reals, x).fill_diagonal_(torch.inf) for x in (reals, mirrored)]
    distances = {name: torch.cdist(x, torch.cat([reals, mirrored])) for name, x in sets.items()}
    for name, to_each in (distances | {"other training pictures": torch.cat(among, 1)}).items():
        quantiles = np.quantile(to_each.amin(1), [0, 0.01, 0.5])
        print(space, name, *(f"{x:.3g}" for x in quantiles), sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("network", type=Path, nargs="?", default=pretrained.FILE)
    parser.add_argument("--release", type=Path)
    options = parser.parse_args()

    network, training = load_snapshot(options.network)
    reals = real_pictures(options.data, network.config.resolution)
    blurred = gaussian(reals[:500], (0, 0.7, 0.7, 0), preserve_range=True)
    pictures = {
        "samples": qiren.Generator(network).generate(range(SAMPLES)),
        "blurred copies": np.rint(blurred).astype(np.uint8),
        "training pictures": reals,
        "mirrored": reals[:, :, ::-1].copy(),
    }
    features = feature_network(RESNET)
    rows = {name: features(x) for name, x in pictures.items()}
    compared = rows["samples"], rows["training pictures"]
    values = distance(*compared), *precision_recall(*compared, torch.device("cpu"))
    names = (
        f"{measure}{SAMPLES // 1000}k_full_{RESNET}" for measure in ("fd", "precision", "recall")
    )
    results = {name: round(value, 3) for name, value in zip(names, values, strict=True)}
    print(results)

    print("Distance in | To the nearest training picture from | Least | 1% | Median")
    print_neighbours("pixels", {name: levels(x) for name, x in pictures.items()})
    print_neighbours("features", rows)
    if options.release:
        save_generator(options.release, network, TERMS | training | {"results": results})


if __name__ == "__main__":
    main()
