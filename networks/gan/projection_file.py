"""A projection's file. It holds the generator too, so it outlives the run that it came from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qiren.dnnlib.errors import UserError, check_integer, check_number
from qiren.networks import storage
from qiren.networks.gan.inr_generator import InrGenerator, as_inr
from qiren.networks.gan.model_file import PROJECTION_FILE, stored_generator
from qiren.networks.gan.sampling import Code, parameters_of

PROJECTION_KIND = "projection"
MAX_SIZE = 256
_GENERATOR = "generator."


class Match(NamedTuple):
    """The side at which target and result were compared, and their PSNR there."""

    size: int
    psnr: float


def projection_file(path: Path) -> Path:
    return path / PROJECTION_FILE if path.is_dir() else path


def save_projection(
    path: Path,
    generator: InrGenerator,
    training: Mapping[str, Any],
    code: Code,
    match: Match,
    overwrite: bool = False,
) -> None:
    """Write the file. Without `overwrite`, the only one that it replaces is another projection."""
    if path.exists() and not overwrite:
        with storage.loading(path):
            kind = storage.read_header(path)["kind"]
        if kind != PROJECTION_KIND:
            raise UserError(f"{path} holds a model of kind {kind!r}; choose another name")
    tensors = generator.stored_tensors(_GENERATOR) | _named(code)
    config, found = generator.config, match._asdict()
    storage.save_model(path, PROJECTION_KIND, config, tensors, training, match=found)


def load_projection(path: Path) -> tuple[InrGenerator, dict[str, Any], Code, Match]:
    """The generator, training record, code and match in a projection's file or its folder.

    The record is that of the generator's training.
    """
    file = projection_file(path)
    if not file.is_file():
        raise UserError(f"there is no projection at {file}")
    with storage.loading(file):
        header, tensors = storage.read(file, PROJECTION_KIND)
        stored, training = stored_generator(header, storage.with_prefix(tensors, _GENERATOR))
        generator = as_inr(stored, "projection")
        match = Match(**header["match"])
        check_integer("its size", match.size, 1, MAX_SIZE)
        check_number("its PSNR", match.psnr, 0, 1000)

        own = {name: x for name, x in tensors.items() if not name.startswith(_GENERATOR)}
        w = torch.zeros(generator.w_dim)
        offsets = [tensor[0] for tensor in parameters_of(generator, w[None], ())]
        expected = _named(Code(w, w, offsets if "offsets.0" in own else []))
        storage.check_tensors(own, expected)
        z, w, *offsets = (own[name].to(torch.float32) for name in expected)
        return generator, training, Code(z, w, offsets), match


def _named(code: Code) -> dict[str, Tensor]:
    offsets = {f"offsets.{index}": offset for index, offset in enumerate(code.offsets)}
    return {"z": code.z, "w": code.w, **offsets}
