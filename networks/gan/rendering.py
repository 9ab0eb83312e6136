"""From generators to uint8 pictures of any size and part, in bounded working memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.batches import pictures_per_batch, slices
from qiren.dnnlib.media.pictures import Pixels, resize
from qiren.networks.gan import fast_inr, inr
from qiren.networks.gan.architectures import AnyGenerator, as_inr
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.stylegan2 import ConvGenerator
from qiren.torch_utils.grids import pixel_grid
from qiren.torch_utils.pixels import to_uint8

Window = tuple[float, float, float, float]  # Left, top, right, bottom.
WHOLE: Window = (-1.0, -1.0, 1.0, 1.0)

_VALUES_PER_PASS = 2**20  # Activations or amplitudes that exist at once: about a CPU's cache.
_VALUES_PER_GPU_PASS = 2**25  # Each pass makes the host wait, so a GPU takes large ones.


class View(NamedTuple):
    """A grid of pixels over a part of the plane."""

    width: int
    height: int
    window: Window = WHOLE

    def coordinates(self, device: torch.device, part: slice = slice(None)) -> Tensor:
        """Of the pixels' centres, row by row: (pixels, 2)."""
        left, top, right, bottom = self.window
        grid = pixel_grid(self.width, self.height, device, part)
        centre = grid.new_tensor([left + right, top + bottom]) / 2
        return centre + grid * grid.new_tensor([right - left, bottom - top]) / 2

    def as_dense_as(self, resolution: int) -> "View":
        """With more pixels along an axis where they lie further apart than in training."""
        left, top, right, bottom = self.window
        # Rounded first, so that a width such as 1.1 - 0.1 counts as the 1 that was meant.
        width, height = (
            math.ceil(round(extent / 2 * resolution, 6)) for extent in (right - left, bottom - top)
        )
        return View(max(self.width, width), max(self.height, height), self.window)


def check_view(generator: AnyGenerator, view: View) -> None:
    """Without coordinates, a picture can only be reduced."""
    if view.window != WHOLE:
        as_inr(generator, "a window")
    if max(view.width, view.height) > generator.config.resolution:
        as_inr(generator, "upscaling")


def batch_size(generator: AnyGenerator, view: View) -> int:
    """How many pictures to hand to `render` at once."""
    dense = view.as_dense_as(generator.config.resolution)
    return pictures_per_batch(dense.width, dense.height)


def render(generator: InrGenerator, layers: Sequence[inr.Layer], view: View) -> Pixels:
    """(pictures, height, width, channels). Coarse views are reduced as the training data was."""
    dense = view.as_dense_as(generator.config.resolution)
    return _reduced(_evaluate(generator, layers, dense), view)


@torch.no_grad()
def convolve(generator: ConvGenerator, w: Tensor, noise: Tensor, view: View) -> Pixels:
    """As `render`, from each picture's style and noise."""
    config, styles = generator.config, w.expand(len(generator.layers), -1, -1)
    count = max(_budget(generator) // (config.width * config.resolution**2), 1)
    images = [generator(styles[:, part], noise[part]) for part in slices(len(w), count)]
    return _reduced(to_uint8(torch.cat(images)).cpu().numpy(), view)


def _budget(generator: AnyGenerator) -> int:
    return _VALUES_PER_PASS if generator.device.type == "cpu" else _VALUES_PER_GPU_PASS


def _reduced(pictures: Pixels, view: View) -> Pixels:
    if pictures.shape[1:3] == (view.height, view.width):
        return pictures
    return np.stack([resize(picture, view.width, view.height) for picture in pictures])


@torch.no_grad()
def _evaluate(generator: InrGenerator, layers: Sequence[inr.Layer], view: View) -> Pixels:
    config, count, points = generator.config, len(layers[0].weight), view.width * view.height
    budget = _budget(generator)
    states = 2**config.frontend.circuit.qubits
    values_per_point = max(config.frontend.width * states, *config.hidden)
    # Each tile multiplies the circuits' layers out anew, which costs about 4 points a state.
    tile_points = max(budget // values_per_point, 4 * states)

    pixels = np.empty((count, points, config.channels), np.uint8)
    for tile in slices(points, tile_points):
        features = generator.features(view.coordinates(generator.device, tile))
        values_per_picture = len(features) * max(config.hidden)
        for group in slices(count, max(budget // values_per_picture, 1)):
            selected = [inr.Layer(weight[group], bias) for weight, bias in layers]
            colours = fast_inr.evaluate(selected, features, config.activation)
            pixels[group, tile] = to_uint8(colours).cpu().numpy()
    return pixels.reshape(count, view.height, view.width, config.channels)
