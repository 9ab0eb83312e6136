"""Search for the defaults of `qiren fit`, with the same number of trials for every model.

Usage: python benchmarks/tune_fit.py [MODEL ...] [--sound FILE]

It tunes for pictures or, given a recording of 7 s or more, for sounds.

No signal or seed here is one that results are reported on.
"""

import argparse
import statistics
from pathlib import Path

import torch

from qiren.dnnlib.media.layout import Selection
from qiren.dnnlib.media.signal_sources import builtin_picture, read_signal
from qiren.dnnlib.media.signals import Signal
from qiren.experiments.search import search
from qiren.metrics.signals import scores
from qiren.networks.signal.rendering import render
from qiren.training.signal.defaults import Tuning, resolve
from qiren.training.signal.loop import fit

TRIALS = 12
FIRST_SEED = 100
FIRST_GUESSES = {
    "qiren": {"picture": Tuning(0.1, 2, 0.5), "sound": Tuning(0.1, 20, 0.5)},
    "pure": {"picture": Tuning(0.1, 2), "sound": Tuning(0.1, 20)},
    "siren": {"picture": Tuning(0.003, 15), "sound": Tuning(0.003, 60)},
    "finer": {"picture": Tuning(0.003, 15), "sound": Tuning(0.003, 60)},
    "wire": {"picture": Tuning(0.01, 4, 4), "sound": Tuning(0.01, 60, 4)},
    "relu": {"picture": Tuning(0.03, 1), "sound": Tuning(0.03, 2)},
    "tanh": {"picture": Tuning(0.03, 2), "sound": Tuning(0.03, 10)},
    "rff": {"picture": Tuning(0.03, 0.5), "sound": Tuning(0.03, 5)},
    "lff": {"picture": Tuning(0.03, 0.5), "sound": Tuning(0.03, 5)},
}


def tasks(sound: Path | None) -> list[list[Signal]]:
    """Each is the signal to fit, and then any other that the fit is also compared with."""
    if sound is None:
        sizes = [Selection(size=32), Selection(size=64)]
        return [[builtin_picture(name, size) for size in sizes] for name in ("coins", "chelsea")]
    stretches = [(3, 0.025), (6, 0.1)]
    return [[read_signal(sound, Selection(start=s, duration=d, size=1000))] for s, d in stretches]


def error(model: str, tuning: Tuning, work: list[list[Signal]]) -> float:
    """The geometric mean, over the tasks, of their summed MSE."""
    flags = tuning._asdict() | ({"gain": None} if model == "pure" else {})
    sums = []
    for seed, signals in enumerate(work, FIRST_SEED):
        settings = resolve(model, signals[0].layout, flags | {"seed": seed})
        fitted = fit(settings, signals[0], torch.device("cpu")).model
        sums.append(sum(scores(s, render(fitted, s.layout))["mse"] for s in signals))
    return statistics.geometric_mean(sums)


def tune(model: str, first: Tuning, work: list[list[Signal]]) -> None:
    def measure(knobs: dict[str, float]) -> list[float]:
        found = error(model, first._replace(**knobs), work)
        print(f"  {model} {knobs}: {1000 * found:.3f}e-3", flush=True)
        return [found]

    knobs = ["bandwidth", "lr"] + ["gain"] * (model != "pure")
    best = search({knob: getattr(first, knob) for knob in knobs}, TRIALS, measure)
    print(f"{model}: {first._replace(**best)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", default=list(FIRST_GUESSES))
    parser.add_argument("--sound", type=Path)
    arguments = parser.parse_args()
    kind = "sound" if arguments.sound else "picture"
    for name in arguments.models:
        tune(name, FIRST_GUESSES[name][kind], tasks(arguments.sound))
