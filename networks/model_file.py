"""The model file: one safetensors file whose header says how to rebuild the model.

It holds tensors and JSON only, so reading one runs no code.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.networks.generator import GeneratorConfig, InrGenerator
from qiren.networks.signal_models import SignalConfig, SignalModel

FORMAT_VERSION = 1
GENERATOR_FILE = "generator.safetensors"
_GENERATOR_KIND = "inr-generator"
SIGNAL_FILE = "model.safetensors"
_SIGNAL_KIND = "signal"
_HEADER_KEY = "qiren"  # One key, because safetensors writes several in a random order.


def save_generator(path: Path, generator: InrGenerator, training: Mapping[str, Any]) -> None:
    write_model(path, generator, _GENERATOR_KIND, dataclasses.asdict(generator.config), training)


def load_generator(path: Path) -> InrGenerator:
    """From a model file, or from the run folder that holds one."""
    return load_snapshot(path)[0]


def generator_file(path: Path) -> Path:
    return path / GENERATOR_FILE if path.is_dir() else path


def load_snapshot(path: Path) -> tuple[InrGenerator, dict[str, Any]]:
    """A generator with the record of its training."""
    file = generator_file(path)
    generator, training = read_model(
        file, _GENERATOR_KIND, lambda config: InrGenerator(GeneratorConfig.from_json(config))
    )
    assert isinstance(generator, InrGenerator)
    return generator, training


def save_signal_model(path: Path, model: SignalModel, training: Mapping[str, Any]) -> None:
    write_model(path, model, _SIGNAL_KIND, dataclasses.asdict(model.config), training)


def load_signal_model(path: Path) -> SignalModel:
    """From a model file, or from the folder of a fit."""
    file = path / SIGNAL_FILE if path.is_dir() else path
    model, _ = read_model(
        file, _SIGNAL_KIND, lambda config: SignalModel(SignalConfig.from_json(config))
    )
    assert isinstance(model, SignalModel)
    return model


def write_model(
    path: Path, model: nn.Module, kind: str, config: Mapping[str, Any], training: Mapping[str, Any]
) -> None:
    """`config` rebuilds the model; `training` is a record for people."""
    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "config": config,
        "training": training,
    }
    # Copies, because safetensors refuses tensors that are strided or share memory.
    tensors = {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in model.state_dict().items()
    }
    with atomic_write(path, durable=True) as file:
        file.write(safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)}))


def read_model(
    path: Path, kind: str, build: Callable[[dict[str, Any]], nn.Module]
) -> tuple[nn.Module, dict[str, Any]]:
    """A model of this kind, rebuilt on the CPU with `build(config)`, and its training record."""
    if not path.is_file():
        raise UserError(f"there is no model file at {path}")
    try:
        with safe_open(path, framework="pt") as file:
            header = _checked_header(file.metadata() or {}, kind)
            with torch.random.fork_rng(devices=[]):  # Leave the caller's random numbers alone.
                model = build(header["config"])
            stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        _check_tensors(stored, model.state_dict())
    except SafetensorError as error:
        cause = "it is not a safetensors file, or is cut short (pickles are never read)"
        raise UserError(f"cannot load {path}: {cause}") from error
    except UserError as error:
        raise UserError(f"cannot load {path}: {error}") from error
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise UserError(f"cannot load {path}: its header is damaged ({error!r})") from error
    model.load_state_dict(stored)
    return model.requires_grad_(False).eval(), header.get("training", {})


def _checked_header(metadata: Mapping[str, str], kind: str) -> dict[str, Any]:
    if _HEADER_KEY not in metadata:
        raise UserError("it is a safetensors file, but not a QIREN model")
    header = json.loads(metadata[_HEADER_KEY])
    if header["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"it has format {header['format_version']} and this QIREN reads up to "
            f"{FORMAT_VERSION}; upgrade QIREN"
        )
    if header["kind"] != kind:
        raise UserError(f"it holds a model of kind {header['kind']!r}, not {kind!r}")
    return header


def _check_tensors(stored: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    for name in sorted(stored.keys() | expected.keys()):
        if name not in stored:
            raise UserError(f"tensor {name} is missing")
        if name not in expected:
            raise UserError(f"tensor {name!r} does not belong to this model")
        if stored[name].shape != expected[name].shape:
            found, wanted = tuple(stored[name].shape), tuple(expected[name].shape)
            raise UserError(f"tensor {name} has shape {found}, not {wanted}")
        if not stored[name].isfinite().all():
            raise UserError(f"tensor {name} holds values that are not finite")
