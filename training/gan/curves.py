"""The plot of a run's statistics and scores."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

_PANELS = {
    "Losses": ("generator_loss", "discriminator_loss"),
    "Discriminator's logits": ("real_logit", "fake_logit"),
    "Learning by heart": ("trained_logit", "held_out_logit"),
    "Overfitting and augmentation": ("real_sign", "augment_p"),
    "Regularisers, unweighted": ("r1_penalty", "path_length_penalty"),
}
_COLUMNS = 4

Records = Sequence[Mapping[str, float]]


def plot_curves(path: Path, records: Records, scores: Records) -> None:
    """Every record has its `kimg`. Each score gets a panel of its own."""
    from qiren.dnnlib.media.figures import Figure, save  # Slow, and training should start at once.

    panels: dict[str, tuple[str, ...]] = dict(_PANELS)
    panels |= {name: (name,) for score in scores for name in score if name != "kimg"}
    records = [*records, *scores]
    recorded = {name for record in records for name in record}
    panels = {title: names for title, names in panels.items() if recorded.intersection(names)}

    rows, columns = math.ceil(len(panels) / _COLUMNS), min(len(panels), _COLUMNS)
    figure = Figure(figsize=(3.6 * columns, 3.2 * rows), layout="constrained")
    for place, (title, names) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        for name in filter(recorded.__contains__, names):
            points = [(record["kimg"], record[name]) for record in records if name in record]
            marker = "." if len(points) < 30 else None
            axes.plot(*zip(*points, strict=True), marker=marker, label=name)
        axes.set_title(title, fontsize="medium")
        axes.set_xlabel("kimg")
        axes.grid(alpha=0.3)
        if title in _PANELS:
            axes.legend()
    save(figure, path, "train")
