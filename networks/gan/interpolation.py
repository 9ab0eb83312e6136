"""Paths from picture to picture: through the INRs' parameters, through w or through z."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qiren.dnnlib.errors import UserError, check_choice, check_integer, check_number
from qiren.dnnlib.media.pictures import Pixels
from qiren.networks.gan import sampling
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.inr_generator import InrGenerator, as_inr
from qiren.networks.gan.rendering import View, batch_size, render

SPACES = ("params", "w", "z")
_MAX_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class Route:
    """A path through stops, with a leg from each to the next.

    A leg has `steps` frames, counting both ends, and shares its last with the next leg. A loop
    goes back to the first stop, and leaves out the frame that would repeat it. With `at`, it is the
    one frame that lies so far between two stops.
    """

    stops: Sequence[sampling.Source]
    steps: int
    space: str = "params"
    loop: bool = False
    trunc: float = 1.0
    at: float | None = None

    def __post_init__(self) -> None:
        if len(self.stops) < 2:
            raise UserError("an interpolation needs at least two seeds, projections or classes")
        check_integer("steps", self.steps, 2, _MAX_STEPS)
        check_choice("space", self.space, SPACES)
        if self.at is not None:
            check_number("at", self.at, 0, 1)
            if len(self.stops) > 2 or self.loop:
                raise UserError("at is for two seeds or projections, and no loop")

    def __len__(self) -> int:
        if self.at is not None:
            return 1
        return len(self.stops) * (self.steps - 1) - (0 if self.loop else self.steps - 2)

    def legs(self) -> Iterator[tuple[Sequence[sampling.Source], Tensor]]:
        """The two ends, and their shares in each of the leg's own frames: (frames, 2)."""
        progress = (
            torch.linspace(0, 1, self.steps) if self.at is None else torch.tensor([float(self.at)])
        )
        shares = torch.stack([1 - progress, progress], dim=1)
        stops = [*self.stops, self.stops[0]] if self.loop else self.stops
        for leg, ends in enumerate(itertools.pairwise(stops), start=1):
            yield ends, shares if leg == len(stops) - 1 and not self.loop else shares[:-1]


def check_route(generator: GeneratorModule, route: Route) -> None:
    if route.space == "params":
        as_inr(generator, "blending parameters, unlike space w or z,")


def interpolate(generator: GeneratorModule, route: Route, view: View) -> Iterator[Pixels]:
    for stops, shares in route.legs():
        ends = sampling.codes(generator, stops, route.trunc)
        c, noise = sampling.class_weights(generator, stops), sampling.noise_of(generator, stops)
        for batch in shares.to(generator.device).split(batch_size(generator, view)):
            # Shares of unit length keep the variance of two noises, and one needs no blending.
            weights = batch if torch.equal(*noise) else functional.normalize(batch, dim=1)
            if route.space == "params":
                assert isinstance(generator, InrGenerator)
                with torch.no_grad():
                    parameters = sampling.parameters_of(generator, ends.w, ends.offsets)
                yield from render(generator, _blend(parameters, batch), weights @ noise, view)
            else:
                w, offsets = _styles(generator, route, ends, c, batch), _blend(ends.offsets, batch)
                yield from sampling.draw(generator, w, offsets, weights @ noise, view)


def _blend(parameters: Sequence[Tensor], shares: Tensor) -> list[Tensor]:
    """Mix pictures' parameters (Fig. A4): row i of `shares` weighs them for new picture i."""
    return [torch.tensordot(shares, tensor, dims=1) for tensor in parameters]


def cross_fade(generator: GeneratorModule, route: Route, view: View) -> Iterator[Pixels]:
    """The same frames as plain mixtures of the stops' pixels."""
    for stops, shares in route.legs():
        start, end = sampling.sample(generator, stops, view, route.trunc)
        for of_start, of_end in shares.numpy():
            yield np.rint(of_start * start + of_end * end).astype(np.uint8)


@torch.no_grad()
def _styles(
    generator: GeneratorModule, route: Route, ends: sampling.Code, c: Tensor | None, shares: Tensor
) -> Tensor:
    if route.space == "w":
        return shares @ ends.w
    # A projection's w is not quite the style of any z. What is left over goes straight.
    left_over = ends.w - generator.mapping.style(ends.z, c, route.trunc)
    z, between = _along_arc(ends.z, shares), None if c is None else shares @ c
    return generator.mapping.style(z, between, route.trunc) + shares @ left_over


def _along_arc(ends: Tensor, shares: Tensor) -> Tensor:
    """Latents at an even pace on the great circle: the mapping sees only z's direction."""
    directions = functional.normalize(ends, dim=1)
    half_turns = (directions[0] @ directions[1]).clamp(-1, 1).acos() / torch.pi
    # In proportion to sin(share x angle), but not zero for equal ends.
    z = (shares * torch.sinc(shares * half_turns)) @ directions
    return functional.normalize(z, dim=1) * ends.shape[1] ** 0.5
