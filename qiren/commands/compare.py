"""`qiren compare`."""

import itertools
import re
from pathlib import Path

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.console import log, print_result
from qiren.dnnlib.outputs import check_own


@click.command()
@click.argument("runs", metavar="RUN...", type=parse_path, nargs=-1, required=True)
@click.option(
    "--out",
    type=parse_path,
    default="compare.png",
    show_default=True,
    metavar="FILE",
    help="The PNG plot to write.",
)
@options.overwrite
def compare(runs: tuple[Path, ...], out: Path, overwrite: bool) -> None:
    """Overlay the curves of GAN runs, and list the settings that differ."""
    options.check_suffix(out, ".png")
    check_own([out], "compare", overwrite)

    from qiren.training.gan.curves import plot_comparison
    from qiren.training.gan.history import History, differences, score_records

    runs = tuple(dict.fromkeys(runs))
    labels, histories = [options.shown(str(run)) for run in runs], list(map(History.read, runs))
    scores = score_records(histories)
    settings = {flag.replace("_", "-"): x for flag, x in differences(histories).items()}
    rows = [["", *labels], *([flag, *map(_cell, x)] for flag, x in settings.items())]
    rows += [
        [],
        ["kimg trained", *(_cell(x.stats[-1]["kimg"] if x.stats else 0) for x in histories)],
    ]
    for name in {name: None for own in scores for x in own for name in x if name != "kimg"}:
        latest = (next((x for x in reversed(own) if name in x), None) for own in scores)
        cells = (f"{x[name]:.4g} at {x['kimg']:g} kimg" if x else "-" for x in latest)
        rows.append([options.shown(name), *cells])
    widths = [max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
    print_result("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    if not settings and len(runs) > 1:
        log.info("No settings differ.")

    curves = {label: x.stats + own for label, x, own in zip(labels, histories, scores, strict=True)}
    if any(curves.values()):
        out.parent.mkdir(parents=True, exist_ok=True)
        plot_comparison(out, curves)
        log.info(f"Wrote the curves to {out}")


def _cell(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_cell, value))
    is_hash = isinstance(value, str) and re.fullmatch("[0-9a-f]{64}", value)
    return "-" if value is ... else options.shown(str(value)[:8] if is_hash else value)
