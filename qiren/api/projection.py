"""A picture's place in a generator, as Python programs use it."""

import io
from typing import TYPE_CHECKING

import numpy as np
import torch

from qiren.api.arguments import (
    AnyPath,
    new_model_file,
)
from qiren.dnnlib.media.pictures import Pixels, resize, to_image
from qiren.networks.gan import projection_file, sampling
from qiren.networks.gan.inr_generator import as_inr
from qiren.networks.gan.model_file import (
    PROJECTION_FILE,
)
from qiren.networks.gan.projection_file import Match

if TYPE_CHECKING:
    from qiren.api.generator import Generator

_SHOWN_SIZE = 256


class Projection:
    """A picture's place in a generator. It goes wherever a seed does.

    `psnr` is in decibels, at a side of `size`. `target` is the square that was matched, and is None
    after `qiren.load_projection`, since the file does not hold it.
    """

    def __init__(
        self,
        generator: "Generator",
        code: sampling.Code,
        match: Match,
        target: Pixels | None = None,
    ) -> None:
        self.generator, self._code, self.target = generator, code, target
        self.size, self.psnr = match

    @property
    def w(self) -> torch.Tensor:
        """Its styles, (1, num_ws, w_dim). They draw it as it was before any fine-tuning."""
        return self._code.w.repeat(1, self.generator.config.num_ws, 1).to(
            self.generator._network.device
        )

    def side_by_side(self) -> Pixels:
        """The target, if it is known, and then the result, both enlarged."""
        (result,) = self.generator.generate(self, size=_SHOWN_SIZE)
        if self.target is None:
            return result
        return np.hstack([resize(self.target, _SHOWN_SIZE, _SHOWN_SIZE), result])

    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write it to a .safetensors file, or as projection.safetensors in a folder.

        Without `overwrite`, the only file that it replaces is another projection.
        """
        file = new_model_file(path, PROJECTION_FILE, overwrite=True)
        network, training = (
            as_inr(self.generator._network, "projection"),
            self.generator._training,
        )
        projection_file.save_projection(
            file, network, training, self._code, Match(self.size, self.psnr), overwrite
        )

    def __repr__(self) -> str:
        kind = "fine-tuned" if self._code.offsets else "latent only"
        return f"<qiren.Projection: {kind}, {self.psnr:.1f} dB at {self.size} px>"

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        content = io.BytesIO()
        to_image(self.side_by_side()).save(content, format="PNG")
        return content.getvalue()
