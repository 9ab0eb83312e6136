"""An autoencoder's training, from its flags to the files that it leaves."""

import hashlib
import reprlib
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from qiren.dnnlib.bars import step_bar
from qiren.dnnlib.console import expendable, log
from qiren.dnnlib.data.labels import LabelledSet, load_labelled
from qiren.dnnlib.data.reading import Reading
from qiren.dnnlib.data.selection import open_reader
from qiren.dnnlib.data.sources import Data
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, known_flags, with_flags
from qiren.dnnlib.media.pictures import tile, write_png
from qiren.metrics.latents import score_held_out
from qiren.networks.autoencoder.config import PATCH
from qiren.networks.autoencoder.model import AUTOENCODER_FILE, save_autoencoder
from qiren.torch_utils.devices import choose_device, device_of, full_precision, many_steps
from qiren.training.autoencoder.config import (
    AUTOENCODER_FLAGS,
    AutoencoderRequest,
    AutoencoderSettings,
)
from qiren.training.autoencoder.figures import draw_curves, draw_latents, reconstructed
from qiren.training.autoencoder.loop import Outcome, train_autoencoder
from qiren.training.output import METRICS_FILE, Output, check_outside, write_json
from qiren.training.resumption import GoOn, Resumption, run_resumably

_RECONSTRUCTIONS, _LATENTS, _LOSSES = "reconstructions.png", "latents.png", "losses.png"
_FILES = (AUTOENCODER_FILE, METRICS_FILE, _RECONSTRUCTIONS, _LATENTS, _LOSSES)
_COLUMNS, _ROWS = 16, 3
_SHOWN_SIDE = 64
_LARGEST_KEPT = 64  # Larger pictures are reduced, unless --resolution is given.


def run_autoencoder(
    source: Data, outdir: Path, given: Flags
) -> tuple[dict[str, Any] | None, signal.Signals | None]:
    """Train an autoencoder, and write its files into `outdir`.

    It returns what metrics.json holds, if there was time for it, and the signal that cut the run
    short.
    """
    flags = known_flags(given, AUTOENCODER_FLAGS)
    request = with_flags(AutoencoderRequest(), flags)
    device, output = choose_device(request.device), Output(outdir, _FILES, request.overwrite)
    output.check_free()
    check_outside(outdir, source if isinstance(source, Path) else None)
    settings, data = prepare(source, request.reading, flags)

    def job(resumption: Resumption, go_on: GoOn) -> dict[str, Any]:
        with many_steps(device):
            outcome = train_autoencoder(
                settings, data, device, request.precompute, lambda x: go_on(x, ""), resumption
            )
        metrics, latents = write_model(outdir, settings, data, outcome)
        with expendable(f"The figures in {outdir}"):
            _write_figures(outdir, data, outcome, latents)
        return metrics

    pictures = hashlib.sha256(data.sha256.encode() + data.training.tobytes()).hexdigest()
    identity = {"pictures": pictures, "settings": settings.to_json(shortest=True)}
    bar = step_bar("Training", settings.steps(len(data.training)))
    return run_resumably(output, identity, bar, job)


def prepare(
    source: Data, reading: Reading, flags: Flags
) -> tuple[AutoencoderSettings, LabelledSet]:
    """The settings and the pictures. A wrong flag is refused before those are read."""
    settings = with_flags(AutoencoderSettings(), flags)
    if "layers" in flags and settings.model.encoder != "quantum":
        raise UserError("--layers is for --encoder quantum")
    resolution = settings.model.resolution
    with open_reader(source, reading, resolution if "resolution" in flags else None) as reader:
        if "resolution" not in flags and (side := reader.typical_side()) <= _LARGEST_KEPT:
            resolution = max(side // PATCH, 2) * PATCH
        try:
            pictures = load_labelled(reader, resolution)
        finally:
            reader.log_left_out()  # They may be why too few are left.
    log.info(f"{pictures.description}.")
    if pictures.classes:
        log.info(f"The classes are {reprlib.repr(pictures.classes)}.")
    model = replace(settings.model, resolution=resolution, channels=pictures.pixels.shape[-1])
    return replace(settings, model=model), pictures


def write_model(
    folder: Path, settings: AutoencoderSettings, data: LabelledSet, outcome: Outcome
) -> tuple[dict[str, Any], Tensor]:
    """Write the model and metrics.json.

    It returns what metrics.json holds, and the held-out pictures' latents.
    """
    model, curve, seconds, features = outcome
    record = {
        "parameters": model.count_trained(),
        "seconds": round(seconds, 2),
        "epochs": curve[-1].epochs,
        "settings": settings.to_json(),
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
    write_json(folder / METRICS_FILE, metrics)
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
