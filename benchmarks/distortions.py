"""Score real pictures, blurred and noised step by step, against other pictures of the same set.

Usage: python benchmarks/distortions.py DATA [FEATURES] [COUNT]   (with qiren installed)
"""

import sys
from pathlib import Path

import numpy as np
from skimage.filters import gaussian

from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.data.reader import PictureReader
from qiren.metrics.evaluator import Evaluator
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.weights import find_weights
from qiren.metrics.picture_sets import in_memory
from qiren.metrics.protocol import Protocol
from qiren.metrics.reference import measure_reference
from qiren.torch_utils.devices import choose_device


def main(data: str, features: str = "inception-imagenet", count: str = "200") -> None:
    metrics = ("fid", "clean_fid", "kid", "pr") if "inception" in features else ("fid", "kid", "pr")
    protocol = Protocol(metrics=metrics, features=features, samples=int(count))
    with open_pictures(Path(data)) as files:
        squares = list(PictureReader(files).squares(range(2 * protocol.samples), 32))
    reals, others = np.split(np.stack(squares), 2)
    extractor = Extractor(find_weights(features, None), choose_device(None))
    evaluator = Evaluator(
        protocol, extractor, measure_reference(in_memory(reals), extractor, protocol)
    )

    noise = np.random.default_rng(0).normal(size=others.shape)
    steps = {"untouched": others}
    for sigma in (0.5, 1, 2):
        steps[f"blur {sigma} px"] = gaussian(others, (0, sigma, sigma, 0), preserve_range=True)
    for deviation in (5, 15, 45):
        steps[f"noise {deviation} levels"] = others + deviation * noise

    print("Pictures", *protocol.names(extractor.weights, known_reals=True).values(), sep=" | ")
    for name, pictures in steps.items():
        results = evaluator.score(in_memory(np.rint(pictures).clip(0, 255).astype(np.uint8)))
        print(name, *(f"{result.value:.4g}" for result in results), sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
