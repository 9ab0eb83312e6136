"""Score a generator, and measure whether it copies its training pictures.

Usage: python benchmarks/model_card.py DATA [NETWORK] [--release FILE]   (with qiren installed)

--release writes the generator as the package holds it: with these scores and CelebA's terms.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from faces import RESNET, SAMPLES, Features, distance, feature_network, real_pictures
from skimage.filters import gaussian

import qiren
from qiren import pretrained
from qiren.dnnlib.media.pictures import Pixels, resize
from qiren.metrics.precision_recall import precision_recall
from qiren.networks.gan.model_file import load_snapshot, save_generator

TERMS = {
    "data": "CelebA-HQ (Karras, Aila, Laine and Lehtinen), from CelebA (Liu, Luo, Wang and Tang)",
    "licence": "CelebA's terms: for non-commercial research only",
}
COARSE_SIDE, CONTROLS = 32, 500


def levels(pictures: Pixels) -> torch.Tensor:
    """Rows between which the distance is the root mean square difference at 32 px, in levels."""
    small = np.stack([resize(x, COARSE_SIDE, COARSE_SIDE) for x in pictures])
    return torch.tensor(small.reshape(len(small), -1)).double() / small[0].size ** 0.5


def print_neighbours(
    space: str, rows_of: Features, reals: torch.Tensor, sets: dict[str, Pixels]
) -> None:
    """A picture's mirror image counts too. A training picture is not its own neighbour."""
    for name, pictures in sets.items():
        both = (torch.cdist(rows_of(x), reals) for x in (pictures, pictures[:, :, ::-1].copy()))
        distances = torch.minimum(*both)
        if name == "other training pictures":
            distances.fill_diagonal_(torch.inf)
        quantiles = np.quantile(distances.amin(1), [0, 0.01, 0.5])
        print(space, name, *(f"{x:.3g}" for x in quantiles), sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("network", type=Path, nargs="?", default=pretrained.FILE)
    parser.add_argument("--release", type=Path)
    options = parser.parse_args()

    network, training = load_snapshot(options.network)
    reals = real_pictures(options.data, network.config.resolution)
    blurred = gaussian(reals[:CONTROLS], (0, 1, 1, 0), preserve_range=True)
    pictures = {
        "samples": qiren.Generator(network).generate(range(SAMPLES)),
        "other training pictures": reals[:CONTROLS],
        "blurred copies": np.rint(blurred).astype(np.uint8),
    }
    features = feature_network(RESNET)
    compared = features(pictures["samples"]), features(reals)
    values = distance(*compared), *precision_recall(*compared, torch.device("cpu"))
    names = (
        f"{measure}{SAMPLES // 1000}k_full_{RESNET}" for measure in ("fd", "precision", "recall")
    )
    results = {name: round(value, 3) for name, value in zip(names, values, strict=True)}
    print(results)

    print("Distance in | To the nearest training picture from | Least | 1% | Median")
    print_neighbours("pixels", levels, levels(reals), pictures)
    print_neighbours("features", features, compared[1], pictures)
    if options.release:
        save_generator(options.release, network, TERMS | training | {"results": results})


if __name__ == "__main__":
    main()
