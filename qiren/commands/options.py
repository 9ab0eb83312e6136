"""Options that several commands share, and the parsers of their values."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from qiren.dnnlib.errors import UserError

if TYPE_CHECKING:
    from qiren.dnnlib.picture_reader import PictureReader

_MAX_SEED_COUNT = 1_000_000
_MAX_SHEET_PIXELS = 2**28


def parse_path(text: str) -> Path:
    # An unset shell variable must not come to mean the current folder.
    if not text:
        raise click.BadParameter("the path is empty")
    # Shells leave the tilde of --data=~/faces alone.
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if match is None:
            raise click.BadParameter(f"{part!r} is neither a seed nor a range such as 0-63")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise click.BadParameter(f"the range {part} runs backwards")
        if len(seeds) + last - first >= _MAX_SEED_COUNT:
            raise click.BadParameter(f"at most {_MAX_SEED_COUNT:,} seeds can be given at once")
        seeds += range(first, last + 1)
    return seeds


def parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:[xX](\d+))?", text)
    if match is None:
        raise click.BadParameter(f"{text!r} is neither a size such as 128 nor one such as 160x120")
    return int(match[1]), int(match[2] or match[1])


def parse_extent(text: str) -> int | tuple[int, int]:
    """As `parse_size`, but one number stays one number."""
    size = parse_size(text)
    return size[0] if text.isdecimal() else size


def check_sheet(count: int, size: tuple[int, int]) -> None:
    """A grid or a strip is built in memory; refuse one that is too large before rendering it."""
    if count * size[0] * size[1] > _MAX_SHEET_PIXELS:
        raise UserError(
            f"{count:,} pictures of {size[0]}x{size[1]} exceed the {_MAX_SHEET_PIXELS:,} pixels "
            "of one grid or strip"
        )


def check_suffix(out: Path, suffix: str, flag: str = "--out") -> None:
    if out.suffix.lower() != suffix:
        raise UserError(f"{flag} must name a {suffix} file, not {out}")


def say(message: str) -> None:
    """Tell the user something, and leave standard output to the result."""
    click.echo(message, err=True)


def list_skipped(reader: "PictureReader") -> None:
    for line in reader.skipped_lines():
        say(line)


network = click.option(
    "--network", type=parse_path, required=True, metavar="PATH", help="A run folder or model file."
)
fitted_model = click.option(
    "--model", type=parse_path, required=True, metavar="PATH", help="A fit's folder or model file."
)
outdir = click.option(
    "--outdir", type=parse_path, required=True, metavar="DIR", help="Where to write."
)
seeds = click.option(
    "--seeds", type=parse_seeds, required=True, metavar="LIST", help="For example 1,2 or 0-63,100."
)
size = click.option(
    "--size", type=parse_size, metavar="N|WxH", help="Size in pixels.  [default: as trained]"
)
trunc = click.option(
    "--trunc",
    default=1.0,
    show_default=True,
    help="Truncation: lower is more typical, less varied.",
)
device = click.option(
    "--device", metavar="cpu|cuda|cuda:N", help="Where to run.  [default: a GPU if there is one]"
)
skip_bad = click.option(
    "--skip-bad", is_flag=True, help="Leave out pictures that cannot be read, and list them."
)
