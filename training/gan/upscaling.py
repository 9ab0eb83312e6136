"""Super-resolution of a picture through a generator.

A multi-scale INR's upsampler takes the picture in the place of its own INR's. For a plain INR, or a
picture below the lattice's size, the INR's picture that reduces most nearly to it is searched for,
after PULSE (Menon et al. 2020). The given picture then corrects all that it can tell.
"""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from qiren.dnnlib.media.pictures import Pixels, resize
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.multiscale import MultiscaleGenerator
from qiren.networks.gan.rendering import View, paint
from qiren.networks.gan.sampling import draw
from qiren.torch_utils.pixels import from_uint8
from qiren.training.gan.projection import Search, Target

_STYLE_PRIOR = 0.3
_SPREAD_PRIOR = 0.5  # Against the layers' styles parting from each other.
_CORRECTIONS = 3


@torch.inference_mode(False)
@torch.no_grad()
def upscale(generator: InrGenerator, small: Pixels, size: int, steps: int) -> Pixels:
    """A square picture of this size that reduces to `small`, which has the generator's channels."""
    side, noise, view = generator.config.inr_resolution, generator.noise([0]), View(size, size)
    given = resize(small, side, side) if len(small) > side else small
    if isinstance(generator, MultiscaleGenerator) and len(given) == side:
        images = from_uint8(torch.tensor(given, device=generator.device)[None])
        (drawn,) = paint(generator, generator.upsampler.lattices(images, noise), view)
    else:
        (drawn,) = draw(generator, _nearest_styles(generator, given, steps), (), noise, view)
    return back_projected(drawn, small)


def _nearest_styles(generator: InrGenerator, small: Pixels, steps: int) -> Tensor:
    """A style for each layer, (1, num_ws, w_dim), under which the INR's picture reduces to this."""
    search = Search(generator, steps, stages=3)
    target = Target(generator, small, generator.config.inr_resolution, plain=True)

    def cost(u: Tensor) -> Tensor:
        spread = (u - u.mean(1, keepdim=True)).square().mean()
        priors = _STYLE_PRIOR * u.square().mean() + _SPREAD_PRIOR * spread
        return target.misfit(search.style(u)) + priors

    shared = search.nearest(target, _STYLE_PRIOR)
    (u,) = search.descend([shared[:, None].repeat(1, generator.num_ws, 1)], 0.1, cost)
    return search.style(u)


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
