"""What the experiments' figures share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from qiren.dnnlib.media.figures import Figure, save
from qiren.dnnlib.media.pictures import Pixels


def picture_table(
    path: Path, rows: Mapping[str, Sequence[Pixels]], titles: Sequence[str] = ()
) -> None:
    """Draw a labelled row of pictures for each entry. Pixels are enlarged as they are."""
    columns = max(map(len, rows.values()), default=1)
    figure = Figure(figsize=(1.2 * columns + 1.5, 1.2 * len(rows) + 0.5), layout="compressed")
    grid = figure.subplots(max(len(rows), 1), columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for line, (label, pictures) in zip(grid, rows.items(), strict=False):
        line[0].set_ylabel(label, rotation=0, ha="right", va="center", fontsize="small")
        for axes, picture in zip(line, pictures, strict=True):
            axes.imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    for axes, title in zip(grid[0], titles, strict=False):
        axes.set_title(title, fontsize="small")
    save(figure, path, "reproduce")
