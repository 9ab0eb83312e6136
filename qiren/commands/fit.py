"""`qiren fit`."""

import math
from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.console import log
from qiren.dnnlib.processes import keep_freed_memory
from qiren.training.signal.config import FitRequest, FitSettings

_VALUES_PER_PARAMETER = 20


@click.command()
@click.argument("source", metavar="INPUT")
@options.outdir
@options.of(FitSettings, FitRequest)
def fit(source: str, outdir: Path, **flags: Any) -> None:
    """Fit one picture or sound.

    INPUT is a file, or the name astronaut, camera or coffee. The circuits default to 8 qubits (4
    for pure), 2 uploads of 2 blocks, and the entangler cz with strong wiring.
    """
    from qiren.dnnlib.media.signal_sources import BUILTIN_PICTURES
    from qiren.training.signal.folder import run_fit, summary

    keep_freed_memory()
    named = source if source in BUILTIN_PICTURES else parse_path(source)
    metrics, signal = run_fit(named, outdir, flags)
    if metrics:
        layout = FitSettings.from_json(metrics["settings"]).model.layout
        click.echo(summary(metrics))
        click.echo(
            f"{options.ending(signal)} after {metrics['steps']:,} steps on {layout.extent}, in "
            f"{metrics['seconds']:.1f} s. The fit is in {outdir}"
        )
        if (values := math.prod(layout.shape)) > _VALUES_PER_PARAMETER * metrics["parameters"]:
            log.info(
                f"The model is small for {values:,} values. For a closer fit, raise qiren's "
                "--circuits (fastest with --qubits 3) or a classical model's --width."
            )
    options.exit_if_stopped(signal)
