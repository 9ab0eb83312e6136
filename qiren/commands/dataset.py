"""`qiren dataset`."""

from pathlib import Path

import click

from qiren.commands import options
from qiren.dnnlib.files import check_free


@click.command()
@click.option(
    "--source",
    type=options.parse_path,
    required=True,
    metavar="PATH",
    help="A folder, zip or .npy file of pictures.",
)
@click.option(
    "--dest", type=options.parse_path, required=True, metavar="FILE.zip", help="What to write."
)
@click.option(
    "--resolution",
    type=click.IntRange(1, 1024),
    required=True,
    metavar="N",
    help="Side of the squares.",
)
@options.skip_bad
def dataset(source: Path, dest: Path, resolution: int, skip_bad: bool) -> None:
    """Crop and resize pictures into a data set zip, in StyleGAN's layout.

    Training does not need this step: it gets the same pixels from the source itself.
    """
    options.check_suffix(dest, ".zip", "--dest")
    check_free(dest.parent, ())

    from qiren.dnnlib.dataset_zip import check_absent, write_dataset_zip
    from qiren.dnnlib.picture_reader import PictureReader
    from qiren.dnnlib.picture_sources import open_pictures

    check_absent(dest)
    with open_pictures(source) as pictures:
        reader = PictureReader(pictures, skip_bad)
        name, side = reader.first_side()
        if side < resolution:
            options.say(f"Enlarging pictures such as {name}, which has {side} px.")
        count = write_dataset_zip(dest, reader, resolution)
    options.list_skipped(reader)
    click.echo(f"Wrote {count:,} pictures of {resolution} px to {dest}")
