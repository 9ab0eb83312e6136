"""Fit the paper's signals with default flags and five seeds, and print the medians.

Usage: python benchmarks/fit.py [MODEL ...] [--sound FILE]
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import qiren
from qiren.dnnlib.signal_sources import BUILTIN_PICTURES, Selection, builtin_picture
from qiren.training.fit_defaults import TUNED

SEEDS = range(5)


def run(model: str, source: str, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        qiren.main(["fit", source, f"--model={model}", f"--seed={seed}", f"--outdir={folder}"])
        metrics = json.loads(Path(folder, "metrics.json").read_bytes())
        if source in BUILTIN_PICTURES:
            qiren.main(["render", f"--model={folder}", "--size=64", f"--out={folder}/64.png"])
            with Image.open(f"{folder}/64.png") as image:
                rendered = np.asarray(image)[..., None] / 127.5 - 1
            truth = builtin_picture(source, Selection(size=64)).values
            metrics["upscaled"] = np.square(rendered - truth).mean()
    return metrics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", default=list(TUNED))
    parser.add_argument("--sound")
    arguments = parser.parse_args()
    for model in arguments.models:
        for source in filter(None, [*BUILTIN_PICTURES, arguments.sound]):
            runs = [run(model, source, seed) for seed in SEEDS]
            cells = [model, Path(source).name, f"{runs[0]['parameters']} parameters"]
            for key, scale in (("mse", 1000), ("upscaled", 1000), ("seconds", 1)):
                if values := [scale * metrics[key] for metrics in runs if key in metrics]:
                    middle = statistics.median(values)
                    cells.append(f"{key} {middle:.3g} ({min(values):.3g} to {max(values):.3g})")
            print(", ".join(cells), flush=True)
