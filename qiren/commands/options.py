"""Options that several commands share, and the parsers of their values."""

import errno
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qiren import pretrained
from qiren.dnnlib.data.reading import SPLITS, Reading
from qiren.dnnlib.errors import UserError

if TYPE_CHECKING:
    from qiren.dnnlib.data.reader import PictureReader

_MAX_SEED_COUNT = 1_000_000


def parse_path(text: str) -> Path:
    # An unset shell variable must not come to mean the current folder.
    if not text:
        raise click.BadParameter("the path is empty")
    # Shells leave the tilde of --data=~/faces alone.
    path = Path(text).expanduser() if text.startswith("~/") else Path(text)
    try:
        path.stat()
    except OSError as error:  # Whether it must exist is up to the command.
        if error.errno == errno.ELOOP:
            raise click.BadParameter(f"{path} is or lies in a link that points at itself") from None
    return path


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


def parse_size(text: str) -> int | tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:[xX](\d+))?", text)
    if match is None:
        raise click.BadParameter(f"{text!r} is neither a size such as 128 nor one such as 160x120")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def parse_window(text: str) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not four numbers such as -0.5,-1,0.5,0") from None
    return left, top, right, bottom


def network_or_builtin(network: Path | None) -> Path:
    if network is None:
        say("No --network given: using the built-in FFHQ generator (non-commercial use only).")
    return network or pretrained.FILE


def check_suffix(out: Path, suffix: str, flag: str = "--out") -> None:
    if out.suffix.lower() != suffix:
        raise UserError(f"{flag} must name a {suffix} file, not {out}")


def check_outside(outdir: Path, data: Path) -> None:
    if outdir.resolve().is_relative_to(data.resolve()):
        raise UserError("--outdir lies in --data, where later runs would train on its pictures")


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def say(message: str) -> None:
    """Tell the user something, and leave standard output to the result."""
    click.echo(message, err=True)


def exit_if_stopped(signal: int | None) -> None:
    if signal:
        click.echo("The same command continues it.")
        click.get_current_context().exit(128 + signal)


def list_skipped(reader: "PictureReader") -> None:
    for line in reader.skipped_lines():
        say(line)


network = click.option(
    "--network",
    type=parse_path,
    metavar="PATH",
    help="A run folder or model file.  [default: the built-in generator of faces]",
)
fitted_model = click.option(
    "--model", type=parse_path, required=True, metavar="PATH", help="A fit's folder or model file."
)
outdir = click.option(
    "--outdir", type=parse_path, required=True, metavar="DIR", help="Where to write."
)
size = click.option(
    "--size", type=parse_size, metavar="N|WxH", help="Size in pixels.  [default: as trained]"
)
window = click.option(
    "--window",
    type=parse_window,
    metavar="X0,Y0,X1,Y1",
    help="The part to draw, from top left to bottom right.  [default: -1,-1,1,1]",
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
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace files that are in the way, whoever made them."
)
compile = click.option(
    "--compile", is_flag=True, help="Run each step as one compiled graph; for GPUs."
)
bits = click.option(
    "--bits",
    type=click.IntRange(8, 16),
    metavar="N",
    help="The bits that white has in files of 16, such as a camera's 12.",
)
_READING = {
    "skip_bad": click.option(
        "--skip-bad", is_flag=True, help="Leave out pictures that cannot be read, and list them."
    ),
    "subset": click.option(
        "--subset", metavar="FOLDER|all", help="The sub-folder to read, in an archive too."
    ),
    "split": click.option(
        "--split",
        type=click.Choice(SPLITS),
        help="The part of a data set that has splits.  [default: train]",
    ),
    "bits": bits,
    "enlarge": click.option(
        "--enlarge", is_flag=True, help="Allow pictures well below the resolution."
    ),
}


def reading(**fixed: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The flags of a `Reading` but for the `fixed` ones. The command gets them as `reading`."""
    names = [name for name in _READING if name not in fixed]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def gathering(**flags: Any) -> Any:
            own = {name: flags.pop(name) for name in names}
            return function(reading=Reading(**own, **fixed), **flags)

        return functools.reduce(lambda f, name: _READING[name](f), reversed(names), gathering)

    return decorate
