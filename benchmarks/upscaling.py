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
    for name, pictures in methods.items():
        print(f"{name}: a mean PSNR of {np.mean(list(map(psnr, truths, pictures))):.1f} dB")
    for space in ("dinov2-small-112", "dinov2-small"):
        features = feature_network(space)
        wanted = features(truths)
        plain, ours = ((features(np.stack(x)) - wanted).norm(dim=1) for x in methods.values())
        means = f"Lanczos {plain.mean():.1f}, upscale {ours.mean():.1f}"
        print(f"Mean distance in {space}: {means}, which is the nearer for {(ours < plain).sum()}")


if __name__ == "__main__":
    main()
