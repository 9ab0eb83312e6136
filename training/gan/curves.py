"""The plot of a run's statistics and scores."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_GAP = "trained_logit - held_out_logit"
_PANELS: dict[str, tuple[str, ...]] = {
    "Losses": ("generator_loss", "discriminator_loss"),
    "Discriminator's logits": ("real_logit", "fake_logit"),
    "Learning by heart": (_GAP,),
    "Overfitting and augmentation": ("real_sign", "augment_p"),
}
_COLUMNS = 4

Records = Sequence[Mapping[str, float]]
Points = list[tuple[float, float]]


def plot_curves(path: Path, records: Records, scores: Records) -> None:
    """Plot one run. Each score, and each statistic of a loss's own, gets a panel to itself."""
    records = _with_gap([*records, *scores])
    penalties = tuple(name for name in _names(records) if name.endswith("_penalty"))
    panels = _PANELS | {"Regularisers, unweighted": penalties}
    grouped = {name for names in panels.values() for name in names}
    panels |= {name: (name,) for name in _names(records) if name not in grouped}
    _plot(
        path, "train", {x: {n: _points(records, n) for n in names} for x, names in panels.items()}
    )


def plot_comparison(path: Path, runs: Mapping[str, Records]) -> None:
    """Plot runs over each other, by their labels, with a panel for each statistic and score."""
    runs = {label: _with_gap(records) for label, records in runs.items()}
    names = _names([record for records in runs.values() for record in records])
    _plot(path, "compare", {x: {run: _points(runs[run], x) for run in runs} for x in names})


def _with_gap(records: Records) -> Records:
    """The records with the gap in the place of the two logits, whose common drift would hide it."""
    found = list(map(dict, records))
    for record in found:
        if "held_out_logit" in record:
            record[_GAP] = record.pop("trained_logit") - record.pop("held_out_logit")
    return found


def _names(records: Records) -> list[str]:
    return list({name: None for x in records for name in x if name not in ("kimg", "seconds")})


def _points(records: Records, name: str) -> Points:
    return sorted((record["kimg"], record[name]) for record in records if name in record)


def _plot(path: Path, maker: str, panels: Mapping[str, Mapping[str, Points]]) -> None:
    from qiren.dnnlib.media.figures import Figure, save  # Slow, and training should start at once.

    panels = {title: curves for title, curves in panels.items() if any(curves.values())}
    rows, columns = math.ceil(len(panels) / _COLUMNS), min(len(panels), _COLUMNS)
    figure = Figure(figsize=(3.6 * columns, 3.2 * rows), layout="constrained")
    for place, (title, curves) in enumerate(panels.items(), start=1):
        axes, lines = figure.add_subplot(rows, columns, place), {}
        for index, (label, points) in enumerate(curves.items()):
            if points:
                style: dict[str, Any] = {
                    "color": f"C{index}",
                    "linestyle": ("-", "--", ":")[index // 10 % 3],
                }
                marker = "." if len(points) < 30 else None
                (lines[label],) = axes.plot(*zip(*points, strict=True), marker=marker, **style)
        axes.set_title(title, fontsize="medium", parse_math=False)
        axes.set_xlabel("kimg")
        axes.grid(alpha=0.3)
        if list(curves) != [title]:
            legend = axes.legend(lines.values(), [f" {x}" for x in lines], fontsize="small")
            legend.set_in_layout(False)  # Or a run's long path would squeeze the panels away.
            for text in legend.get_texts():  # A run's name is text, with $ and a leading _ too.
                text.set_parse_math(False)
    save(figure, path, maker)
