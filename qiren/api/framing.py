"""Choosing the square of a photo that a generator is to match."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from qiren.dnnlib.console import log
from qiren.dnnlib.errors import UserError, check_integer
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.rendering import View
from qiren.networks.gan.sampling import sample
from qiren.torch_utils.faces import FaceFinder, Frame, cut

Crop = str | tuple[int, int, int, int]

_EXAMPLES, _LARGEST_EXAMPLE = 64, 64
_EXAMPLE_TRUNC = 0.7


def framed(photo: Image.Image, crop: Crop, generator: GeneratorModule) -> Image.Image:
    """The part of the photo that `crop` names. Callers take its central square."""
    if isinstance(crop, str) and crop in ("face", "center"):
        return photo if crop == "center" else _face(photo, generator)
    edges = list(crop) if isinstance(crop, Iterable) and not isinstance(crop, str) else []
    if len(edges) != 4:
        raise UserError(f"crop must be face, center or X0,Y0,X1,Y1 in pixels, not {crop!r}")
    for edge, side in zip(edges, photo.size * 2, strict=True):
        check_integer(
            f"each edge of a crop of this {photo.width}x{photo.height} picture", edge, 0, side
        )
    left, top, right, bottom = map(int, edges)
    if left >= right or top >= bottom:
        raise UserError("a crop is X0,Y0,X1,Y1, with X0 below X1 and Y0 below Y1")
    return photo.crop((left, top, right, bottom))


def _face(photo: Image.Image, generator: GeneratorModule) -> Image.Image:
    """The largest face, framed as the generator frames its own. Other generators get the photo."""
    side = min(generator.config.resolution, _LARGEST_EXAMPLE)
    examples = sample(generator, range(_EXAMPLES), View(side, side), _EXAMPLE_TRUNC)
    finder = FaceFinder(np.stack(list(examples)))
    if not finder.knows_faces:
        log.info("This generator's pictures do not look like faces: using the central square.")
        return photo
    frames = finder.frames(photo)
    if not frames:
        log.warning(
            "Found no face that is large enough and looks at the camera: using the central square. "
            "--crop X0,Y0,X1,Y1 chooses another part."
        )
        return photo
    if (frame := frames[0]) == Frame.central(photo):
        return photo
    which = "a face" if len(frames) == 1 else f"{len(frames)} faces, the largest"
    log.info(
        f"Found {which} at ({frame.x:.0f}, {frame.y:.0f}): using the {frame.side:.0f} px around "
        f"it, turned by {abs(math.degrees(frame.angle)):.0f} degrees."
    )
    return cut(photo, frame)
