"""`qiren render`."""

from pathlib import Path

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.media.layout import parse_size
from qiren.dnnlib.outputs import check_own


@click.command()
@options.fitted_model
@click.option(
    "--out", type=parse_path, required=True, metavar="FILE", help="A PNG or WAV to write."
)
@click.option(
    "--size",
    type=parse_size,
    metavar="N|WxH",
    help="A picture's shorter side or size; a sound's count of samples.  [default: as fitted]",
)
@click.option("--rate", type=int, metavar="HZ", help="A sound's sample rate, in place of --size.")
@click.option("--shots", type=int, help="Measurements of each circuit.  [default: exact values]")
@click.option("--seed", default=0, show_default=True, help="Decides the noise and the shots.")
@options.overwrite
@options.device
def render(
    model: Path,
    out: Path,
    size: int | tuple[int, int] | None,
    rate: int | None,
    shots: int | None,
    seed: int,
    overwrite: bool,
    device: str | None,
) -> None:
    """Evaluate a fit on any grid or at any sample rate."""
    from qiren.api.fit import checked_layout
    from qiren.networks.signal import rendering
    from qiren.networks.signal.models import load_signal_model
    from qiren.torch_utils.devices import choose_device

    network = load_signal_model(model).to(choose_device(device))
    layout = checked_layout(network, size, rate, shots, seed)
    options.check_suffix(out, layout.suffix)
    check_own([out], "render", overwrite)
    rendered = rendering.render(network, layout, seed, shots)
    out.parent.mkdir(parents=True, exist_ok=True)
    rendered.write(out, "render")
    click.echo(f"Wrote {layout.extent} to {out}")
