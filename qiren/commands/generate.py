"""`qiren generate`."""

from pathlib import Path

import click

from qiren.commands import options
from qiren.commands.sources import Sources, command_with_sources, listed_classes, load_sources
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.outputs import GRID, SAMPLE, check_own


@command_with_sources
@options.outdir
@options.trunc
@options.size
@options.window
@click.option("--grid", is_flag=True, help="Also write all of them as one picture, grid.png.")
@options.overwrite
@options.device
def generate(
    network: Path | None,
    sources: Sources,
    classes: tuple[str, ...],
    outdir: Path,
    trunc: float,
    size: int | tuple[int, int] | None,
    window: tuple[float, float, float, float] | None,
    grid: bool,
    overwrite: bool,
    device: str | None,
) -> None:
    """Write one picture for each seed or projection: seed0000.png and so on.

    With --class, each seed is drawn in each class, and the grid has a row for each of several.
    """
    import numpy as np

    from qiren.api.arguments import checked_view
    from qiren.dnnlib.bars import progress_bar
    from qiren.dnnlib.media.pictures import check_sheet, tile, write_png
    from qiren.networks.gan.classes import class_number

    generator, loaded = load_sources(sources, network, trunc, device)
    names, columns, labels = _file_names(sources), None, None
    if chosen := listed_classes(generator, classes):
        numbers = dict.fromkeys(class_number(generator.config, x) for x in chosen)
        labels = [generator.classes[number] for number in numbers for _ in loaded]
        # Other names need not be fit for a file.
        numerals = all(map(str.isdecimal, generator.classes))
        tags = [generator.classes[number] if numerals else number for number in numbers]
        names = [name.replace(".png", f"-class{tag}.png") for tag in tags for name in names]
        loaded, columns = loaded * len(numbers), len(loaded) if len(numbers) > 1 else None
    pictures = generator.stream(loaded, classes=labels, size=size, trunc=trunc, window=window)
    if grid:
        view = checked_view(size, window, generator.resolution)
        check_sheet(len(names), view.width, view.height)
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
        write_png(outdir / "grid.png", tile(np.stack(kept), columns), GRID)
    if len(names) == 1 and not grid:
        click.echo(f"Wrote {outdir / names[0]}")
    else:
        written = f"{len(names):,} picture{'s' * (len(names) > 1)}{' and grid.png' * grid}"
        click.echo(f"Wrote {written} to {outdir}")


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
