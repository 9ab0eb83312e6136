"""Super-resolution through a generator, after PULSE (Menon et al. 2020).

The generator's picture that reduces most nearly to the target gives the detail. The target itself
then corrects all that it can tell.
"""

import numpy as np
import torch
from PIL import Image

from qiren.dnnlib.media.pictures import Pixels, resize
from qiren.networks.gan.hypernetwork import Hypernetwork
from qiren.networks.gan.rendering import View
from qiren.networks.gan.sampling import draw
from qiren.training.gan.projection import Search, Target

_STYLE_PRIOR = 0.3
_SPREAD_PRIOR = 0.5  # Against the layers' styles parting from each other.
_CORRECTIONS = 3


@torch.inference_mode(False)
@torch.no_grad()
def upscale(generator: Hypernetwork, small: Pixels, size: int, steps: int) -> Pixels:
    """A square picture of this size that reduces to `small`, which has the generator's channels."""
    resolution = generator.config.resolution
    compared = resize(small, resolution, resolution) if len(small) > resolution else small
    search, target = Search(generator, steps, stages=3), Target(generator, compared, resolution)

    def cost(u: torch.Tensor) -> torch.Tensor:
        spread = (u - u.mean(1, keepdim=True)).square().mean()
        priors = _STYLE_PRIOR * u.square().mean() + _SPREAD_PRIOR * spread
        return target.misfit(search.style(u)) + priors

    shared = search.nearest(target, _STYLE_PRIOR)
    (u,) = search.descend([shared[:, None].repeat(1, generator.num_ws, 1)], 0.1, cost)
    (drawn,) = draw(generator, search.style(u), (), generator.noise([0]), View(size, size))
    return back_projected(drawn, small)


def back_projected(large: Pixels, small: Pixels) -> Pixels:
    """`large`, corrected so that it reduces to `small` (Irani and Peleg 1991)."""

    def resized(plane: np.ndarray, side: int) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((side, side), Image.Resampling.LANCZOS))

    result = np.empty_like(large)
    for channel in range(large.shape[2]):
        plane = large[..., channel].astype(np.float32)
        for _ in range(_CORRECTIONS):
            error = small[..., channel] - resized(plane, len(small))
            plane = (plane + resized(error, len(large))).clip(0, 255)
        result[..., channel] = plane.round()
    return result
