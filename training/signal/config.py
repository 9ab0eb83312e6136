"""The settings of a fit, and what a user may ask of one. It imports no torch."""

import os
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.errors import MAX_SEED
from qiren.dnnlib.flags import Overwriting
from qiren.dnnlib.media.layout import MAX_POINTS, Selection
from qiren.networks.signal.config import SignalConfig
from qiren.quantum.circuit import BACKENDS


class FitSettings(Config):
    """The settings of a fit: everything but the signal's values that decides the outcome."""

    model: SignalConfig
    lr: float = setting(MISSING, "Peak learning rate.  [default: tuned]", 0, 10, stored_as="rate")
    steps: int = setting(3000, "Steps of training.  [default: 3000]", 1, 10**9)
    batch: int = setting(MISSING, "Points in each step.  [default: up to 1024]", 2, MAX_POINTS)
    seed: int = setting(0, "Decides the start, batches and noise.  [default: 0]", 0, MAX_SEED)
    schedule: str = setting(
        "cosine", "The paper's is constant.  [default: cosine]", choices=("cosine", "constant")
    )
    optimizer: str = setting(
        "adam",
        "[default: adam; soap above 2,048 points]",
        choices=("adam", "soap"),
        added=True,
    )


def _path_or_array(mask: Any) -> Any:
    return Path(mask).expanduser() if isinstance(mask, str | os.PathLike) else mask


class FitRequest(Overwriting):
    """The flags of a fit beside its settings."""

    device: str | None = setting(
        None,
        "Where to run.  [default: a GPU if there is one, and it is faster]",
        parse=str,
        metavar="cpu|cuda[:N]|mps",
    )
    selection: Selection = setting(Selection)
    mask: Path | None = setting(
        None,
        "Points to leave out, and to report the error on: white in a picture, or true in an .npy.",
        parse=_path_or_array,
    )
    holdout: float = setting(0.0, "The share of the points to treat so, at random.", 0, 0.999)
    circuits: int | None = setting(None, "Circuits side by side in a layer.  [default: 1]", 1, 2048)
    backend: str = setting("auto", "The simulator.  [default: auto]", choices=BACKENDS)
