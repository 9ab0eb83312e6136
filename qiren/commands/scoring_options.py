"""The options that say how pictures are scored, which `evaluate` and `train` share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from qiren.commands.options import parse_path, say

if TYPE_CHECKING:
    from qiren.metrics.features.weights import Weights
    from qiren.metrics.protocol import Protocol

Command = TypeVar("Command", bound=Callable[..., Any])


def add(default: str) -> Callable[[Command], Command]:
    """--metrics with this default, then --features, --samples and --weights."""
    metrics = click.option(
        "--metrics",
        multiple=True,
        default=[default],
        callback=lambda _, __, lists: [name.strip() for name in ",".join(lists).split(",")],
        metavar="LIST",
        help="Any of fid50k_full, clean_fid50k_full, kid50k_full and pr50k_full; "
        f"for short, fid,clean_fid,kid,pr.  [default: {default}]",
    )
    return lambda command: metrics(features(samples(weights(command))))


features = click.option(
    "--features",
    type=str,
    metavar="NAME",
    help="inception, inception-imagenet, resnet18 (quickest), dinov2-small or dinov2-large. "
    "Only the first gives FID.  [default: inception]",
)
samples = click.option("--samples", type=int, help="Pictures to score.  [default: 50000]")
weights = click.option(
    "--weights",
    type=parse_path,
    metavar="FILE",
    help="The feature network's weights.  [default: downloaded once]",
)


def protocol(
    names: Sequence[str], features: str | None, samples: int | None, seed: int = 0
) -> "Protocol":
    from qiren.metrics.protocol import Protocol, metrics_of

    return Protocol(
        metrics=metrics_of(names),
        features=Protocol.features if features is None else features,
        samples=Protocol.samples if samples is None else samples,
        seed=seed,
    )


def announce(protocol: "Protocol", weights: "Weights", known_reals: bool = True) -> None:
    """Say before the slow work what the results will be called, and why."""
    if not weights.official:
        say(f"{weights.path} is not the published {weights.features} file: its SHA-256 differs.")
    if not known_reals:
        say("The statistics do not say how they were made: see that features and resizing match.")
    say(f"Measuring {', '.join(protocol.names(weights, known_reals).values())}.")
