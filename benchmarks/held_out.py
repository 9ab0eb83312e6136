"""Fit a 3-D shape and inpaint a picture with each model, and score the points that it never saw.

Usage: python benchmarks/held_out.py [shape] [picture] [--figures DIR]

Every model has the defaults of `qiren fit`, which give all about the same number of parameters.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw
from scipy.spatial import KDTree
from skimage.measure import marching_cubes
from skimage.restoration import inpaint_biharmonic

import qiren
from qiren.dnnlib.media.figures import Figure

MODELS = ("qiren", "siren", "finer", "wire", "lff", "rff", "relu")
SEEDS = (1, 2, 3)
POINTS, THICKNESS, REACH, GRID = 40_000, 0.11, 0.1, 96
SIDE = 128


def knot_distance(points: np.ndarray) -> np.ndarray:
    """The signed distance to a thick (2, 5) torus knot, cut off at REACH."""
    t = np.linspace(0, 2 * np.pi, 4000)
    radius = 0.55 + 0.25 * np.cos(5 * t)
    curve = np.stack([radius * np.cos(2 * t), radius * np.sin(2 * t), 0.25 * np.sin(5 * t)], 1)
    return np.clip(KDTree(curve).query(points)[0] - THICKNESS, -REACH, REACH)


def report(name: str, fits: list[qiren.Fit], score: str, scale: float = 1) -> None:
    values = [scale * fit.metrics[score] for fit in fits]
    seconds = statistics.median(fit.metrics["seconds"] for fit in fits)
    spread = f"{statistics.mean(values):.3g} ± {statistics.stdev(values):.2g}"
    print(
        f"| {name} | {fits[0].metrics['parameters']:,} | {spread} | {seconds:.0f} s |", flush=True
    )


def shape(figures: Path | None) -> None:
    points = np.random.default_rng(0).uniform(-1, 1, (POINTS, 3)) * [1, 1, 0.5]
    given, volumes = {"coordinates": points, "values": knot_distance(points), "holdout": 0.2}, {}
    print("| Model | Parameters | Held-out RMSE x 1,000 | Time |")
    for model in MODELS:
        fits = [qiren.fit(**given, model=model, seed=seed) for seed in SEEDS]
        report(model, fits, "held_out_rmse", 1000)
        volumes[model] = fits[0].render((GRID, GRID, GRID // 2))
    if figures:
        figure = Figure(figsize=(12, 2.6), layout="constrained")
        for place, model in enumerate(("qiren", "siren", "wire", "relu"), 1):
            corners, faces, *_ = marching_cubes(volumes[model].T, 0)
            axes = figure.add_subplot(1, 4, place, projection="3d", title=model)
            axes.plot_trisurf(*corners.T, triangles=faces, color="wheat", antialiased=False, lw=0)
            axes.set_box_aspect(np.ptp(corners, axis=0), zoom=1.4)
            axes.view_init(55, 10)
            axes.set_axis_off()
        figure.savefig(figures / "shape.jpg")


def scratches() -> np.ndarray:
    mask, random = Image.new("L", (SIDE, SIDE)), np.random.default_rng(0)
    for ends in random.integers(SIDE, size=(14, 4)).tolist():
        ImageDraw.Draw(mask).line(ends, fill=1, width=3)
    return np.asarray(mask) > 0


def picture(figures: Path | None) -> None:
    pixels = np.array(Image.fromarray(skimage.data.astronaut()).resize((SIDE, SIDE)))
    mask = scratches()
    shown = {"Masked": np.where(mask[..., None], 1, pixels / 255)}
    print("| Model | Parameters | Held-out PSNR | Time |")
    for model in MODELS:
        fits = [qiren.fit(pixels, mask=mask, model=model, seed=seed) for seed in SEEDS]
        report(model, fits, "held_out_psnr")
        shown[model] = np.where(mask[..., None], (fits[0].render() + 1) / 2, pixels / 255)
    shown["biharmonic"] = inpaint_biharmonic(pixels, mask, channel_axis=-1)
    error = np.square(shown["biharmonic"] - pixels / 255)[mask].mean()
    print(f"Biharmonic: {-10 * np.log10(error):.1f} dB, on {mask.mean():.0%} of the pixels")
    if figures:
        figure = Figure(figsize=(12, 2.7), layout="constrained")
        names = "Masked", "qiren", "siren", "wire", "biharmonic"
        for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
            axes.imshow(shown[name].clip(0, 1))
            axes.set_title(name)
            axes.set_axis_off()
        figure.savefig(figures / "inpainting.jpg")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tasks", nargs="*", default=["shape", "picture"])
    parser.add_argument("--figures", type=Path)
    options = parser.parse_args()
    for task in options.tasks:
        {"shape": shape, "picture": picture}[task](options.figures)
