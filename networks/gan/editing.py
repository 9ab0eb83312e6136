"""Changing pictures through their styles: by mixing two, or along w's principal directions."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.media.pictures import Pixels
from qiren.networks.gan import sampling
from qiren.networks.gan.generator import GeneratorModule, latents
from qiren.networks.gan.rendering import View, batch_size

_LATENTS_FOR_DIRECTIONS = 10_000


@torch.no_grad()
def principal_directions(generator: GeneratorModule) -> Tensor:
    """The principal components of w (Harkonen et al. 2020), the strongest first: (w_dim, w_dim).

    Each is one standard deviation long, and its largest entry is positive. They are those within
    a class, so that they do not lead from one class to another.
    """
    seeds = range(_LATENTS_FOR_DIRECTIONS)
    c = sampling.class_weights(generator, seeds)
    w = generator.mapping.style(latents(seeds, generator.z_dim).to(generator.device), c)
    centred = (w - (w.mean(0) if c is None else c @ generator.mapping.w_avg)).cpu().double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(w))
    signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return (axes * signs * variances.clamp(min=0).sqrt()).T.flip(0).to(w)


def moved(
    generator: GeneratorModule,
    sources: Sequence[sampling.Source],
    moves: Tensor,
    layers: Sequence[int],
    view: View,
    trunc: float,
) -> Iterator[Pixels]:
    """Each source under each of the `moves`, (count, w_dim), of those layers' styles."""
    for source in sources:
        code = sampling.codes(generator, [source], trunc)
        yield from _variants(generator, source, code, code.w + moves, layers, view)


def mixed(
    generator: GeneratorModule,
    sources: Sequence[sampling.Source],
    donors: Sequence[sampling.Source],
    layers: Sequence[int],
    view: View,
    trunc: float,
) -> Iterator[Pixels]:
    """Each source with each donor's styles in those layers.

    What fine-tuning added is left out, as it fits the source's own styles alone.
    """
    given = sampling.codes(generator, donors, trunc).w
    for source in sources:
        code = sampling.codes(generator, [source], trunc)._replace(offsets=())
        yield from _variants(generator, source, code, given, layers, view)


def _variants(
    generator: GeneratorModule,
    source: sampling.Source,
    code: sampling.Code,
    styles: Tensor,
    layers: Sequence[int],
    view: View,
) -> Iterator[Pixels]:
    """The source, with each of the styles in turn in those layers. Its noise stays."""
    noise = sampling.noise_of(generator, [source])
    for part in slices(len(styles), batch_size(generator, view)):
        ws = code.w.repeat(len(styles[part]), generator.num_ws, 1)
        ws[:, list(layers)] = styles[part, None]
        yield from sampling.draw(generator, ws, code.offsets, noise.expand(len(ws), -1), view)
