"""`qiren export`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.outputs import check_free

if TYPE_CHECKING:
    from qiren.api.circuit_parts import AffineMap

_INDEX = "circuits.json"


@click.command()
@click.option("--model", type=parse_path, metavar="PATH", help="A fit's folder or file.")
@options.network
@options.outdir
@options.overwrite
def export(model: Path | None, network: Path | None, outdir: Path, overwrite: bool) -> None:
    """Write a trained model's circuits as OpenQASM 3.

    Their angles are inputs, and circuits.json holds the affine maps that give them.
    """
    from qiren.api.circuit_parts import front_end, take_apart
    from qiren.networks.gan.model_file import load_generator
    from qiren.networks.signal.models import load_signal_model
    from qiren.quantum.qasm import to_qasm

    index: dict[str, Any] = {"layers": []}
    if model and network:
        raise UserError("give either --model, for a fit, or --network, for a generator")
    if model:
        layers, output = take_apart(load_signal_model(model))
        index["output"] = _as_json(output)
    else:
        layers = [front_end(load_generator(options.network_or_builtin(network)))]

    files = {}
    for place, layer in enumerate(layers):
        names = [f"layer{place}-circuit{number}.qasm" for number in range(len(layer.weights))]
        for name, weights in zip(names, layer.weights, strict=True):
            files[name] = to_qasm(layer.circuit, weights)
        index["layers"].append({"circuits": names, **_as_json(layer.angles)})
    check_free(outdir, [_INDEX, "layer*-circuit*.qasm"], overwrite)
    outdir.mkdir(parents=True, exist_ok=True)
    for name, text in (files | {_INDEX: json.dumps(index) + "\n"}).items():
        with atomic_write(outdir / name) as file:
            file.write(text.encode())
    click.echo(f"Wrote {len(files):,} circuit{'s' * (len(files) > 1)} and {_INDEX} to {outdir}")


def _as_json(affine: "AffineMap") -> dict[str, Any]:
    return {"weight": affine.weight.tolist(), "bias": affine.bias.tolist()}
