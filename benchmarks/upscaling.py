"""Score larger renders against real pictures of that size, beside resampled small renders.

Usage: python benchmarks/upscaling.py DATA [NETWORK ...] [--features NAME]   (with qiren installed)
"""

import argparse
from pathlib import Path

import numpy as np
from faces import RESNET, SAMPLES, distance, feature_network, real_pictures
from PIL import Image

import qiren
from qiren.dnnlib.media.pictures import Pixels, to_image

FILTERS = {"bicubic": Image.Resampling.BICUBIC, "Lanczos": Image.Resampling.LANCZOS}


def enlarged(pictures: Pixels, size: int, method: Image.Resampling) -> Pixels:
    return np.stack([np.atleast_3d(to_image(x).resize((size, size), method)) for x in pictures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("networks", nargs="*", help="by default the built-in one")
    parser.add_argument("--features", default=RESNET)
    parser.add_argument("--samples", type=int, default=SAMPLES)
    parser.add_argument("--reals", type=int, help="how many; by default all")
    parser.add_argument("--sizes", type=int, nargs="+", default=[64, 128])
    options = parser.parse_args()

    features, seeds = feature_network(options.features), range(options.samples)
    print("Network", "Size", "native", *FILTERS, sep=" | ")
    for size in options.sizes:
        reals = features(real_pictures(options.data, size)[: options.reals])
        for network in options.networks or [None]:
            generator = qiren.load(network)
            small = generator.generate(seeds)
            sets = [generator.generate(seeds, size=size)]
            sets += (enlarged(small, size, method) for method in FILTERS.values())
            scores = (f"{distance(features(pictures), reals):.1f}" for pictures in sets)
            print(network or "built-in", size, *scores, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
