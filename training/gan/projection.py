"""Finding the latent, and if asked the INR, that draws a given picture."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qiren.dnnlib.bars import step_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.media.pictures import Pixels, reduction, resize
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.rendering import View
from qiren.networks.gan.sampling import Code, class_weights, parameters_of
from qiren.torch_utils.pixels import from_uint8
from qiren.training.adam import Adam

_COARSE_SIZE = 32
_DRAWS = 4096  # They give w's distribution, and the places where the search starts.
_NEAREST_STARTS = 3
_DRAWS_PER_PASS, _AMPLITUDES_PER_PASS = 32, 2**16
_ROUNDING_ERROR = 2 / 255 / 4  # No picture of 8 bits is known more closely.
_STYLE_PRIOR = 0.15


@torch.inference_mode(False)
@torch.no_grad()
def project(generator: InrGenerator, target: Pixels, steps: int, finetune: bool) -> Code:
    """The code under which the generator's picture comes nearest to `target`.

    `target` is square and has the generator's channels. Each stage takes `steps`.
    """
    search, fine = Search(generator, steps, stages=4 if finetune else 3), Target(generator, target)
    w = search.style(search.nearest(fine))
    nearest = search.z[torch.cdist(w, search.styles).argmin(1)]
    c = class_weights(generator, [Code(nearest, w)])
    (z,) = search.descend([nearest], 0.1, lambda z: (generator.mapping.style(z, c) - w).square())
    if not finetune:
        return Code(z[0], w[0])
    zeros = [x.new_zeros(x.shape) for x in parameters_of(generator, w, ())]
    offsets = search.descend(zeros, 0.003, lambda *offsets: fine.misfit(w, offsets))
    return Code(z[0], w[0], [offset[0] for offset in offsets])


class Target:
    """A picture, and the means to draw others on its grid.

    With a `density`, they are drawn at that side and reduced as the training pictures were. If
    `plain`, the MLPs draw them without any upsampler, which is far quicker.
    """

    def __init__(
        self, generator: InrGenerator, picture: Pixels, density: int = 0, plain: bool = False
    ) -> None:
        self.generator, self.picture, device = generator, picture, generator.device
        self.colours = from_uint8(torch.tensor(picture, device=device)[None]).flatten(2)
        # Pictures are clipped, so where the target is black or white, anything beyond matches it.
        self._lowest = torch.where(self.colours == -1, -1, -math.inf)
        self._highest = torch.where(self.colours == 1, 1, math.inf)
        side = self._side = max(density, len(picture))
        self._reduction = torch.tensor(reduction(side, len(picture)), device=device)
        self._noise = None if plain else generator.noise([0])
        # A tile's circuits hold all their amplitudes at once.
        rows = max(_AMPLITUDES_PER_PASS // generator.config.frontend.circuit.state_size // side, 1)
        tiles = (View(side, side).coordinates(device, x) for x in slices(side**2, rows * side))
        self._painters = [
            generator.plain_painter(x) if plain else generator.painter(x, side) for x in tiles
        ]

    def draw(self, w: Tensor, offsets: Sequence[Tensor] = ()) -> Tensor:
        prepared: Sequence[Tensor] = parameters_of(self.generator, w, offsets)
        if self._noise is not None:
            prepared = self.generator.prepare(prepared, self._noise.expand(len(w), -1))
        drawn = torch.cat([paint(prepared) for paint in self._painters], dim=2)
        if self._side == len(self.picture):
            return drawn
        square = drawn.unflatten(2, (self._side, self._side))
        return (self._reduction @ square @ self._reduction.T).flatten(2)

    def misfit(self, w: Tensor, offsets: Sequence[Tensor] = ()) -> Tensor:
        """The log of each picture's mean absolute error: a prior beside it fades as that falls."""
        difference = self.draw(w, offsets).clamp(self._lowest, self._highest) - self.colours
        return (difference.abs().mean((1, 2)) + _ROUNDING_ERROR).log()


class Search:
    """A search among a generator's styles. It moves u, which is w after whitening."""

    def __init__(self, generator: InrGenerator, steps: int, stages: int) -> None:
        self.generator, self.descend = generator, _Descent(steps, stages)
        # Not the latents of any seeds, which would make their pictures easier than others.
        random = torch.Generator().manual_seed(0)
        self.z = torch.randn(_DRAWS, generator.z_dim, generator=random).to(generator.device)
        self.styles = generator.mapping.style(self.z, class_weights(generator, range(_DRAWS)))
        self._mean, self._axes, self._whitened = _whiten(self.styles)

    def style(self, u: Tensor) -> Tensor:
        return self._mean + u @ self._axes

    def nearest(self, target: Target, prior: float = _STYLE_PRIOR) -> Tensor:
        """The u, (1, w_dim), that suits the target best. It takes two stages."""
        size = min(self.generator.config.inr_resolution, _COARSE_SIZE, len(target.picture))
        coarse = Target(self.generator, resize(target.picture, size, size), plain=True)

        def cost(target: Target, u: Tensor) -> Tensor:
            return target.misfit(self.style(u)) + prior * u.square().mean(1)

        starts = _starts(coarse, self.styles, self._whitened)
        (starts,) = self.descend([starts], 0.3, lambda u: cost(coarse, u))
        best = starts[cost(coarse, starts).argmin(0, keepdim=True)]
        return self.descend([best], 0.1, lambda u: cost(target, u))[0]


@dataclass
class _Descent:
    """Adam, at a rate that rises over the first tenth of the steps and falls along a cosine.

    Each call is a stage with a bar of its own, as their steps differ a hundredfold in cost.
    """

    steps: int
    stages: int
    stage: int = 0

    def __call__(
        self, start: Sequence[Tensor], lr: float, cost: Callable[..., Tensor]
    ) -> list[Tensor]:
        adam = Adam(nn.ParameterList(x.clone() for x in start), (0.9, 0.99), lr)
        self.stage += 1
        with step_bar(f"Projecting, stage {self.stage} of {self.stages}", self.steps) as show:
            for step in range(self.steps):
                with torch.enable_grad():
                    gradients = torch.autograd.grad(cost(*adam.trained).sum(), adam.trained)
                done = (step + 0.5) / self.steps
                adam.update(gradients, min(10 * done, math.cos(done * math.pi / 2) ** 2))
                show(step + 1, "")
        return [x.detach() for x in adam.trained]


def _whiten(styles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The whitened styles: (mean, axes, u) with styles = mean + u @ axes. u has unit covariance."""
    mean, scale = styles.mean(0), math.sqrt(len(styles))
    left, values, right = torch.linalg.svd(styles - mean, full_matrices=False)
    return mean, values[:, None] / scale * right, left * scale


def _starts(target: Target, styles: Tensor, whitened: Tensor) -> Tensor:
    """The draws that look most like the target, and a guess by kernel regression over all of them.

    From the nearest draw alone, a fifth of a generator's own samples end in a local minimum.
    """
    drawn = torch.cat([target.draw(w) for w in styles.split(_DRAWS_PER_PASS)]).clamp(-1, 1)
    pictures = torch.cat([target.colours, drawn]).flatten(1)
    distances = torch.cdist(pictures, pictures)
    similarity = (distances / -(distances.mean() + 1e-6)).exp_()
    similarity.diagonal().fill_(1.01)  # The ridge.
    guess = torch.linalg.solve(similarity[1:, 1:], similarity[0, 1:]) @ whitened
    nearest = distances[0, 1:].topk(_NEAREST_STARTS, largest=False).indices
    return torch.cat([guess[None], whitened[nearest]])
