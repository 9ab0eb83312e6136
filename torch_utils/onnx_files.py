"""Writing a module as one ONNX file that takes any batch."""

import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, needing_extra
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.outputs import check_absent

_OPSET = 18


def check_onnx(path: Path, overwrite: bool) -> None:
    with needing_extra("onnx", "An ONNX file"):
        import onnxscript  # noqa: F401
    if path.suffix.lower() != ".onnx":
        raise UserError(f"name an .onnx file, not {path}")
    check_absent(path, overwrite)


def write_onnx(
    path: Path,
    owner: nn.Module,
    function: Callable[..., Tensor],
    examples: Mapping[str, Tensor],
    output: str,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a function of the named inputs, whose first axis is the batch, with `owner`'s weights.

    The examples are on the CPU, and have at least two rows.
    """

    class Whole(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.owner = owner

        def forward(self, inputs: list[Tensor]) -> Tensor:
            return function(*inputs)

    logger, batch = logging.getLogger("torch.onnx"), torch.export.Dim("batch")
    level = logger.level
    logger.setLevel(logging.ERROR)  # Its remarks, like the warnings, are about its own workings.
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                Whole().eval(),
                (list(examples.values()),),
                input_names=list(examples),
                output_names=[output],
                dynamic_shapes=([{0: batch}] * len(examples),),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"this model cannot be written as ONNX: {cause}") from error
    finally:
        logger.setLevel(level)
    assert program is not None
    graph = program.model.graph
    if any(isinstance(x.shape[0], int) for x in graph.inputs if x.shape):
        raise UserError("this model fixes its batch size; use x.shape[0] in the place of len(x)")
    parts: list[Any] = [graph, *graph.inputs, *graph.all_nodes()]
    for part in parts:
        part.metadata_props.clear()  # They hold the paths of this machine's files.
    program.model.metadata_props.update(metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(program.model_proto.SerializeToString())
