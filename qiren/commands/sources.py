"""The seeds and projections that the drawing commands take, in the order given."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path, parse_seeds
from qiren.dnnlib.errors import UserError

if TYPE_CHECKING:
    from qiren.api.generator import Generator
    from qiren.api.projection import Projection

Sources = list[int | Path]


class _InOrder(click.Command):
    """A command with one list of `sources`. click alone forgets how two options interleave."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        _, _, order = self.make_parser(context).parse_args(list(args))
        rest = super().parse_args(context, args)
        seeds, projections = (iter(context.params.pop(x) or ()) for x in ("seeds", "projection"))
        sources = context.params["sources"] = []
        for name in (parameter.name for parameter in order if not context.resilient_parsing):
            if name == "seeds":
                sources += next(seeds)
            elif name == "projection":
                sources.append(next(projections))
        if not sources and not context.resilient_parsing:
            raise click.UsageError("Missing option '--seeds' or '--projection'.")
        return rest


def command_with_sources(function: Callable[..., Any]) -> click.Command:
    """Make a command that has --network, --seeds, --projection and --class."""
    seeds = click.option(
        "--seeds",
        type=parse_seeds,
        multiple=True,
        metavar="LIST",
        help="For example 1,2 or 0-63,100.",
    )
    projection = click.option(
        "--projection",
        type=parse_path,
        multiple=True,
        metavar="PATH",
        help="A result of `qiren project`, which brings its generator. Both may be repeated.",
    )
    classes = click.option(
        "--class",
        "classes",
        multiple=True,
        metavar="NAME_OR_NUMBER",
        help="A conditional model's class, a list of them, or all.  [default: one for each seed]",
    )
    return click.command(cls=_InOrder)(options.network(seeds(projection(classes(function)))))


def load_sources(
    sources: Sources, network: Path | None, truncates: bool, device: str | None
) -> "tuple[Generator, list[int | Projection]]":
    """The generator and its sources. By default it is the projections', or the built-in one."""
    from qiren.api.generator import load, load_projection

    if truncates and all(isinstance(source, Path) for source in sources):
        raise UserError("--trunc applies to seeds, and would leave a projection as it is")
    paths = dict.fromkeys(source for source in sources if isinstance(source, Path))
    projections = {path: load_projection(path, device) for path in paths}
    if projections and network is None:
        generator = next(iter(projections.values())).generator
    else:
        generator = load(options.network_or_builtin(network), device)
    return generator, [projections[x] if isinstance(x, Path) else x for x in sources]


def listed_classes(generator: "Generator", given: Sequence[str]) -> list[str] | None:
    """The classes that --class names. A class's own name may hold commas, or be `all`."""
    from qiren.networks.gan.classes import trained_classes

    found = []
    for text in given:
        if text in generator.classes or not generator.classes:
            found.append(text)
        elif text == "all":
            found += (generator.classes[x] for x in trained_classes(generator.config))
        else:
            found += (part.strip() for part in text.split(","))
    return found or None
