"""`qiren project`."""

import shlex
from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.dnnlib.data.reading import Depth
from qiren.dnnlib.flags import with_flags
from qiren.dnnlib.outputs import check_free

_COMPARISON = "comparison.png"


@click.command()
@options.network
@options.target
@options.crop
@options.outdir
@click.option("--finetune", is_flag=True, help="Then adjust the INR itself, for a closer match.")
@click.option("--steps", default=300, show_default=True, help="Of each stage of the search.")
@click.option(
    "--size", type=int, help="Side to compare at, up to 256.  [default: the photo's, up to 128]"
)
@options.of(Depth)
@options.overwrite
@options.device
def project(
    network: Path | None,
    target: Path,
    crop: Any,
    outdir: Path,
    finetune: bool,
    steps: int,
    size: int | None,
    bits: str | None,
    overwrite: bool,
    device: str | None,
) -> None:
    """Find the latent for a picture, for `generate` and `interpolate` to use."""
    from qiren.api.generator import load
    from qiren.dnnlib.media.decoding import read_picture_at
    from qiren.dnnlib.media.pictures import write_png
    from qiren.networks.gan.model_file import PROJECTION_FILE

    check_free(outdir, [PROJECTION_FILE, _COMPARISON], overwrite)
    photo = read_picture_at(target, with_flags(Depth(), {"bits": bits}).bits)
    generator = load(options.network_or_builtin(network), device)
    projection = generator.project(photo, crop=crop, finetune=finetune, steps=steps, size=size)
    # Another job may have come first.
    check_free(outdir, [PROJECTION_FILE, _COMPARISON], overwrite)
    projection.save(outdir / PROJECTION_FILE, overwrite=overwrite)
    write_png(outdir / _COMPARISON, projection.side_by_side(), "project")

    folder = shlex.quote(str(outdir))
    click.echo(
        f"{projection.psnr:.1f} dB at {projection.size} px. "
        f"{outdir / _COMPARISON} shows the target and the result.\n"
        f"To draw it larger: qiren generate --projection {folder} --size 1024 --outdir {folder}"
    )
