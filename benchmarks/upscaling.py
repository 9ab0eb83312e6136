"""Reduce real faces, enlarge them again with `upscale` and with Lanczos, and compare each result.

Usage: python benchmarks/upscaling.py DATA [NETWORK]   (with qiren and its extra dinov2 installed)
"""

import argparse
from pathlib import Path

import numpy as np
from faces import feature_network, real_pictures

import qiren
from qiren.dnnlib.media.pictures import resize
from qiren.metrics.signals import psnr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("network", nargs="?", help="by default the built-in one")
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--small", type=int, default=32)
    parser.add_argument("--size", type=int, default=128)
    options = parser.parse_args()

    generator, size = qiren.load(options.network), options.size
    truths = real_pictures(options.data, size)[: options.count]
    smalls = [resize(x, options.small, options.small) for x in truths]
    methods = {
        "Lanczos": [resize(x, size, size) for x in smalls],
        "upscale": [generator.upscale(x, size, crop="center") for x in smalls],
    }
    features, distances = feature_network("dinov2-small"), {}
    wanted = features(truths)
    print("Method | Mean PSNR | Mean distance in DINOv2's features")
    for name, pictures in methods.items():
        distances[name] = (features(np.stack(pictures)) - wanted).norm(dim=1)
        decibels = np.mean(list(map(psnr, truths, pictures)))
        print(f"{name} | {decibels:.1f} dB | {distances[name].mean():.1f}")
    print(f"upscale is the nearer for {(distances['upscale'] < distances['Lanczos']).sum()}")


if __name__ == "__main__":
    main()
