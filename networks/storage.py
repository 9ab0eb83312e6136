"""The container of models and checkpoints: one safetensors file with a JSON header.

It holds tensors and text only, so reading one runs no code.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from qiren.dnnlib.config import Config
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write

FORMAT_VERSION = 7  # Of checkpoints. Earlier ones lack some settings, or SOAP's state.
_MODEL_VERSION = 1  # Of a model that every release can open.
CHECKPOINT_KIND = "gan-checkpoint"
PROGRESS_KIND = "checkpoint"  # Of a fit or an autoencoder.
_CHECKPOINTS = (CHECKPOINT_KIND, PROGRESS_KIND)
MAX_MODEL_BYTES = 2 * 2**30
MAX_CHECKPOINT_BYTES = 12 * 2**30
_HEADER_KEY = "qiren"  # One key, because safetensors writes several in a random order.

Header = dict[str, Any]
Model = TypeVar("Model", bound=nn.Module)


class DamagedFileError(UserError):
    """The error for a file that is not as it was written.

    One that is whole but unsuitable is a plain UserError.
    """


def save_model(
    path: Path,
    kind: str,
    config: Config,
    tensors: Mapping[str, Tensor],
    training: Mapping[str, Any],
    **more: Any,
) -> None:
    """Write a model file. `config` rebuilds the model, and `training` is a record for people."""
    header = {"config": config.to_json(shortest=True), "training": training, **more}
    if getattr(config, "is_new", False):
        header["format_version"] = FORMAT_VERSION  # So that an earlier release asks for an upgrade.
    with atomic_write(path, durable=True) as file:
        file.write(pack(kind, header, tensors))


def load_model(path: Path, name: str, kind: str, build: Callable[[Any], Model]) -> Model:
    """The model in a file, or in a folder's file `name`. `build` takes the stored config."""
    file = path / name if path.is_dir() else path
    with loading(file):
        header, tensors = read(file, kind)
        return rebuild(lambda: build(header["config"]), tensors)


def rebuild(build: Callable[[], Model], tensors: Mapping[str, Tensor]) -> Model:
    with torch.random.fork_rng(devices=[]):  # Leave the caller's random numbers alone.
        model = build()
    check_tensors(tensors, model.state_dict())
    model.load_state_dict(tensors)
    return model.requires_grad_(False).eval()


def pack(kind: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bytes:
    # Copies, because safetensors refuses tensors that are strided or share memory.
    tensors = {name: x.detach().to("cpu", copy=True).contiguous() for name, x in tensors.items()}
    version = FORMAT_VERSION if kind in _CHECKPOINTS else _MODEL_VERSION
    whole = {"format_version": version, "kind": kind, **header}
    if kind in _CHECKPOINTS:
        whole["crc32"] = _checksum(whole, tensors)
    return safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(whole)})


def unpack(content: bytes) -> tuple[Header, dict[str, Tensor]]:
    """The header and tensors in the bytes that `pack` gave in another process."""
    length = int.from_bytes(content[:8], "little")
    header = _checked_header(json.loads(content[8 : 8 + length])["__metadata__"])
    return header, safetensors.torch.load(content)


def read(path: Path, *kinds: str) -> tuple[Header, dict[str, Tensor]]:
    """The header and tensors of a file of one of these kinds.

    Call it within `loading`. The first of `kinds` is the one that messages ask for.
    """
    with _opened(path) as file:
        header = _checked_header(file.metadata() or {})
        if header["kind"] not in kinds:
            raise UserError(f"it holds a model of kind {header['kind']!r}, not {kinds[0]!r}")
        if header["kind"] not in _CHECKPOINTS:
            _check_size(path.stat().st_size, MAX_MODEL_BYTES)
        # Copies, so that nothing depends on the file once it is read.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if header["kind"] in _CHECKPOINTS and header.pop("crc32") != _checksum(header, tensors):
        raise DamagedFileError("its contents do not match their checksum")
    return header, tensors


def read_header(path: Path) -> Header:
    """The header of a file of any kind. Call it within `loading`."""
    with _opened(path) as file:
        return _checked_header(file.metadata() or {})


@contextmanager
def loading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with a file into one line that names it."""
    if path.parts[:1] == ("hf:",):
        raise UserError(
            "only a generator to draw with comes from hf://; fetch this with `hf download`"
        )
    if not path.is_file():
        raise UserError(f"there is no model file at {path}")
    try:
        yield
    except SafetensorError as error:
        cause = "it is not a safetensors file, or is cut short (pickles are never read)"
        if path.suffix.lower() == ".pkl":
            cause = (
                "pickles are never read, since they run code, and StyleGAN's hold other networks"
            )
        raise DamagedFileError(f"cannot load {path}: {cause}") from error
    except UserError as error:
        raise type(error)(f"cannot load {path}: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise DamagedFileError(f"cannot load {path}: its header is damaged ({error!r})") from error


def check_tensors(stored: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    for name in sorted(stored.keys() | expected.keys()):
        if name not in stored:
            raise UserError(f"tensor {name} is missing")
        if name not in expected:
            raise UserError(f"tensor {name!r} does not belong to this model")
        found, wanted = stored[name], expected[name]
        if found.shape != wanted.shape:
            shapes = tuple(found.shape), tuple(wanted.shape)
            raise UserError(f"tensor {name} has shape {shapes[0]}, not {shapes[1]}")
        other_precision = found.is_floating_point() and found.element_size() > 1
        if found.dtype != wanted.dtype and not other_precision:
            raise UserError(f"tensor {name} holds {found.dtype}, not {wanted.dtype}")
        if not found.isfinite().all():
            raise UserError(f"tensor {name} holds values that are not finite")


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with the prefix, named by the rest."""
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


def _opened(path: Path) -> safe_open:
    _check_size(path.stat().st_size, MAX_CHECKPOINT_BYTES)
    path.open("rb").close()  # safetensors reports a file that it may not read as missing.
    return safe_open(path, framework="pt")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"it has {size / 2**30:.1f} GiB, and the limit is {limit / 2**30:g}")


def _checked_header(metadata: Mapping[str, str]) -> Header:
    if _HEADER_KEY not in metadata:
        raise DamagedFileError("it is a safetensors file, but not a QIREN model")
    header = json.loads(metadata[_HEADER_KEY])
    if not isinstance(header["kind"], str):
        raise DamagedFileError("its header names no kind of model")
    if header["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"it has format {header['format_version']} and this QIREN reads up to "
            f"{FORMAT_VERSION}; upgrade QIREN"
        )
    return header


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> int:
    crc = zlib.crc32(json.dumps(header).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(name.encode(), crc)
        crc = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, crc)
    return crc
