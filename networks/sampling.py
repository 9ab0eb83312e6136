"""From seeds to uint8 pictures of any size, in bounded working memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.batches import pictures_per_batch, slices
from qiren.dnnlib.pictures import Pixels
from qiren.networks import fast_inr, inr
from qiren.networks.generator import InrGenerator
from qiren.torch_utils.grids import pixel_grid
from qiren.torch_utils.pixels import to_uint8

Size = tuple[int, int]  # Width, height.
Seed = int | tuple[int, int]  # A pair has latents that no single number has.

_VALUES_PER_PASS = 2**20  # Activations or amplitudes that exist at once: about a CPU's cache.
_VALUES_PER_GPU_PASS = 2**25  # Each pass makes the host wait, so a GPU takes large ones.


def sample(
    generator: InrGenerator, seeds: Sequence[Seed], size: Size, trunc: float = 1.0
) -> Iterator[Pixels]:
    """One (height, width, channels) picture for each seed."""
    for part in slices(len(seeds), pictures_per_batch(*size)):
        yield from render(generator, parameters(generator, seeds[part], trunc), size)


def interpolate(
    generator: InrGenerator, seeds: Sequence[int], steps: int, size: Size, trunc: float = 1.0
) -> Iterator[Pixels]:
    """`steps` pictures from each seed to the next, ends included and not repeated (Fig. A4)."""
    progress = torch.linspace(0, 1, steps, device=generator.device)
    for leg in range(len(seeds) - 1):
        ends = parameters(generator, seeds[leg : leg + 2], trunc)
        shares = torch.stack([1 - progress, progress], dim=1)[1 if leg else 0 :]
        for batch in shares.split(pictures_per_batch(*size)):
            yield from render(generator, inr.blend(ends, batch), size)


def latents(seeds: Sequence[Seed], latent_size: int) -> Tensor:
    """Each seed's z, by StyleGAN's convention: (seeds, latent_size)."""
    rows = np.empty((len(seeds), latent_size), np.float32)
    random = np.random.RandomState()  # Making one takes far longer than seeding it again.
    for row, seed in zip(rows, seeds, strict=True):
        random.seed(seed)
        row[:] = random.randn(latent_size)
    return torch.from_numpy(rows)


@torch.no_grad()
def parameters(generator: InrGenerator, seeds: Sequence[Seed], trunc: float) -> list[inr.Layer]:
    w = generator.style(latents(seeds, generator.config.latent_size).to(generator.device))
    w = generator.mean_style.lerp(w, trunc)
    return generator.modulate(w.expand(len(generator.layers), -1, -1))


@torch.no_grad()
def render(generator: InrGenerator, layers: Sequence[inr.Layer], size: Size) -> Pixels:
    """Evaluate INRs on the grid of this size: (pictures, height, width, channels)."""
    config, (width, height) = generator.config, size
    count = len(layers[0].weight)
    budget = _VALUES_PER_PASS if generator.device.type == "cpu" else _VALUES_PER_GPU_PASS
    states = 2**config.frontend.circuit.qubits
    values_per_point = max(config.frontend.width * states, *config.hidden)
    # Each tile multiplies the circuits' layers out anew, which costs about 4 points a state.
    tile_points = max(budget // values_per_point, 4 * states)

    pixels = np.empty((count, height * width, config.channels), np.uint8)
    for tile in slices(height * width, tile_points):
        features = generator.features(pixel_grid(width, height, generator.device, tile))
        values_per_picture = len(features) * max(config.hidden)
        for group in slices(count, max(budget // values_per_picture, 1)):
            selected = [inr.Layer(weight[group], bias) for weight, bias in layers]
            colours = fast_inr.evaluate(selected, features, config.activation)
            pixels[group, tile] = to_uint8(colours).cpu().numpy()
    return pixels.reshape(count, height, width, config.channels)
