"""The parsers of options' values."""

import errno
import re
from pathlib import Path

import click

from qiren.dnnlib.hub import is_on_hub, model_path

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


def parse_network(text: str) -> Path:
    if not is_on_hub(text):
        return parse_path(text)
    from qiren.networks.gan.model_file import GENERATOR_FILE

    return model_path(text, GENERATOR_FILE)


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if match is None:
            raise click.BadParameter(f"{part!r} is neither a number nor a range such as 0-63")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise click.BadParameter(f"the range {part} runs backwards")
        if len(seeds) + last - first >= _MAX_SEED_COUNT:
            raise click.BadParameter(f"at most {_MAX_SEED_COUNT:,} seeds can be given at once")
        seeds += range(first, last + 1)
    return seeds


def parse_numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number, or a list such as 0.5,1") from None


def parse_crop(text: str) -> str | tuple[int, ...]:
    """Pixels as numbers. Anything else is a name, which the Python interface checks."""
    return tuple(map(int, text.split(","))) if re.fullmatch(r"\d+(, *\d+){3}", text) else text


def parse_window(text: str) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not four numbers such as -0.5,-1,0.5,0") from None
    return left, top, right, bottom
