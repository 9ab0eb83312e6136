"""A generator's file, and the generator within a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from qiren.dnnlib.errors import UserError
from qiren.networks import storage
from qiren.networks.gan.config import INR, STYLEGAN2, GeneratorConfig
from qiren.networks.gan.generator import GeneratorModule, build_generator

GENERATOR_FILE = "generator.safetensors"
PROJECTION_FILE = "projection.safetensors"
SNAPSHOTS = "generator-[0-9]*.safetensors"
_KINDS = {INR: "inr-generator", STYLEGAN2: "conv-generator", None: "generator"}


def save_generator(path: Path, generator: GeneratorModule, training: Mapping[str, Any]) -> None:
    kind = _KINDS.get(generator.config.architecture, _KINDS[None])
    storage.save_model(path, kind, generator.config, generator.state_dict(), training)


def load_generator(path: Path) -> GeneratorModule:
    """The generator in a model file, a checkpoint, or the run folder that holds them."""
    return load_snapshot(path)[0]


def generator_file(path: Path) -> Path:
    return path / GENERATOR_FILE if path.is_dir() else path


def load_snapshot(path: Path) -> tuple[GeneratorModule, dict[str, Any]]:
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
    return storage.read(file, *_KINDS.values(), storage.CHECKPOINT_KIND)


def stored_generator(
    header: storage.Header, tensors: Mapping[str, Tensor]
) -> tuple[GeneratorModule, dict[str, Any]]:
    config = stored_generator_config(header, tensors)
    return storage.rebuild(lambda: build_generator(config), tensors), dict(
        header.get("training", {})
    )


def stored_generator_config(
    header: storage.Header, tensors: Mapping[str, Tensor]
) -> GeneratorConfig:
    config = GeneratorConfig.from_json(header["config"])
    if config.cond and not config.classes:
        raise UserError("its header names no classes")
    # Before anything is built: a small file must not make us allocate a large network.
    if config.main_weights > sum(tensor.numel() for tensor in tensors.values()):
        raise UserError("its header describes a larger generator than it holds")
    return config
