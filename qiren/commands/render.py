"""`qiren render`."""

from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.layout import AnySize, parse_sides
from qiren.dnnlib.outputs import check_own


def _parse_slice(text: str) -> tuple[str, float]:
    axis, _, place = text.rpartition("=")
    try:
        return axis.strip(), float(place)
    except ValueError:
        raise UserError(f"{text!r} is not an axis and a coordinate, such as z=0.5") from None


@click.command()
@options.fitted_model
@click.option(
    "--out",
    type=parse_path,
    required=True,
    metavar="FILE",
    help="The .png, .wav, .gif, .mp4 or .npy to write.",
)
@click.option(
    "--size",
    type=parse_sides,
    metavar="N|WxH",
    help="The shortest side, or all sides.  [default: as fitted]",
)
@click.option("--rate", type=int, metavar="HZ", help="Samples or frames a second, or --size.")
@click.option(
    "--slice",
    "slices",
    type=_parse_slice,
    multiple=True,
    metavar="AXIS=PLACE",
    help="Hold an axis at one coordinate, as in z=0.5. It may be repeated.",
)
@options.noise
@click.option("--seed", default=0, show_default=True, help="Decides the noise and the shots.")
@options.overwrite
@options.device
def render(
    model: Path,
    out: Path,
    size: AnySize | None,
    rate: int | None,
    slices: tuple[tuple[str, float], ...],
    seed: int,
    overwrite: bool,
    device: str | None,
    **noise: Any,
) -> None:
    """Evaluate a fit on any grid, slice or sample rate.

    Its circuits have the noise that they were trained with, unless a flag gives another.
    """
    from qiren.api.fit import checked_grid, rendered
    from qiren.dnnlib.media.signal_files import check_writable, write_signal
    from qiren.networks.signal.models import load_signal_model, noisy_model
    from qiren.torch_utils.devices import choose_device

    if len(dict(slices)) < len(slices):
        raise UserError("--slice names an axis twice")
    network = noisy_model(load_signal_model(model).to(choose_device(device)), noise)
    layout, cut = checked_grid(network.config.layout, size, rate, dict(slices))
    check_writable(out, layout, cut)
    check_own([out], "render", overwrite)
    signal = rendered(network, layout, cut, seed)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_signal(out, signal, "render")
    click.echo(f"Wrote {layout.extent} to {out}")
