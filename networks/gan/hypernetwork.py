"""The interface of generators whose styles predict the parameters of a function of coordinates."""

from collections.abc import Callable, Sequence

from torch import Tensor

from qiren.dnnlib.errors import UserError
from qiren.networks.gan.config import INR, MULTISCALE, HypernetworkConfig
from qiren.networks.gan.frontends import AngleFrontend, Frontend
from qiren.networks.gan.generator import GeneratorModule

Painter = Callable[[Sequence[Tensor]], Tensor]


class Hypernetwork(GeneratorModule):
    """The base of the two INR generators, which draw in three stages.

    `predict` gives each picture's parameters, which can be blended and fine-tuned. `prepare` does
    what is the same for all of a picture's points, and `painter` what is the same for all pictures.
    Every tensor that passes between them has a row for each picture.
    """

    config: HypernetworkConfig
    has_lattices = False  # Whether `prepare` has work to do, and `painter` gains from a grid.
    trains_in_bf16 = False  # A trainer may allow it.

    def colours(self, ws: Tensor, coordinates: Tensor, noise: Tensor | None = None) -> Tensor:
        return self._colours(ws, coordinates, noise, None)

    def colours_on_grid(
        self, ws: Tensor, coordinates: Tensor, noise: Tensor | None, columns: int
    ) -> Tensor:
        return self._colours(ws, coordinates, noise, columns)

    def predict(self, ws: Tensor) -> list[Tensor]:
        """The pictures' parameters, from styles, (N, num_ws, w_dim)."""
        raise NotImplementedError

    def prepare(self, parameters: Sequence[Tensor], noise: Tensor) -> Sequence[Tensor]:
        """What a painter needs of the pictures."""
        return parameters

    def painter(self, coordinates: Tensor, columns: int | None = None) -> Painter:
        """A function from prepared pictures to their colours at the points: (N, channels, points).

        With `columns`, the points are whole rows of a grid that is so wide.
        """
        raise NotImplementedError

    def named_frontends(self) -> list[tuple[Frontend, float]]:
        """Each front end, with the bandwidth at which it started."""
        raise NotImplementedError

    def limit_bandwidth(self, factor: float) -> None:
        for frontend, bandwidth in self.named_frontends():
            assert isinstance(frontend, AngleFrontend)
            frontend.limit_bandwidth(factor * bandwidth)

    def _colours(
        self, ws: Tensor, coordinates: Tensor, noise: Tensor | None, columns: int | None
    ) -> Tensor:
        paint = self.painter(coordinates, columns)
        return paint(self.prepare(self.predict(ws), self.noise_for(ws, noise)))


def as_hypernetwork(generator: GeneratorModule, purpose: str) -> Hypernetwork:
    generator.check_takes_coordinates(purpose)
    if not isinstance(generator, Hypernetwork):
        raise UserError(
            f"{purpose} needs --generator {INR} or {MULTISCALE}, not {generator.config.name}"
        )
    return generator
