"""Options that several commands share, and the parsers of their values."""

import errno
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from signal import Signals
from typing import Any, TypeVar

import click

from qiren import pretrained
from qiren.dnnlib.config import Config, Setting
from qiren.dnnlib.console import log
from qiren.dnnlib.data.reading import FORMATS
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, OnDevice, Overwriting, declared_flags
from qiren.dnnlib.media.layout import parse_size

Function = TypeVar("Function", bound=Callable[..., Any])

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


def parse_window(text: str) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not four numbers such as -0.5,-1,0.5,0") from None
    return left, top, right, bottom


def network_or_builtin(network: Path | None) -> Path:
    if network is None:
        log.info("No --network given: using the built-in FFHQ generator (non-commercial use only).")
    return network or pretrained.FILE


def check_suffix(out: Path, suffix: str, flag: str = "--out") -> None:
    if out.suffix.lower() != suffix:
        raise UserError(f"{flag} must name a {suffix} file, not {out}")


def ending(signal: Signals | None) -> str:
    return f"Stopped by {signal.name}" if signal else "Finished"


def exit_if_stopped(signal: int | None) -> None:
    if signal:
        click.echo("The same command continues it.")
        click.get_current_context().exit(128 + signal)


def as_option(declared: Setting, make: Callable[..., Any]) -> Any:
    """The option of a setting, as `make` builds it. Without a value, it gives None."""
    names = [f"--{x.replace('_', '-')}" for x in (declared.flag, *declared.aliases)]
    names[1:] = (name[1:] if len(name) == 3 else name for name in names[1:])
    details: dict[str, Any] = {"metavar": declared.metavar or "|".join(declared.choices) or None}
    if isinstance(declared.switch, str):
        names[0] += f"/--{declared.switch.replace('_', '-')}"
    if declared.switch:
        details = {"is_flag": True, "default": None if isinstance(declared.switch, str) else False}
    elif declared.kind is bool:
        details = {"type": bool, "is_flag": False, "flag_value": True, "metavar": "[BOOL]"}
    elif declared.kind is Path:
        details |= {"type": parse_path, "metavar": declared.metavar or "PATH"}
    elif not details["metavar"]:
        # The text is converted where the setting is used, since parts may share a flag's name.
        usual = {int: "N", float: "NUMBER", str: "NAME"}.get(declared.kind, "LIST")
        details["metavar"] = usual + (f"|{declared.none}" if declared.none else "")
    if declared.repeats:
        details |= {"multiple": True, "callback": lambda _, __, x: ",".join(x) if x else None}
    return make(*names, declared.flag, help=declared.help, **{"default": None} | details)


def declared(flags: Mapping[str, Setting], *only: str) -> Callable[[Function], Function]:
    """A decorator that gives a command the options of these flags, or of some of them."""

    def decorate(function: Function) -> Function:
        for name in reversed(only or list(flags)):
            function = as_option(flags[name], click.option)(function)
        return function

    return decorate


def of(*configs: type[Config]) -> Callable[[Function], Function]:
    return declared(declared_flags(*configs))


def given(flags: Flags) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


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
data = click.option(
    "--data", type=parse_path, required=True, metavar="PATH", help=f"Pictures: {FORMATS}."
)
device, overwrite = of(OnDevice), of(Overwriting)
