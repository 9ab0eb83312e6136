"""`qiren generate`."""

from pathlib import Path

import click

from qiren.commands import options


@click.command()
@options.network
@options.seeds
@options.outdir
@options.trunc
@options.size
@click.option("--grid", is_flag=True, help="Also write all of them as one picture, grid.png.")
@options.device
def generate(
    network: Path,
    seeds: list[int],
    outdir: Path,
    trunc: float,
    size: tuple[int, int] | None,
    grid: bool,
    device: str | None,
) -> None:
    """Write one picture for each seed: seed0000.png and so on."""
    import numpy as np
    from tqdm import tqdm

    from qiren.api import load
    from qiren.dnnlib.pictures import tile, write_png

    generator = load(network, device)
    size = size or (generator.resolution, generator.resolution)
    pictures = generator.stream(seeds, size=size, trunc=trunc)
    if grid:
        options.check_sheet(len(seeds), size)

    outdir.mkdir(parents=True, exist_ok=True)
    kept = []
    with tqdm(seeds, desc="Generating", unit=" pictures", leave=False, delay=1) as progress:
        for seed, picture in zip(progress, pictures, strict=True):
            write_png(outdir / f"seed{seed:04d}.png", picture)
            if grid:
                kept.append(picture)
    if grid:
        write_png(outdir / "grid.png", tile(np.stack(kept)))
    written = f"{len(seeds):,} picture{'s' * (len(seeds) > 1)}{' and grid.png' * grid}"
    click.echo(f"Wrote {written} to {outdir}")
