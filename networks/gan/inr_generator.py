"""The INR generator: a hypernetwork that makes an MLP's parameters, and a front end to feed it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

from torch import Tensor, nn

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags
from qiren.networks.gan import fast_inr, inr
from qiren.networks.gan.config import FRONTENDS, INR, InrConfig
from qiren.networks.gan.frontends import Frontend, QuantumFrontend, features_of
from qiren.networks.gan.generator import GeneratorModule, build_generator, register_generator
from qiren.networks.gan.modulation import HiddenModulation, OutputModulation
from qiren.networks.noisy import with_noise
from qiren.torch_utils.devices import check_shape

Painter = Callable[[Sequence[Tensor]], Tensor]


@register_generator(INR)
class InrGenerator(GeneratorModule):
    """The paper's generator. Styles give `inr_parameters`, which `evaluate` runs on coordinates.

    It draws in three stages. `predict` gives each picture's parameters, which can be blended and
    fine-tuned. `prepare` does what is the same for all of a picture's points, and `painter` what is
    the same for all pictures. Every tensor that passes between them has a row for each picture.
    """

    Config = InrConfig
    config: InrConfig
    has_lattices = False  # Whether `prepare` has work to do, and `painter` gains from a grid.
    bf16_gradients = False  # A trainer may allow them.

    def __init__(self, config: InrConfig) -> None:
        super().__init__(config)
        shapes = itertools.pairwise((config.frontend.width, *config.hidden))
        self.layers = nn.ModuleList(itertools.starmap(self.hidden_layer, shapes))
        self.layers.append(OutputModulation(self.w_dim, config.hidden[-1], config.channels))
        # Built last, so that under one seed front ends of equal width start with the same MLP.
        self.frontend = FRONTENDS[config.frontend.name](config.frontend, config.inr_resolution)

    def hidden_layer(self, inputs: int, outputs: int) -> HiddenModulation:
        gain = inr.ACTIVATIONS[self.config.activation].gain
        return HiddenModulation(self.w_dim, inputs, outputs, self.config.rank, gain)

    def inr_parameters(self, ws: Tensor) -> list[inr.Layer]:
        """Each layer's effective weight and bias, from styles, (N, num_ws, w_dim)."""
        check_shape("ws", ws, None, self.num_ws, self.w_dim)
        return [layer(w) for layer, w in zip(self.layers, ws.transpose(0, 1), strict=True)]

    def features(self, coordinates: Tensor) -> Tensor:
        """The front end's output, (points, width), which is the same for every picture."""
        return features_of(self.frontend, self.config.frontend, coordinates.to(self.mapping.w_avg))

    def evaluate(self, layers: Sequence[inr.Layer], features: Tensor) -> Tensor:
        """The colours, (N, channels, points), of the MLPs that have these parameters."""
        return fast_inr.evaluate(layers, features, self.config.activation, self.bf16_gradients)

    def colours(self, ws: Tensor, coordinates: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.colours_on_grid(ws, coordinates, noise, None)

    def colours_on_grid(
        self, ws: Tensor, coordinates: Tensor, noise: Tensor | None, columns: int | None
    ) -> Tensor:
        check_shape("coordinates", coordinates, None, 2)
        paint = self.painter(coordinates, columns)
        return paint(self.prepare(self.predict(ws), self.noise_for(ws, noise)))

    def predict(self, ws: Tensor) -> list[Tensor]:
        """Each layer's effective weights. The biases are the same for all pictures."""
        return [layer.weight for layer in self.inr_parameters(ws)]

    def prepare(self, parameters: Sequence[Tensor], noise: Tensor) -> Sequence[Tensor]:
        """What a painter needs of the pictures."""
        return parameters

    def painter(self, coordinates: Tensor, columns: int | None = None) -> Painter:
        """A function from prepared pictures to their colours at the points: (N, channels, points).

        With `columns`, the points are whole rows of a grid that is so wide.
        """
        return self.plain_painter(coordinates)

    def plain_painter(self, coordinates: Tensor) -> Painter:
        """The painter of the MLPs alone, which takes the predicted parameters."""
        features = self.features(coordinates)

        def paint(weights: Sequence[Tensor]) -> Tensor:
            biases = (layer.shared_bias() for layer in cast(Any, self.layers))
            return self.evaluate(list(map(inr.Layer, weights, biases)), features)

        return paint

    def all_frontends(self) -> list[Frontend]:
        return [self.frontend]


def noisy_generator(generator: GeneratorModule, noise: Flags) -> GeneratorModule:
    circuits = any(isinstance(x, QuantumFrontend) for x in generator.modules())
    return with_noise(generator, build_generator, circuits, noise)


def as_inr(generator: GeneratorModule, purpose: str) -> InrGenerator:
    generator.check_takes_coordinates(purpose)
    if not isinstance(generator, InrGenerator):
        raise UserError(
            f"{purpose} needs --generator {INR} or a variant of it, not {generator.config.name}"
        )
    return generator
