"""What there is to say about a model, as values that JSON can hold."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from qiren.metrics.results import logged_scores
from qiren.networks import storage
from qiren.networks.autoencoder.model import (
    AUTOENCODER_FILE,
    AUTOENCODER_KIND,
    load_conv_autoencoder,
)
from qiren.networks.gan import model_file, projection_file
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.multiscale import MultiscaleGenerator
from qiren.networks.signal.models import SIGNAL_FILE, SIGNAL_KIND, load_signal_model
from qiren.training.output import METRICS_FILE

_FILES = (
    model_file.GENERATOR_FILE,
    model_file.PROJECTION_FILE,
    SIGNAL_FILE,
    AUTOENCODER_FILE,
)
_ERRORS = ("mse", "psnr", "snr", "rmse")
_FIT_SCORES = (*_ERRORS, *(f"held_out_{x}" for x in _ERRORS), "neighbour_accuracy")


def describe_generator(generator: GeneratorModule, training: Mapping[str, Any]) -> dict[str, Any]:
    record = dict(training)
    scores, settings = dict(record.pop("results", {})), dict(record.pop("settings", {}))
    settings.pop("generator", None)
    if "kimg" in settings:
        settings["planned_kimg"] = settings.pop("kimg")
    return {
        "generator": generator.config.to_json(shortest=True),
        "parameters": _count_parts(generator),
        "training": record | settings,
        "scores": scores,
    }


def describe_file(path: Path) -> dict[str, Any]:
    """The description of a model file or checkpoint of any kind, or of the one in a folder."""
    inside = (path / name for name in _FILES)
    file = next(filter(Path.is_file, inside), model_file.generator_file(path))
    with storage.loading(file):
        header = storage.read_header(file)
    if header["kind"] == SIGNAL_KIND:
        fit = load_signal_model(file)
        found = _describe_fit(file, header, fit.config, fit.count_parameters())
    elif header["kind"] == AUTOENCODER_KIND:
        model = load_conv_autoencoder(file)
        found = _describe_fit(file, header, model.config, _count(model))
    elif header["kind"] == projection_file.PROJECTION_KIND:
        inr, training, code, match = projection_file.load_projection(file)
        found = {"projection": {**match._asdict(), "finetuned": bool(code.offsets)}}
        with storage.loading(file):
            found |= describe_generator(inr, training)
    else:
        generator, training = model_file.load_snapshot(file)
        with storage.loading(file):
            found = describe_generator(generator, training)
        # Training logs all its snapshots under the name of the run's latest generator.
        of_run = header["kind"] == storage.CHECKPOINT_KIND or file.match(model_file.SNAPSHOTS)
        names = {file.name, model_file.GENERATOR_FILE if of_run else file.name}
        found["scores"] |= logged_scores(file.parent, names, training.get("kimg"))
    about = {"file": str(file), "bytes": file.stat().st_size}
    return about | {key: header[key] for key in ("kind", "format_version")} | found


def _describe_fit(
    file: Path, header: storage.Header, config: Any, parameters: int
) -> dict[str, Any]:
    training, scores = header.get("training", {}), {}
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        metrics = json.loads(file.with_name(METRICS_FILE).read_bytes())
        if all(metrics[key] == value for key, value in training.items()):  # Not another fit's.
            scores = {name: metrics[name] for name in _FIT_SCORES if name in metrics}
    return {
        "model": config.to_json(),
        "parameters": {"total": parameters},
        "training": training,
        "scores": scores,
    }


def _count_parts(generator: GeneratorModule) -> dict[str, int]:
    counts = {"total": _count(generator), "mapping": _count(generator.mapping)}
    if not isinstance(generator, InrGenerator):
        return counts | {"synthesis": counts["total"] - counts["mapping"]}
    ws = generator.mapping.w_avg.new_zeros(1, generator.num_ws, generator.w_dim)
    layers = generator.inr_parameters(ws)
    if isinstance(generator, MultiscaleGenerator):
        counts["upsampler"] = _count(generator.upsampler)
    return counts | {
        "modulation": _count(generator.layers),
        "frontend": _count(generator.frontend),
        "in_one_pictures_mlp": sum(tensor.numel() for layer in layers for tensor in layer),
    }


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
