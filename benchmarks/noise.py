"""How noise and shots degrade a fit and the built-in generator's faces.

Usage: python benchmarks/noise.py fit
       python benchmarks/noise.py faces DATA   (needs the extra dinov2)
"""

import sys
from pathlib import Path

import numpy as np
import skimage.data
from faces import SAMPLES, distance, feature_network, real_pictures
from PIL import Image

import qiren

LEVELS = {
    "depolarizing": (0.001, 0.01, 0.03),
    "readout_error": (0.01, 0.05),
    "shots": (10_000, 1000, 100),
}
NOISES = [{}, *({name: level} for name, levels in LEVELS.items() for level in levels)]
SIDE, STEPS = 64, 1000


def fit() -> None:
    pixels = np.asarray(Image.fromarray(skimage.data.astronaut()).convert("L").resize((SIDE, SIDE)))

    def psnr(model: qiren.Fit) -> str:
        error = np.square(model.render(seed=1)[..., 0] - (pixels / 127.5 - 1)).mean()
        return f"{10 * np.log10(4 / error):.1f}"

    clean = qiren.fit(pixels, steps=STEPS)
    print("Noise | PSNR, trained clean | PSNR, trained under it")
    for noise in NOISES:
        models = clean.with_noise(**noise), qiren.fit(pixels, steps=STEPS, **noise)
        print(noise, *map(psnr, models), sep=" | ", flush=True)


def faces(data: str) -> None:
    generator, features = qiren.load(), feature_network("dinov2-small-112")
    reals = features(real_pictures(Path(data), generator.resolution)[:SAMPLES])
    print("Noise | Structure score")
    for noise in NOISES:
        samples = generator.with_noise(**noise).generate(range(SAMPLES))
        print(noise, f"{distance(features(samples), reals):.0f}", sep=" | ", flush=True)


if __name__ == "__main__":
    {"fit": fit, "faces": faces}[sys.argv[1]](*sys.argv[2:])
