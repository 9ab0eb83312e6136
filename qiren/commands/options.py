"""What several commands share: options, those of declared settings, and some printing."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from signal import Signals
from typing import Any, TypeVar

import click

from qiren import pretrained
from qiren.commands.parsers import parse_crop, parse_network, parse_path, parse_window
from qiren.dnnlib.config import Config, Setting
from qiren.dnnlib.console import log
from qiren.dnnlib.data.reading import FORMATS
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, OnDevice, Overwriting, declared_flags
from qiren.dnnlib.media.layout import parse_size
from qiren.quantum.circuit import Noise

Function = TypeVar("Function", bound=Callable[..., Any])


def network_or_builtin(network: Path | None) -> Path:
    if network is None:
        log.info(
            "No --network given: using the built-in generator of faces (non-commercial use only)."
        )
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


def shown(value: object) -> str:
    if value is None or value == {}:
        return "none"
    if isinstance(value, float):
        return f"{value:.7g}"
    # A file's text must not reach the terminal as control codes.
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)


def given(flags: Flags) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


network = click.option(
    "--network",
    type=parse_network,
    metavar="PATH",
    help="A run folder, a model file or hf://owner/name.  [default: the built-in generator]",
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
figure = click.option(
    "--out", type=parse_path, required=True, metavar="FILE", help="The PNG file to write."
)
target = click.option(
    "--target", type=parse_path, required=True, metavar="PHOTO", help="The picture to match."
)
crop = click.option(
    "--crop",
    type=parse_crop,
    default="face",
    show_default=True,
    metavar="face|center|X0,Y0,X1,Y1",
    help="Which square of it: the largest face, aligned; the central one; or that of these pixels.",
)
data = click.option(
    "--data", type=parse_path, required=True, metavar="PATH", help=f"Pictures: {FORMATS}."
)
device, overwrite, noise = of(OnDevice), of(Overwriting), of(Noise)
