"""`qiren mix` and `qiren edit`, which each draw one grid."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_numbers, parse_seeds
from qiren.commands.sources import Sources, command_with_sources, listed_classes, load_sources
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.outputs import check_own

if TYPE_CHECKING:
    from qiren.api.generator import Generator
    from qiren.api.projection import Projection
    from qiren.dnnlib.media.pictures import Pixels


def _grid_options(function: options.Function) -> options.Function:
    """A decorator for the options that `_start` takes beside the sources."""
    shared = options.figure, options.trunc, options.size, options.window
    for option in reversed((*shared, options.overwrite, options.device)):
        function = option(function)
    return function


@command_with_sources
@click.option(
    "--donors",
    type=parse_seeds,
    required=True,
    metavar="LIST",
    help="The seeds along the top, which give their styles.",
)
@click.option(
    "--layers",
    type=parse_seeds,
    metavar="LIST",
    help="Which styles, counted from the coarsest, as in 0-2.  [default: the first half]",
)
@_grid_options
def mix(donors: list[int], layers: list[int] | None, **flags: Any) -> None:
    """Draw a style-mixing grid: a row for each seed or projection, and a column for each donor."""
    import numpy as np

    rows, columns = len(flags["sources"]) + 1, len(donors) + 1
    # The donors are seeds, so --trunc has work to do even beside projections alone.
    generator, sources, look = _start("mix", rows * columns, truncates=False, **flags)
    mixtures = generator.mix(sources, donors, layers, **look)
    grid = np.full((rows, columns, *mixtures.shape[2:]), 255, np.uint8)
    grid[0, 1:], grid[1:, 0] = (generator.generate(x, **look) for x in (donors, sources))
    grid[1:, 1:] = mixtures
    _write("mix", flags["out"], grid)


@command_with_sources
@click.option(
    "--directions",
    type=parse_seeds,
    default="0-4",
    show_default=True,
    metavar="LIST",
    help="Principal directions of w; 0 is the strongest.",
)
@click.option(
    "--amounts",
    type=parse_numbers,
    default="-2,-1,0,1,2",
    show_default=True,
    metavar="LIST",
    help="How far to move, in standard deviations.",
)
@click.option(
    "--layers",
    type=parse_seeds,
    metavar="LIST",
    help="The styles that move, counted from the coarsest, as in 0-2.  [default: all]",
)
@_grid_options
def edit(
    directions: list[int], amounts: list[float], layers: list[int] | None, **flags: Any
) -> None:
    """Move seeds or projections: a row for each one and direction, and a column for each amount."""
    count = len(flags["sources"]) * len(directions) * len(amounts)
    generator, sources, look = _start("edit", count, truncates=flags["trunc"] != 1, **flags)
    _write(
        "edit", flags["out"], generator.edit(sources, directions, amounts, layers=layers, **look)
    )


def _start(
    maker: str,
    count: int,
    truncates: bool,
    network: Path | None,
    sources: Sources,
    classes: tuple[str, ...],
    out: Path,
    overwrite: bool,
    device: str | None,
    **look: Any,
) -> "tuple[Generator, list[int | Projection], dict[str, Any]]":
    """The generator, its sources, and the keywords for drawing them, once the grid is allowed."""
    from qiren.api.arguments import checked_view
    from qiren.dnnlib.media.pictures import check_sheet

    options.check_suffix(out, ".png")
    check_own([out], maker, overwrite)
    generator, loaded = load_sources(sources, network, truncates, device)
    view = checked_view(look["size"], look["window"], generator.resolution)
    check_sheet(count, view.width, view.height)
    chosen = listed_classes(generator, classes)
    if chosen and len(chosen) > 1:
        raise UserError(f"{maker} takes one --class")
    return generator, loaded, look | {"classes": chosen}


def _write(maker: str, out: Path, pictures: "Pixels") -> None:
    """Write pictures whose last axis before their own three is the grid's columns."""
    from qiren.dnnlib.media.pictures import tile, write_png

    out.parent.mkdir(parents=True, exist_ok=True)
    write_png(out, tile(pictures.reshape(-1, *pictures.shape[-3:]), pictures.shape[-4]), maker)
    click.echo(f"Wrote {out}")
