"""`qiren spectrum`."""

from pathlib import Path

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.outputs import check_own


@click.command()
@options.network
@click.option(
    "--out", type=parse_path, required=True, metavar="FILE", help="The PNG plot to write."
)
@options.overwrite
def spectrum(network: Path | None, out: Path, overwrite: bool) -> None:
    """Plot the Fourier spectrum of a generator's circuits."""
    options.check_suffix(out, ".png")
    check_own([out], "spectrum", overwrite)

    from qiren.api.circuit_parts import front_end
    from qiren.api.frontend_spectrum import plot_spectrum
    from qiren.networks.gan.model_file import load_generator

    generator = load_generator(options.network_or_builtin(network))
    layer = front_end(generator)
    out.parent.mkdir(parents=True, exist_ok=True)
    plot_spectrum(out, layer, generator.config.resolution)
    click.echo(f"Wrote the spectrum to {out}")
