"""Rendering generators to uint8 pictures of any size and part, in bounded working memory."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.batches import pictures_per_batch, slices
from qiren.dnnlib.media.pictures import Pixels, resize
from qiren.networks.gan.config import MultiscaleConfig
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.inr_generator import InrGenerator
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
        """The coordinates of the pixels' centres, row by row: (pixels, 2)."""
        left, top, right, bottom = self.window
        grid = pixel_grid(self.width, self.height, device, part)
        centre = grid.new_tensor([left + right, top + bottom]) / 2
        return centre + grid * grid.new_tensor([right - left, bottom - top]) / 2

    def as_dense_as(self, resolution: int) -> "View":
        """The view with more pixels along an axis where they lie further apart than in training."""
        left, top, right, bottom = self.window
        # Rounded first, so that a width such as 1.1 - 0.1 counts as the 1 that was meant.
        width, height = (
            math.ceil(round(extent / 2 * resolution, 6)) for extent in (right - left, bottom - top)
        )
        return View(max(self.width, width), max(self.height, height), self.window)


def check_view(generator: GeneratorModule, view: View) -> None:
    """Refuse a view that needs coordinates: without them, a picture can only be reduced."""
    if view.window != WHOLE:
        generator.check_takes_coordinates("a window")
    if max(view.width, view.height) > generator.config.resolution:
        generator.check_takes_coordinates("upscaling")


def batch_size(generator: GeneratorModule, view: View) -> int:
    """How many pictures to hand to `render` at once."""
    dense = view.as_dense_as(generator.config.resolution)
    count = pictures_per_batch(dense.width, dense.height)
    if isinstance(generator, InrGenerator) and generator.has_lattices:
        # A batch's last lattices all stay while its tiles are drawn.
        return min(count, _pictures_within(_VALUES_PER_GPU_PASS, generator))
    return count


def _pictures_within(values: int, generator: GeneratorModule) -> int:
    return max(values // (generator.config.resolution**2 * generator.config.widest), 1)


@torch.no_grad()
def render(
    generator: InrGenerator, parameters: Sequence[Tensor], noise: Tensor, view: View
) -> Pixels:
    """The pictures of these predicted parameters: (pictures, height, width, channels)."""
    if not generator.has_lattices:
        return paint(generator, parameters, view)
    groups = slices(len(noise), _pictures_within(4 * _budget(generator), generator))
    parts = [generator.prepare([x[group] for x in parameters], noise[group]) for group in groups]
    return paint(generator, list(map(torch.cat, zip(*parts, strict=True))), view)


@torch.no_grad()
def paint(generator: InrGenerator, prepared: Sequence[Tensor], view: View) -> Pixels:
    """The pictures of what `InrGenerator.prepare` gave, as `render` gives them."""
    config = generator.config
    frontend = (
        config.level_frontends[-1] if isinstance(config, MultiscaleConfig) else config.frontend
    )
    states = 2**frontend.circuit.qubits
    values_per_point = max(frontend.width * frontend.circuit.state_size, config.widest)
    # Each tile multiplies the circuits' layers out anew, which costs about 4 points a state.
    tile_points, columns = max(_budget(generator) // values_per_point, 4 * states), None
    if generator.has_lattices:
        columns = view.as_dense_as(config.resolution).width
        tile_points = max(tile_points // columns, 1) * columns

    def drawer(coordinates: Tensor) -> Callable[[slice], Tensor]:
        painter = generator.painter(coordinates, columns)
        return lambda group: painter([x[group] for x in prepared])

    return _tiled(generator, len(prepared[0]), view, tile_points, drawer)


@torch.no_grad()
def synthesise(generator: GeneratorModule, ws: Tensor, noise: Tensor, view: View) -> Pixels:
    """The pictures of any generator, as `render` gives them, from their styles and noise."""
    config, points = generator.config, _budget(generator) // generator.config.widest

    def own_noise(group: slice) -> Tensor | None:
        return noise[group] if config.noise_size else None

    def drawer(coordinates: Tensor) -> Callable[[slice], Tensor]:
        return lambda group: generator.colours(ws[group], coordinates, own_noise(group))

    if generator.takes_coordinates:
        return _tiled(generator, len(ws), view, points, drawer)
    groups = slices(len(ws), _pictures_within(_budget(generator), generator))
    images = torch.cat([generator.images(ws[group], own_noise(group)) for group in groups])
    return _reduced(to_uint8(images).cpu().numpy(), view)


def _budget(generator: GeneratorModule) -> int:
    return _VALUES_PER_PASS if generator.device.type == "cpu" else _VALUES_PER_GPU_PASS


def _reduced(pictures: Pixels, view: View) -> Pixels:
    if pictures.shape[1:3] == (view.height, view.width):
        return pictures
    return np.stack([resize(picture, view.width, view.height) for picture in pictures])


def _tiled(
    generator: GeneratorModule,
    count: int,
    view: View,
    tile_points: int,
    drawer: Callable[[Tensor], Callable[[slice], Tensor]],
) -> Pixels:
    """Render `count` pictures, a tile at a time.

    Coarse views are reduced as the training data was. `drawer` takes a tile's coordinates, and
    gives the function that draws a group of the pictures there.
    """
    config, dense = generator.config, view.as_dense_as(generator.config.resolution)
    pixels = np.empty((count, dense.width * dense.height, config.channels), np.uint8)
    for tile in slices(pixels.shape[1], tile_points):
        points = dense.coordinates(generator.device, tile)
        draw = drawer(points)
        for group in slices(count, max(_budget(generator) // (len(points) * config.widest), 1)):
            pixels[group, tile] = to_uint8(draw(group)).cpu().numpy()
    return _reduced(pixels.reshape(count, dense.height, dense.width, config.channels), view)
