"""`qiren fit`."""

from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.processes import keep_freed_memory
from qiren.training.signal.config import FitRequest, FitSettings


@click.command()
@click.argument("source", metavar="INPUT")
@options.outdir
@options.of(FitSettings, FitRequest)
def fit(source: str, outdir: Path, **flags: Any) -> None:
    """Fit one picture, sound, video, array or table of points.

    INPUT is a file, or the name astronaut, camera or coffee. The defaults below are for up to 2,048
    points, and a larger signal sets the model's size, steps and bandwidth. Circuits have 8 qubits
    (3 for a larger signal, 4 for pure), 2 uploads of 2 blocks, and cz with strong wiring.
    """
    from qiren.dnnlib.media.signal_sources import BUILTIN_PICTURES
    from qiren.training.signal.folder import complaint, run_fit, summary

    keep_freed_memory()
    named = source if source in BUILTIN_PICTURES else parse_path(source)
    metrics, signal = run_fit(named, outdir, flags)
    if metrics:
        layout = FitSettings.from_json(metrics["settings"]).model.layout
        extent = layout.extent
        if metrics["points"] != layout.points or layout.kind == "points":
            extent = f"{metrics['points']:,} points" + f" of {extent}" * (layout.kind != "points")
        click.echo(summary(metrics))
        click.echo(
            f"{options.ending(signal)} after {metrics['steps']:,} steps on {extent}, in "
            f"{metrics['seconds']:.1f} s. The fit is in {outdir}"
        )
        if not signal and (line := complaint(metrics)):
            raise UserError(line)
    options.exit_if_stopped(signal)
