"""`qiren generate`."""

import itertools
import math
from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_numbers
from qiren.commands.sources import Sources, command_with_sources, listed_classes, load_sources
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.outputs import GRID, SAMPLE, check_own


@command_with_sources
@options.outdir
@click.option(
    "--trunc",
    type=parse_numbers,
    default="1",
    show_default=True,
    metavar="LIST",
    help="Truncation: lower is more typical, less varied. A list draws each seed at each.",
)
@options.size
@options.window
@click.option("--grid", is_flag=True, help="Also write all of them as one picture, grid.png.")
@click.option("--rows", type=click.IntRange(1), metavar="N", help="Of that grid; implies --grid.")
@click.option("--columns", type=click.IntRange(1), metavar="N", help="Likewise.")
@options.noise
@options.overwrite
@options.device
def generate(
    network: Path | None,
    sources: Sources,
    classes: tuple[str, ...],
    outdir: Path,
    trunc: list[float],
    size: int | tuple[int, int] | None,
    window: tuple[float, float, float, float] | None,
    grid: bool,
    rows: int | None,
    columns: int | None,
    overwrite: bool,
    device: str | None,
    **noise: Any,
) -> None:
    """Write one picture for each seed or projection: seed0000.png and so on.

    Each seed is drawn in each --class and at each --trunc. The grid has a row for each of several.
    """
    import numpy as np

    from qiren.api.arguments import checked_view
    from qiren.dnnlib.bars import progress_bar
    from qiren.dnnlib.media.pictures import check_sheet, tile, write_png
    from qiren.networks.gan.classes import class_number

    generator, loaded = load_sources(sources, network, trunc != [1], device)
    generator = generator.with_noise(**noise)
    names, labels, truncs = _file_names(sources), None, list(dict.fromkeys(trunc))
    if chosen := listed_classes(generator, classes):
        numbers = dict.fromkeys(class_number(generator.config, x) for x in chosen)
        labels = [generator.classes[number] for number in numbers for _ in loaded]
        # Other names need not be fit for a file.
        numerals = all(map(str.isdecimal, generator.classes))
        tags = [generator.classes[number] if numerals else number for number in numbers]
        names = [name.replace(".png", f"-class{tag}.png") for tag in tags for name in names]
        loaded *= len(numbers)
    if len(truncs) > 1:
        names = [f"{name.removesuffix('.png')}-trunc{x}.png" for x in truncs for name in names]
    look: dict[str, Any] = {"classes": labels, "size": size, "window": window}
    pictures = itertools.chain(*[generator.stream(loaded, trunc=x, **look) for x in truncs])
    if grid := bool(grid or rows or columns):
        rows, columns = _shape(len(names), len(sources), rows, columns)
        view = checked_view(size, window, generator.resolution)
        check_sheet(rows * columns, view.width, view.height)
        check_own([outdir / "grid.png"], GRID, overwrite)
    check_own((outdir / name for name in names), SAMPLE, overwrite)

    outdir.mkdir(parents=True, exist_ok=True)
    kept = []
    with progress_bar("Generating", len(names), " pictures", iterable=pictures) as counted:
        for name, picture in zip(names, counted, strict=True):
            write_png(outdir / name, picture, SAMPLE)
            if grid:
                kept.append(picture)
    if grid:
        write_png(outdir / "grid.png", tile(np.stack(kept), columns, rows), GRID)
    if len(names) == 1 and not grid:
        click.echo(f"Wrote {outdir / names[0]}")
    else:
        written = f"{len(names):,} picture{'s' * (len(names) > 1)}{' and grid.png' * grid}"
        click.echo(f"Wrote {written} to {outdir}")


def _shape(count: int, sources: int, rows: int | None, columns: int | None) -> tuple[int, int]:
    """The grid's rows and columns. By default it is a near square, or has a column a source."""
    if rows and columns and rows * columns < count:
        raise UserError(f"{rows} rows of {columns} cannot hold {count:,} pictures")
    usual = sources if count > sources else math.ceil(math.sqrt(count))
    columns = columns or (math.ceil(count / rows) if rows else usual)
    return rows or math.ceil(count / columns), columns


def _file_names(sources: Sources) -> list[str]:
    """The pictures' names. A projection's is its file's or, if that is the usual, its folder's."""
    from qiren.networks.gan.model_file import PROJECTION_FILE
    from qiren.networks.gan.projection_file import projection_file

    names: list[str] = []
    owners: dict[str, Path] = {}
    for source in sources:
        if isinstance(source, int):
            names.append(f"seed{source:04d}.png")
            continue
        file = projection_file(source).resolve()
        label = file.parent.name if file.name == PROJECTION_FILE else file.stem
        names.append(f"projection-{label}.png")
        if owners.setdefault(label.casefold(), file) != file:
            raise UserError(f"two projections would both be {names[-1]}; rename one")
    return names
