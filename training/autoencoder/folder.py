"""The files that an autoencoder's training leaves."""

import dataclasses
import hashlib
import json
import signal
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.bars import step_bar
from qiren.dnnlib.config import shortest_form
from qiren.dnnlib.console import expendable
from qiren.dnnlib.data.labels import LabelledSet
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.media.pictures import tile, write_png
from qiren.metrics.latents import score_held_out
from qiren.networks.gan.model_file import AUTOENCODER_FILE, save_autoencoder
from qiren.torch_utils.devices import device_of, full_precision, tune_for_many_steps
from qiren.training.autoencoder.figures import draw_curves, draw_latents, reconstructed
from qiren.training.autoencoder.loop import AutoencoderSettings, Outcome, train_autoencoder
from qiren.training.output import Resumption, run_resumably
from qiren.training.signal.folder import METRICS_FILE
from qiren.training.stop_signals import StopSignals

_RECONSTRUCTIONS, _LATENTS, _LOSSES = "reconstructions.png", "latents.png", "losses.png"
FILES = (AUTOENCODER_FILE, METRICS_FILE, _RECONSTRUCTIONS, _LATENTS, _LOSSES)
_COLUMNS, _ROWS = 16, 3
_SHOWN_SIDE = 64


def train_into(
    folder: Path,
    settings: AutoencoderSettings,
    data: LabelledSet,
    device: torch.device,
    precompute: bool | None,
    overwrite: bool,
) -> tuple[dict[str, Any] | None, signal.Signals | None]:
    """What metrics.json holds, if there was time for it, and the signal that cut the run short."""

    def job(resumption: Resumption, signals: StopSignals) -> dict[str, Any]:
        with step_bar("Training", settings.steps(len(data.training))) as show:

            def go_on(steps: int) -> bool:
                show(steps, "")
                return not signals.received

            outcome = train_autoencoder(settings, data, device, precompute, go_on, resumption)
        metrics, latents = write_model(folder, settings, data, outcome)
        with expendable(f"The figures in {folder}"):
            _write_figures(folder, data, outcome, latents)
        return metrics

    tune_for_many_steps(device)
    pictures = hashlib.sha256(data.sha256.encode() + data.training.tobytes()).hexdigest()
    identity = {"pictures": pictures, "settings": shortest_form(settings)}
    return run_resumably(folder, FILES, identity, overwrite, job)


def write_model(
    folder: Path, settings: AutoencoderSettings, data: LabelledSet, outcome: Outcome
) -> tuple[dict[str, Any], Tensor]:
    """With metrics.json. Gives what that holds, and the held-out pictures' latents."""
    model, curve, seconds, features = outcome
    record = {
        "parameters": model.count_trained(),
        "seconds": round(seconds, 2),
        "epochs": curve[-1].epochs,
        "settings": dataclasses.asdict(settings),
    }
    save_autoencoder(folder / AUTOENCODER_FILE, model, record)
    with full_precision():
        scores, latents = score_held_out(
            lambda *batch: model.encoder(features(*batch)), model.decode, data, device_of(model)
        )
    about_data = {
        "sha256": data.sha256,
        "training": len(data.training),
        "held_out": len(data.held_out),
        "own_split": data.own_split,
        "classes": data.classes,
    }
    metrics = scores | record | {"data": about_data, "curve": [x._asdict() for x in curve]}
    with atomic_write(folder / METRICS_FILE) as file:
        file.write(json.dumps(metrics, indent=2).encode() + b"\n")
    return metrics, latents


def _write_figures(folder: Path, data: LabelledSet, outcome: Outcome, latents: Tensor) -> None:
    from qiren.dnnlib.media.figures import Figure, save

    results = reconstructed(outcome.model, data, _COLUMNS * _ROWS)
    pairs = np.concatenate([data.pixels[data.held_out[: len(results)]], results], axis=1)
    factor = max(_SHOWN_SIDE // results.shape[1], 1)
    sheet = tile(pairs, min(_COLUMNS, len(pairs)))
    write_png(folder / _RECONSTRUCTIONS, sheet.repeat(factor, 0).repeat(factor, 1), "autoencode")

    config = outcome.model.config
    title = f"{config.encoder} encoder, latent size {config.latent}"
    figures = {name: Figure(figsize=(7, 5.5), layout="constrained") for name in (_LATENTS, _LOSSES)}
    draw_latents(figures[_LATENTS].add_subplot(title=f"Held-out pictures: {title}"), latents, data)
    draw_curves(figures[_LOSSES].add_subplot(title=title), outcome.curve)
    for name, figure in figures.items():
        save(figure, folder / name, "autoencode")
