"""`qiren info`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_network
from qiren.dnnlib.console import print_result


@click.command()
@click.argument("path", type=parse_network, required=False)
@options.network
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def info(path: Path | None, network: Path | None, as_json: bool) -> None:
    """Show a model's settings, parameter counts and scores.

    PATH, like --network, is a generator, checkpoint, projection, fit or autoencoder, or its folder.
    """
    if path and network:
        raise click.UsageError("Give either PATH or --network, not both.")

    from qiren.api.descriptions import describe_file

    description = describe_file(options.network_or_builtin(path or network))
    print_result(json.dumps(description, indent=2) if as_json else "\n".join(_lines(description)))


def _lines(values: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{options.shown(name)}:"
            yield from _lines(value, f"{indent}  ")
        else:
            yield f"{indent}{options.shown(name)}: {options.shown(value)}"
