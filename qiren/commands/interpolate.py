"""`qiren interpolate`."""

from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.commands.sources import Sources, command_with_sources, listed_classes, load_sources
from qiren.dnnlib.errors import UserError


@command_with_sources
@click.option(
    "--out",
    type=parse_path,
    required=True,
    metavar="FILE",
    help="The .png strip, .gif or .mp4 to write.",
)
@click.option(
    "--steps",
    type=int,
    help="Frames from one to the next, with both ends.  [default: 9 in a strip, else 40]",
)
@click.option(
    "--space",
    type=click.Choice(["params", "w", "z"]),
    help="What is blended: the INRs' parameters, the styles or the latents.  "
    "[default: params; w for stylegan2]",
)
@click.option("--at", type=float, metavar="SHARE", help="Draw one frame: so far from 0 to 1.")
@click.option("--loop", is_flag=True, help="Go back to the first; a GIF then plays for ever.")
@click.option("--compare", is_flag=True, help="Add a row with the plain cross-fade of the pixels.")
@click.option("--fps", type=float, help="Frames a second in a GIF or MP4.  [default: 25]")
@options.trunc
@options.size
@options.window
@options.overwrite
@options.device
def interpolate(
    network: Path | None,
    sources: Sources,
    classes: tuple[str, ...],
    out: Path,
    trunc: float,
    fps: float | None,
    device: str | None,
    **settings: Any,
) -> None:
    """Go through seeds and projections in turn, as a strip or a film.

    --class gives one class for all, or one for each. One seed and several classes go through those.
    """
    if fps is not None:
        if out.suffix.lower() == ".png":
            raise UserError("--fps is for a .gif or .mp4")
        settings["fps"] = fps
    generator, stops = load_sources(sources, network, trunc != 1, device)
    count = generator.animate(
        stops, out, trunc=trunc, classes=listed_classes(generator, classes), **settings
    )
    click.echo(f"Wrote {count:,} frame{'s' * (count > 1)} to {out}")
