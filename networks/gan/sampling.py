"""From seeds and projections to the INRs that they stand for, and to their pictures."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.media.pictures import Pixels
from qiren.networks.gan import inr
from qiren.networks.gan.generator import GeneratorModule, Seed, latents
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.rendering import View, batch_size, render, synthesise


class Code(NamedTuple):
    """What a projection finds, or the same with a row for each of several pictures.

    `w` decides the picture, and `z` is the latent whose style is nearest to it. `offsets` are what
    fine-tuning added to each layer's effective weights; there are none without it.
    """

    z: Tensor
    w: Tensor
    offsets: Sequence[Tensor] = ()


Source = Seed | Code


def sample(
    generator: GeneratorModule, sources: Sequence[Source], view: View, trunc: float = 1.0
) -> Iterator[Pixels]:
    """One (height, width, channels) picture for each source."""
    for part in slices(len(sources), batch_size(generator, view)):
        code = codes(generator, sources[part], trunc)
        yield from draw(generator, code.w, code.offsets, noise_of(generator, sources[part]), view)


@torch.no_grad()
def draw(
    generator: GeneratorModule, w: Tensor, offsets: Sequence[Tensor], noise: Tensor, view: View
) -> Pixels:
    """The pictures of a batch of codes: (pictures, height, width, channels)."""
    if isinstance(generator, InrGenerator):
        return render(generator, layers_of(generator, w, offsets), view)
    return synthesise(generator, _for_each_layer(generator, w), noise, view)


def layers_of(generator: InrGenerator, w: Tensor, offsets: Sequence[Tensor]) -> list[inr.Layer]:
    layers = generator.inr_parameters(_for_each_layer(generator, w))
    for index, offset in enumerate(offsets):
        layers[index] = inr.Layer(layers[index].weight + offset, layers[index].bias)
    return layers


@torch.no_grad()
def codes(generator: GeneratorModule, sources: Sequence[Source], trunc: float) -> Code:
    """Truncation moves seeds alone: a projection would lose its likeness."""
    z = latents(_seeds(sources), generator.config.latent_size).to(generator.device)
    w = generator.mapping.style(z, trunc)
    offsets: list[Tensor] = []
    for row, source in enumerate(sources):
        if isinstance(source, Code):
            z[row], w[row] = source.z, source.w
            offsets = offsets or [w.new_zeros(len(sources), *x.shape) for x in source.offsets]
            for rows, offset in zip(offsets, source.offsets, strict=False):
                rows[row] = offset
    return Code(z, w, offsets)


def noise_of(generator: GeneratorModule, sources: Sequence[Source]) -> Tensor:
    if not generator.config.noise_size:
        return torch.empty(len(sources), 0, device=generator.device)
    return generator.noise(_seeds(sources))


def _seeds(sources: Sequence[Source]) -> list[Seed]:
    return [0 if isinstance(source, Code) else source for source in sources]


def _for_each_layer(generator: GeneratorModule, w: Tensor) -> Tensor:
    return w[:, None].expand(-1, generator.num_ws, -1)
