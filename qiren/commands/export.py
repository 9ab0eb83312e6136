"""`qiren export`."""

from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.errors import UserError

_FORMAT_OF_FLAG = {"size": "onnx", "trunc": "onnx", "license": "hub", "trained_on": "hub"}


@click.command()
@click.option("--model", type=parse_path, metavar="PATH", help="A fit's folder or file.")
@options.network
@options.outdir
@click.option(
    "--format",
    "kind",
    type=click.Choice(["qasm", "onnx", "hub"]),
    default="qasm",
    show_default=True,
    help="The circuits alone, the whole model, or a generator's folder to upload.",
)
@options.size
@click.option(
    "--trunc", type=float, help="The truncation that an ONNX generator has.  [default: 1]"
)
@click.option("--license", metavar="ID", help="The licence on the hub, such as cc-by-nc-4.0.")
@click.option("--trained-on", metavar="TEXT", help="The data, as the model card is to credit it.")
@options.overwrite
def export(
    model: Path | None, network: Path | None, outdir: Path, kind: str, overwrite: bool, **flags: Any
) -> None:
    """Write a model as OpenQASM 3 or ONNX, or for the Hugging Face hub.

    In OpenQASM the circuits' angles are inputs, and circuits.json holds the maps that give them.
    """
    if model and network:
        raise UserError("give either --model, for a fit, or --network, for a generator")
    for flag in (flags := options.given(flags)):
        if model or kind != _FORMAT_OF_FLAG[flag]:
            name = flag.replace("_", "-")
            raise UserError(f"--{name} is for a generator and --format {_FORMAT_OF_FLAG[flag]}")
    if model and kind == "hub":
        raise UserError("--format hub is for generators")
    source = model or options.network_or_builtin(network)

    if kind == "onnx":
        from qiren import load, load_fit

        file = outdir / ("model.onnx" if model else "generator.onnx")
        (load_fit if model else load)(source, "cpu").to_onnx(file, overwrite=overwrite, **flags)
        click.echo(f"Wrote {file}")
    elif kind == "hub":
        from qiren.api.hub_folder import write_hub_folder

        write_hub_folder(source, outdir, flags.get("license"), flags.get("trained_on"), overwrite)
        click.echo(f"Wrote {outdir}. Read its README.md, then: hf upload OWNER/NAME FOLDER")
    else:
        from qiren.api.circuit_parts import INDEX_FILE, write_circuits

        count = write_circuits(source, bool(model), outdir, overwrite)
        click.echo(f"Wrote {count:,} circuit{'s' * (count > 1)} and {INDEX_FILE} to {outdir}")
