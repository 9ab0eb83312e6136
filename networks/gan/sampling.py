"""From seeds and projections to the INRs that they stand for, and to their pictures."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.media.pictures import Pixels
from qiren.networks.gan import inr
from qiren.networks.gan.architectures import AnyGenerator
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.rendering import View, batch_size, convolve, render
from qiren.networks.gan.stylegan2 import ConvGenerator


class Code(NamedTuple):
    """What a projection finds, or the same with a row for each of several pictures.

    `w` decides the picture, and `z` is the latent whose style is nearest to it. `offsets` are what
    fine-tuning added to each layer's effective weights; there are none without it.
    """

    z: Tensor
    w: Tensor
    offsets: Sequence[Tensor] = ()


Seed = int | tuple[int, int]  # A pair has latents that no single number has.
Source = Seed | Code


def sample(
    generator: AnyGenerator, sources: Sequence[Source], view: View, trunc: float = 1.0
) -> Iterator[Pixels]:
    """One (height, width, channels) picture for each source."""
    for part in slices(len(sources), batch_size(generator, view)):
        if isinstance(generator, ConvGenerator):
            w = codes(generator, sources[part], trunc).w
            yield from convolve(generator, w, layer_noise(generator, sources[part]), view)
        else:
            yield from render(generator, parameters(generator, sources[part], trunc), view)


@torch.no_grad()
def parameters(generator: InrGenerator, sources: Sequence[Source], trunc: float) -> list[inr.Layer]:
    _, w, offsets = codes(generator, sources, trunc)
    return layers_of(generator, w, offsets)


def layers_of(generator: InrGenerator, w: Tensor, offsets: Sequence[Tensor]) -> list[inr.Layer]:
    layers = generator.modulate(w.expand(len(generator.layers), -1, -1))
    for index, offset in enumerate(offsets):
        layers[index] = inr.Layer(layers[index].weight + offset, layers[index].bias)
    return layers


@torch.no_grad()
def codes(generator: AnyGenerator, sources: Sequence[Source], trunc: float) -> Code:
    """Truncation moves seeds alone: a projection would lose its likeness."""
    seeds = [0 if isinstance(source, Code) else source for source in sources]
    z = latents(seeds, generator.config.latent_size).to(generator.device)
    w = generator.truncated_style(z, trunc)
    offsets: list[Tensor] = []
    for row, source in enumerate(sources):
        if isinstance(source, Code):
            z[row], w[row] = source.z, source.w
            offsets = offsets or [w.new_zeros(len(sources), *x.shape) for x in source.offsets]
            for rows, offset in zip(offsets, source.offsets, strict=False):
                rows[row] = offset
    return Code(z, w, offsets)


def layer_noise(generator: ConvGenerator, sources: Sequence[Source]) -> Tensor:
    """The numbers that follow each seed's z."""
    seeds, config = [source for source in sources if not isinstance(source, Code)], generator.config
    drawn = latents(seeds, config.latent_size + config.noise_size)
    return drawn[:, config.latent_size :].to(generator.device)


def latents(seeds: Sequence[Seed], latent_size: int) -> Tensor:
    """Each seed's z, by StyleGAN's convention: (seeds, latent_size)."""
    rows = np.empty((len(seeds), latent_size), np.float32)
    random = np.random.RandomState()  # Making one takes far longer than seeding it again.
    for row, seed in zip(rows, seeds, strict=True):
        random.seed(seed)
        row[:] = random.randn(latent_size)
    return torch.from_numpy(rows)
