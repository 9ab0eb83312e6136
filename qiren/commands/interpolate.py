"""`qiren interpolate`."""

from pathlib import Path

import click

from qiren.commands import options


@click.command()
@options.network
@options.seeds
@click.option("--steps", default=9, show_default=True, help="Pictures from one seed to the next.")
@click.option(
    "--out", type=options.parse_path, required=True, metavar="FILE", help="The PNG strip to write."
)
@options.trunc
@options.size
@options.device
def interpolate(
    network: Path,
    seeds: list[int],
    steps: int,
    out: Path,
    trunc: float,
    size: tuple[int, int] | None,
    device: str | None,
) -> None:
    """Blend the INRs' parameters from seed to seed, as a strip."""
    options.check_suffix(out, ".png")

    from qiren.api import load
    from qiren.dnnlib.pictures import tile, write_png

    generator = load(network, device)
    size = size or (generator.resolution, generator.resolution)
    options.check_sheet((len(seeds) - 1) * (steps - 1) + 1, size)
    frames = generator.interpolate(seeds, steps, size=size, trunc=trunc)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_png(out, tile(frames, columns=len(frames)))
    click.echo(f"Wrote {len(frames)} pictures in a strip to {out}")
