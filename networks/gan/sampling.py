"""From seeds and projections to the INRs that they stand for, and to their pictures."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.media.pictures import Pixels
from qiren.networks.gan.classes import class_shares, classes_of_seeds
from qiren.networks.gan.generator import GeneratorModule, Seed, latents, one_hot
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.rendering import View, batch_size, render, synthesise


class Code(NamedTuple):
    """What a projection finds, or the same with a row for each of several pictures.

    `w` decides the picture, and `z` is the latent whose style is nearest to it. `offsets` are what
    fine-tuning added to each of its predicted parameters; there are none without it.
    """

    z: Tensor
    w: Tensor
    offsets: Sequence[Tensor] = ()


class Labelled(NamedTuple):
    """A seed in a chosen class. A plain one has a class of its own, by the classes' frequencies."""

    seed: Seed
    label: int


Source = Seed | Labelled | Code


def sample(
    generator: GeneratorModule, sources: Sequence[Source], view: View, trunc: float = 1.0
) -> Iterator[Pixels]:
    """One (height, width, channels) picture for each source."""
    for part in slices(len(sources), batch_size(generator, view)):
        code = codes(generator, sources[part], trunc)
        yield from draw(generator, code.w, code.offsets, noise_of(generator, sources[part]), view)


def sample_styles(generator: GeneratorModule, w: Tensor, view: View) -> Iterator[Pixels]:
    """One picture for each row of w, which has one style or one for each layer."""
    for batch in w.split(batch_size(generator, view)):
        noise = noise_of(generator, [0]).expand(len(batch), -1)
        yield from draw(generator, batch.to(generator.mapping.w_avg), (), noise, view)


@torch.no_grad()
def draw(
    generator: GeneratorModule, w: Tensor, offsets: Sequence[Tensor], noise: Tensor, view: View
) -> Pixels:
    """The pictures of a batch of codes: (pictures, height, width, channels)."""
    if isinstance(generator, InrGenerator):
        return render(generator, parameters_of(generator, w, offsets), noise, view)
    return synthesise(generator, for_each_layer(generator, w), noise, view)


def parameters_of(generator: InrGenerator, w: Tensor, offsets: Sequence[Tensor]) -> list[Tensor]:
    parameters = generator.predict(for_each_layer(generator, w))
    return list(map(torch.add, parameters, offsets)) if offsets else parameters


@torch.no_grad()
def codes(generator: GeneratorModule, sources: Sequence[Source], trunc: float) -> Code:
    """The sources' codes. Truncation moves seeds alone: a projection would lose its likeness."""
    z = latents(_seeds(sources), generator.config.latent_size).to(generator.device)
    w = generator.mapping.style(z, class_weights(generator, sources), trunc)
    offsets: list[Tensor] = []
    for row, source in enumerate(sources):
        if isinstance(source, Code):
            z[row], w[row] = source.z, source.w
            offsets = offsets or [w.new_zeros(len(sources), *x.shape) for x in source.offsets]
            for rows, offset in zip(offsets, source.offsets, strict=False):
                rows[row] = offset
    return Code(z, w, offsets)


def class_weights(generator: GeneratorModule, sources: Sequence[Source]) -> Tensor | None:
    """The generator's `c` for these sources, if it has classes."""
    if not generator.c_dim:
        return None
    pairs = zip(sources, classes_of_seeds(generator.config, _seeds(sources)), strict=True)
    labels = [source.label if isinstance(source, Labelled) else own for source, own in pairs]
    c = one_hot(torch.tensor(labels), generator.c_dim)
    c[[isinstance(source, Code) for source in sources]] = class_shares(generator.config).to(c)
    return c.to(generator.device)


def noise_of(generator: GeneratorModule, sources: Sequence[Source]) -> Tensor:
    if not generator.config.noise_size:
        return torch.empty(len(sources), 0, device=generator.device)
    return generator.noise(_seeds(sources))


def _seeds(sources: Sequence[Source]) -> list[Seed]:
    return [0 if isinstance(x, Code) else x.seed if isinstance(x, Labelled) else x for x in sources]


def for_each_layer(generator: GeneratorModule, w: Tensor) -> Tensor:
    return w if w.ndim == 3 else w[:, None].expand(-1, generator.num_ws, -1)
