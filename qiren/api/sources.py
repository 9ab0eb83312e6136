"""From the seeds, projections, latents and classes that a caller gives to what is drawn."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from qiren.api.arguments import (
    AnyArray,
    AnyClasses,
    checked_latents,
    checked_trunc,
)
from qiren.api.projection import Projection
from qiren.dnnlib.errors import MAX_SEED, UserError, check_integer
from qiren.dnnlib.media.pictures import Pixels
from qiren.networks.gan import interpolation, sampling
from qiren.networks.gan.classes import class_number
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.rendering import View

Seeds = int | Projection | Iterable[int | Projection]


def asked_pictures(
    network: GeneratorModule,
    seeds: Seeds | None,
    z: AnyArray | None,
    w: AnyArray | None,
    classes: AnyClasses,
    view: View,
    trunc: float,
) -> tuple[int, Iterator[Pixels]]:
    """The number of pictures, and the pictures."""
    if sum(x is not None for x in (seeds, z, w)) != 1:
        raise UserError("give one of seeds, z and w")
    if seeds is not None:
        sources = checked_sources(network, seeds, classes)
        return len(sources), sampling.sample(network, sources, view, trunc)
    if w is not None:
        if classes is not None or trunc != 1:
            raise UserError("classes and trunc decide the w of a latent, and this w is given")
        styles = checked_latents("w", w, network.w_dim, network.num_ws)
    else:
        rows, c = checked_latents("z", z, network.z_dim), None
        if classes is not None:
            places, labels = _paired(network, len(rows), classes)
            rows, c = rows[places], torch.tensor(labels, dtype=torch.int64)
        elif network.c_dim:
            raise UserError("this generator is conditional, so z needs classes")
        with torch.no_grad():
            styles = network.mapping(rows, c, trunc)
    return len(styles), sampling.sample_styles(network, styles, view)


def _paired(
    network: GeneratorModule, count: int, classes: AnyClasses
) -> tuple[list[int], list[int]]:
    """The place among `count` seeds and the class of each picture. One of either serves all."""
    given = classes.tolist() if isinstance(classes, np.ndarray | torch.Tensor) else classes
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    labels = [class_number(network.config, label) for label in listed]
    if 1 not in (count, len(labels)) and count != len(labels):
        raise UserError(f"give one class, or one for each of the {count}, not {len(labels)}")
    places = [0] * len(labels) if count == 1 else list(range(count))
    return places, labels * len(places) if len(labels) == 1 else labels


def checked_sources(
    network: GeneratorModule, seeds: Seeds, classes: AnyClasses
) -> list[sampling.Source]:
    if isinstance(seeds, np.ndarray | torch.Tensor):
        seeds = seeds.tolist()
    if isinstance(seeds, str | os.PathLike):
        raise UserError(f"seeds must be numbers, or results of qiren.load_projection: {seeds!r}")
    sources: list[sampling.Source] = []
    for seed in seeds if isinstance(seeds, Iterable) else [seeds]:
        if not isinstance(seed, Projection):
            check_integer("a seed", seed, 0, MAX_SEED)
            sources.append(seed)
        elif network.is_copy_of(seed.generator._network):
            sources.append(seed._code)
        else:
            raise UserError(
                "a projection goes only with the generator that it was made with; "
                "use that one, which it holds, or project its picture again"
            )
    if classes is None:
        return sources
    numbers = [x for x in sources if not isinstance(x, tuple)]
    if len(numbers) < len(sources):
        raise UserError("a class applies to seeds, and would leave a projection as it is")
    places, labels = _paired(network, len(numbers), classes)
    return list(map(sampling.Labelled, (numbers[place] for place in places), labels))


def checked_route(
    network: GeneratorModule,
    seeds: Seeds,
    classes: AnyClasses,
    steps: int,
    space: str | None,
    loop: bool,
    trunc: float,
    at: float | None,
) -> interpolation.Route:
    stops, trunc = checked_sources(network, seeds, classes), checked_trunc(trunc)
    if space is None:
        space = "params" if isinstance(network, InrGenerator) else "w"
    route = interpolation.Route(
        stops=stops, steps=steps, space=space, loop=loop, trunc=trunc, at=at
    )
    interpolation.check_route(network, route)
    return route
