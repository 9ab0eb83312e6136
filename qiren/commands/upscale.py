"""`qiren upscale`."""

from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.data.reading import Depth
from qiren.dnnlib.flags import with_flags
from qiren.dnnlib.outputs import check_own

_MAKER = "upscale"


@click.command()
@options.network
@options.target
@options.crop
@click.option("--size", type=int, required=True, help="The result's side, up to 4096.")
@click.option(
    "--out",
    type=parse_path,
    metavar="FILE",
    help="The PNG file to write.  [default: the target's name and the size, here]",
)
@click.option("--steps", default=100, show_default=True, help="Of each stage of the search.")
@options.of(Depth)
@options.overwrite
@options.device
def upscale(
    network: Path | None,
    target: Path,
    crop: Any,
    size: int,
    out: Path | None,
    steps: int,
    bits: str | None,
    overwrite: bool,
    device: str | None,
) -> None:
    """Enlarge a small picture of a face. The generator invents the detail that it lacks."""
    out = out or Path(f"{target.stem}-{size}.png")
    options.check_suffix(out, ".png")
    check_own([out], _MAKER, overwrite)

    from qiren.api.generator import load
    from qiren.dnnlib.media.decoding import read_picture_at
    from qiren.dnnlib.media.pictures import write_png

    photo = read_picture_at(target, with_flags(Depth(), {"bits": bits}).bits)
    generator = load(options.network_or_builtin(network), device)
    picture = generator.upscale(photo, size, crop=crop, steps=steps)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_png(out, picture, _MAKER)
    click.echo(f"Wrote {out}. Its detail is a guess, and no evidence of how anyone looks.")
