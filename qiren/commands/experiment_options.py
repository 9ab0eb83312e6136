"""The options that the experiments of `qiren reproduce` share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.data.reading import Reading
from qiren.dnnlib.flags import declared_flags
from qiren.training.gan.request import PRESET_NAMES, training_flags

Decorator = Callable[[Any], Any]

_SEED_COUNT = click.IntRange(1, 100)


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda f, x: x(f), reversed(decorators), function)


def running(trials: int, seeds: int = 5) -> Decorator:
    """The options of every experiment, with these defaults."""
    return together(
        options.outdir,
        click.option(
            "--seeds",
            type=_SEED_COUNT,
            default=seeds,
            show_default=True,
            help="Runs of each model.",
        ),
        click.option(
            "--trials",
            type=click.IntRange(0, 12),
            default=trials,
            show_default=True,
            help="Tuning trials for each model, of three seeds each.",
        ),
        click.option(
            "--workers",
            type=click.IntRange(1, 256),
            help="Runs at a time.  [default: one for each core or GPU]",
        ),
        click.option("-n", "--dry-run", is_flag=True, help="Say how long it will take, and stop."),
        options.overwrite,
    )


fits = together(
    click.option(
        "--sound",
        type=parse_path,
        metavar="FILE",
        help="A sound, of which the middle 1,000 samples are fitted.",
    ),
    click.option("--steps", type=int, help="Cut every fit to so many steps, for a trial run."),
    click.option(
        "--device", default="cpu", metavar="cpu|cuda[:N]|mps", help="Where to run.  [default: cpu]"
    ),
    running(trials=10),
)
DATA_FLAGS = (*declared_flags(Reading), "features", "samples", "weights")
gans = together(
    options.data,
    click.option("--mirror", is_flag=True, help="Flip half of the real pictures: good for faces."),
    click.option(
        "--preset",
        type=click.Choice(PRESET_NAMES),
        default="paper",
        show_default=True,
        help="The recipe.",
    ),
    click.option("--kimg", type=float, help="Length of each run.  [default: 6048; 100 for quick]"),
    click.option(
        "--other-seeds",
        type=_SEED_COUNT,
        help="Runs of the rows beyond QIREN, RFF and the controls.  [default: as --seeds]",
    ),
    options.declared(training_flags(), *DATA_FLAGS, "device", "compile"),
    click.option(
        "--also-features",
        multiple=True,
        metavar="NAME",
        help="Score in these features too, in a column of their own. It may be repeated.",
    ),
    running(trials=5),
)
