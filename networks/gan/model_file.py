"""A generator's file, and the generator within a checkpoint."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qiren.dnnlib.errors import MAX_SEED, UserError
from qiren.networks import storage
from qiren.networks.gan.config import INR, STYLEGAN2, GeneratorConfig
from qiren.networks.gan.generator import GeneratorModule, build_generator, from_stored
from qiren.torch_utils.devices import seeded

GENERATOR_FILE = "generator.safetensors"
PROJECTION_FILE = "projection.safetensors"
SNAPSHOTS = "generator-[0-9]*.safetensors"
_KINDS = {INR: "inr-generator", STYLEGAN2: "conv-generator", None: "generator"}


def save_generator(path: Path, generator: GeneratorModule, training: Mapping[str, Any]) -> None:
    kind = _KINDS.get(generator.config.architecture, _KINDS[None])
    storage.save_model(path, kind, generator.config, generator.stored_tensors(), training)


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
    return storage.rebuild(lambda: build_generator(config), from_stored(tensors)), dict(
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


@torch.no_grad()
def check_reproducible(generator: GeneratorModule) -> None:
    """Refuse a user's part whose pictures its file would not give again."""
    if all(type(x).__module__.startswith(("qiren.", "torch.")) for x in generator.modules()):
        return
    # Another seed, and eval mode, as when it is loaded.
    with seeded(MAX_SEED, generator.device):
        copy = storage.rebuild(partial(build_generator, generator.config), generator.state_dict())
        z = torch.randn(4, generator.z_dim, device=generator.device)
        c = torch.zeros(4, dtype=torch.int64, device=z.device) if generator.c_dim else None
        found, expected = copy.to(z.device)(z, c), generator(z, c)
    if not torch.allclose(found, expected, atol=1e-3, rtol=1e-2):
        raise UserError(
            f"the {generator.config.name} generator would draw other pictures once it is loaded. "
            "Keep all its state in parameters and buffers (register_buffer), and use no dropout, "
            "BatchNorm or random numbers when it draws"
        )
