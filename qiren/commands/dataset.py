"""`qiren dataset`."""

from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.data.reading import FORMATS, Reading
from qiren.dnnlib.flags import with_flags
from qiren.dnnlib.outputs import check_absent


@click.command()
@click.option(
    "--source",
    type=parse_path,
    required=True,
    metavar="PATH",
    help=f"Pictures: {FORMATS}.",
)
@click.option("--dest", type=parse_path, required=True, metavar="FILE.zip", help="What to write.")
@click.option(
    "--resolution",
    type=click.IntRange(1, 1024),
    required=True,
    metavar="N",
    help="Side of the squares.",
)
@options.of(Reading)
@options.overwrite
def dataset(source: Path, dest: Path, resolution: int, overwrite: bool, **flags: Any) -> None:
    """Crop and resize pictures into a data set zip, in StyleGAN's layout.

    Training does not need this step: it gets the same pixels from the source itself.
    """
    options.check_suffix(dest, ".zip", "--dest")
    check_absent(dest, overwrite)

    from qiren.dnnlib.data.dataset_zip import write_dataset_zip
    from qiren.dnnlib.data.selection import open_reader

    with open_reader(source, with_flags(Reading(), options.given(flags)), resolution) as reader:
        count = write_dataset_zip(dest, reader, resolution, overwrite)
    reader.log_left_out()
    click.echo(f"Wrote {count:,} pictures of {resolution} px to {dest}")
