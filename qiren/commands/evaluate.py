"""`qiren evaluate`."""

from pathlib import Path
from typing import Any

import click

from qiren.api.evaluation_request import EvaluationRequest
from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.console import print_result
from qiren.dnnlib.processes import keep_freed_memory


@click.command()
@options.network
@click.option("--images", type=parse_path, metavar="PATH", help="Or a set of samples.")
@click.option(
    "--data",
    type=parse_path,
    metavar="PATH",
    help="The real pictures, or an .npz of their statistics.  [default: the run's data]",
)
@options.of(EvaluationRequest)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
def evaluate(
    network: Path | None, images: Path | None, data: Path | None, as_json: bool, **flags: Any
) -> None:
    """Score a generator or a set of pictures: FID, KID and more.

    A result's name states its features and its number of samples, unless it is a standard
    protocol exactly, as fid50k_full is.
    """
    if network and images:
        raise click.UsageError("Give either --network or --images, not both.")
    if not (network or data):
        raise click.UsageError("Missing option '--data'.")
    if flags["save_stats"] and not (network or images or flags["resolution"]):
        raise click.UsageError("--save-stats needs the --resolution of the models to be scored.")
    if not (images or flags["save_stats"]):
        network = options.network_or_builtin(network)

    from qiren.api.evaluation import score
    from qiren.metrics.results import format_json, format_table

    keep_freed_memory()
    results, source = score(network, images, data, flags)
    if as_json:
        print_result(format_json(results, source))
    elif results:
        print_result(format_table(results))
