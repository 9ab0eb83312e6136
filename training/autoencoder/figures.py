"""The figures of an autoencoder: reconstructions, latent space and loss curves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.data.labels import LabelledSet
from qiren.dnnlib.media.pictures import Pixels
from qiren.metrics.latents import images, principal_axes
from qiren.networks.autoencoder.model import ConvAutoencoder
from qiren.torch_utils.devices import device_of
from qiren.torch_utils.pixels import from_unit_range
from qiren.training.autoencoder.loop import CurvePoint

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 5000
_MAX_NAMED_CLASSES = 20


def reconstructed(model: ConvAutoencoder, data: LabelledSet, count: int) -> Pixels:
    """The first held-out pictures, as the model gives them back."""
    targets = images(data.pixels, data.held_out[:count], device_of(model))
    return from_unit_range(model.decode(model.encode(targets))).cpu().numpy()


def draw_latents(axes: "Axes", latents: Tensor, data: LabelledSet, legend: bool = True) -> None:
    """Draw a scatter plot of `latents`, which are those of the first held-out pictures."""
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    points, names = latents[:MAX_POINTS], ("first latent", "second latent")
    if points.shape[1] > 2:
        mean, directions = principal_axes(points, 2)
        points, names = (points - mean) @ directions, ("first principal axis", "second")
    if points.shape[1] == 1:
        spread = torch.linspace(0, 1, len(points))[:, None]
        points, names = torch.cat([points, spread], 1), (names[0], "spread out at random")
    labels = np.zeros(len(points), int)
    if data.labels is not None:
        labels = data.labels[data.held_out[: len(points)]]
    count = len(data.classes)
    palette = colormaps["tab10" if count <= 10 else "tab20"](np.arange(max(count, 1)) % 20)
    axes.scatter(points[:, 0], points[:, 1], c=palette[labels], s=5, linewidths=0)
    axes.set(xlabel=names[0], ylabel=names[1])
    if legend and 0 < count <= _MAX_NAMED_CLASSES:
        dots = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in palette]
        box = axes.legend(dots, ["?"] * count, loc="center left", bbox_to_anchor=(1, 0.5))
        for text, name in zip(box.get_texts(), data.classes, strict=True):
            text.set(text=name[:30].encode(errors="replace").decode(), parse_math=False)


def draw_curves(axes: "Axes", curve: Sequence[CurvePoint]) -> None:
    epochs, training, held_out = zip(*curve, strict=True)
    axes.plot(epochs, training, marker=".", label="training")
    axes.plot(epochs, held_out, marker=".", label="held out")
    axes.set(xlabel="epochs", ylabel="mean squared error")
    axes.legend()
