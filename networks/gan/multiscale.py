"""The multi-scale INR: the plain one on a coarse lattice, and an upsampler behind it."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from qiren.networks.gan.config import MULTISCALE, MultiscaleConfig
from qiren.networks.gan.frontends import Frontend
from qiren.networks.gan.generator import register_generator
from qiren.networks.gan.inr_generator import InrGenerator, Painter
from qiren.networks.gan.upsampler import Upsampler
from qiren.torch_utils.grids import pixel_grid


@register_generator(MULTISCALE)
class MultiscaleGenerator(InrGenerator):
    """The generator. The styles decide the picture on the lattice, and the noise its texture."""

    Config = MultiscaleConfig
    config: MultiscaleConfig
    has_lattices = True

    def __init__(self, config: MultiscaleConfig) -> None:
        super().__init__(config)
        self.upsampler = Upsampler(config)

    def on_lattice(self, parameters: Sequence[Tensor]) -> Tensor:
        """The plain INR's images, (N, channels, side, side), which are not clipped."""
        side = self.config.inr_resolution
        paint = self.plain_painter(pixel_grid(side, side, self.device))
        return paint(parameters).unflatten(2, (side, side))

    def fakes(self, ws: Tensor, noise: Tensor | None) -> Tensor:
        return self.on_lattice(self.predict(ws))

    def prepare(self, parameters: Sequence[Tensor], noise: Tensor) -> Sequence[Tensor]:
        return self.upsampler.lattices(self.on_lattice(parameters).clamp(-1, 1), noise)

    def painter(self, coordinates: Tensor, columns: int | None = None) -> Painter:
        return self.upsampler.painter(coordinates.to(self.mapping.w_avg), columns)

    def all_frontends(self) -> list[Frontend]:
        levels = (x for x in self.upsampler.frontends if isinstance(x, Frontend))
        return [self.frontend, *levels]

    def grow_from(self, smaller: Mapping[str, Tensor]) -> None:
        super().grow_from(smaller)
        self.upsampler.grow_from({x.removeprefix("upsampler."): smaller[x] for x in smaller})
