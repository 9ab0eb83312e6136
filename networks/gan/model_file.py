"""Model files: a network's tensors, under a header that says how to rebuild it."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.networks import storage
from qiren.networks.autoencoder import AutoencoderConfig, ConvAutoencoder
from qiren.networks.gan.architectures import (
    AnyConfig,
    AnyGenerator,
    build_generator,
    config_from_json,
)
from qiren.networks.signal.models import SignalConfig, SignalModel

AUTOENCODER_FILE = "autoencoder.safetensors"
AUTOENCODER_KIND = "autoencoder"
GENERATOR_FILE = "generator.safetensors"
GENERATOR_KINDS = {"inr": "inr-generator", "stylegan2": "conv-generator"}
PROJECTION_FILE = "projection.safetensors"
SIGNAL_FILE = "model.safetensors"
SIGNAL_KIND = "signal"
SNAPSHOTS = "generator-[0-9]*.safetensors"

Model = TypeVar("Model", bound=nn.Module)


def save_generator(path: Path, generator: AnyGenerator, training: Mapping[str, Any]) -> None:
    _write(path, generator, GENERATOR_KINDS[generator.config.architecture], training)


def load_generator(path: Path) -> AnyGenerator:
    """From a model file, a checkpoint, or the run folder that holds them."""
    return load_snapshot(path)[0]


def generator_file(path: Path) -> Path:
    return path / GENERATOR_FILE if path.is_dir() else path


def load_snapshot(path: Path) -> tuple[AnyGenerator, dict[str, Any]]:
    """A generator with the record of its training."""
    file = generator_file(path)
    if not file.exists() and (path / PROJECTION_FILE).is_file():
        raise UserError(f"{path} holds a projection: use --projection, or qiren.load_projection")
    with storage.loading(file):
        header, tensors = read_generator_or_checkpoint(file)
        if header["kind"] == storage.CHECKPOINT_KIND:
            tensors = storage.with_prefix(tensors, "average.")
        return stored_generator(header, tensors)


def read_generator_or_checkpoint(file: Path) -> tuple[storage.Header, dict[str, Tensor]]:
    return storage.read(file, *GENERATOR_KINDS.values(), storage.CHECKPOINT_KIND)


def stored_generator(
    header: storage.Header, tensors: Mapping[str, Tensor]
) -> tuple[AnyGenerator, dict[str, Any]]:
    config = stored_generator_config(header, tensors)
    return _rebuild(lambda: build_generator(config), tensors), dict(header.get("training", {}))


def stored_generator_config(header: storage.Header, tensors: Mapping[str, Tensor]) -> AnyConfig:
    config = config_from_json(header["config"])
    # Before anything is built: a small file must not make us allocate a large network.
    if config.main_weights > sum(tensor.numel() for tensor in tensors.values()):
        raise UserError("its header describes a larger generator than it holds")
    return config


def save_signal_model(path: Path, model: SignalModel, training: Mapping[str, Any]) -> None:
    _write(path, model, SIGNAL_KIND, training)


def load_signal_model(path: Path) -> SignalModel:
    return _load(path, SIGNAL_FILE, SIGNAL_KIND, lambda x: SignalModel(SignalConfig.from_json(x)))


def save_autoencoder(path: Path, model: ConvAutoencoder, training: Mapping[str, Any]) -> None:
    _write(path, model, AUTOENCODER_KIND, training)


def load_autoencoder(path: Path) -> ConvAutoencoder:
    return _load(
        path, AUTOENCODER_FILE, AUTOENCODER_KIND, lambda x: ConvAutoencoder(AutoencoderConfig(**x))
    )


def _load(path: Path, name: str, kind: str, build: Callable[[Any], Model]) -> Model:
    """From a model file, or a folder that holds it as `name`. `build` takes the stored config."""
    file = path / name if path.is_dir() else path
    with storage.loading(file):
        header, tensors = storage.read(file, kind)
        return _rebuild(lambda: build(header["config"]), tensors)


def _write(
    path: Path,
    model: AnyGenerator | SignalModel | ConvAutoencoder,
    kind: str,
    training: Mapping[str, Any],
) -> None:
    """The config rebuilds the model; `training` is a record for people."""
    header = {"config": dataclasses.asdict(model.config), "training": training}
    with atomic_write(path, durable=True) as file:
        file.write(storage.pack(kind, header, model.state_dict()))


def _rebuild(build: Callable[[], Model], tensors: Mapping[str, Tensor]) -> Model:
    with torch.random.fork_rng(devices=[]):  # Leave the caller's random numbers alone.
        model = build()
    storage.check_tensors(tensors, model.state_dict())
    model.load_state_dict(tensors)
    return model.requires_grad_(False).eval()
