"""The plot of a run's statistics."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from qiren.dnnlib.files import atomic_write

_PANELS = {
    "Losses": ("generator_loss", "discriminator_loss"),
    "Discriminator's logits": ("real_logit", "fake_logit"),
    "Overfitting and augmentation": ("real_sign", "augment_p"),
    "Regularisers, unweighted": ("r1_penalty", "path_length_penalty"),
}


def plot_curves(path: Path, records: Sequence[Mapping[str, float]]) -> None:
    from matplotlib.figure import Figure  # Slow to import, and training should start at once.

    recorded = {name for record in records for name in record}
    panels = {title: names for title, names in _PANELS.items() if recorded.intersection(names)}
    figure = Figure(figsize=(3.6 * len(panels), 3.2), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name in filter(recorded.__contains__, names):
            points = [(record["kimg"], record[name]) for record in records if name in record]
            marker = "." if len(points) < 30 else None
            axes.plot(*zip(*points, strict=True), marker=marker, label=name)
        axes.set(title=title, xlabel="kimg")
        axes.grid(alpha=0.3)
        axes.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format="png")
