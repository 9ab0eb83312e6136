"""Finding the latent, and if asked the INR, that draws a given picture."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qiren.dnnlib.bars import step_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.media.pictures import Pixels, resize
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.rendering import View
from qiren.networks.gan.sampling import Code, class_weights, layers_of
from qiren.torch_utils.pixels import from_uint8
from qiren.training.gan.adam import Adam

_COARSE_SIZE = 32
_DRAWS = 4096  # They give w's distribution, and the places where the search starts.
_NEAREST_STARTS = 3
_DRAWS_PER_PASS, _POINTS_PER_PASS = 32, 1024
_ROUNDING_ERROR = 2 / 255 / 4  # No picture of 8 bits is known more closely.
_STYLE_PRIOR = 0.15


@torch.inference_mode(False)
@torch.no_grad()
def project(generator: InrGenerator, target: Pixels, steps: int, finetune: bool) -> Code:
    """The code under which the generator's picture comes nearest to `target`.

    `target` is square and has the generator's channels. Each stage takes `steps`.
    """
    size = min(generator.config.resolution, _COARSE_SIZE)
    coarse, fine = _Target(generator, resize(target, size, size)), _Target(generator, target)
    descend = _Descent(steps, stages=4 if finetune else 3)
    # Not the latents of any seeds, which would make their pictures easier than others.
    random = torch.Generator().manual_seed(0)
    z = torch.randn(_DRAWS, generator.config.latent_size, generator=random).to(generator.device)
    styles = generator.mapping.style(z, class_weights(generator, range(_DRAWS)))
    mean, axes, whitened = _whiten(styles)

    def cost(target: _Target, u: Tensor) -> Tensor:
        return target.misfit(mean + u @ axes) + _STYLE_PRIOR * u.square().mean(1)

    (starts,) = descend([_starts(coarse, styles, whitened)], 0.3, lambda u: cost(coarse, u))
    best = starts[cost(coarse, starts).argmin(0, keepdim=True)]
    (found,) = descend([best], 0.1, lambda u: cost(fine, u))
    w = mean + found @ axes
    nearest = z[torch.cdist(w, styles).argmin(1)]
    c = class_weights(generator, [Code(z, w)])
    (z,) = descend([nearest], 0.1, lambda z: (generator.mapping.style(z, c) - w).square())
    if not finetune:
        return Code(z[0], w[0])
    zeros = [torch.zeros_like(weight) for weight, _ in layers_of(generator, w, ())]
    offsets = descend(zeros, 0.003, lambda *offsets: fine.misfit(w, offsets))
    return Code(z[0], w[0], [offset[0] for offset in offsets])


class _Target:
    """A picture, and the front end's features on its grid."""

    def __init__(self, generator: InrGenerator, picture: Pixels) -> None:
        self.generator, device = generator, generator.device
        self.colours = from_uint8(torch.tensor(picture, device=device)[None]).flatten(2)
        # Pictures are clipped, so where the target is black or white, anything beyond matches it.
        self._lowest = torch.where(self.colours == -1, -1, -math.inf)
        self._highest = torch.where(self.colours == 1, 1, math.inf)
        view, tiles = View(*picture.shape[:2]), slices(len(picture) ** 2, _POINTS_PER_PASS)
        self._features = torch.cat([generator.features(view.coordinates(device, x)) for x in tiles])

    def draw(self, w: Tensor, offsets: Sequence[Tensor] = ()) -> Tensor:
        return self.generator.evaluate(layers_of(self.generator, w, offsets), self._features)

    def misfit(self, w: Tensor, offsets: Sequence[Tensor] = ()) -> Tensor:
        """The log of each picture's mean absolute error: a prior beside it fades as that falls."""
        difference = self.draw(w, offsets).clamp(self._lowest, self._highest) - self.colours
        return (difference.abs().mean((1, 2)) + _ROUNDING_ERROR).log()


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


def _starts(target: _Target, styles: Tensor, whitened: Tensor) -> Tensor:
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
