"""The INR generator: a hypernetwork that makes an MLP's parameters, and a front end to feed it."""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn

from qiren.dnnlib.errors import UserError
from qiren.networks.gan import fast_inr, inr
from qiren.networks.gan.config import FRONTENDS, INR, InrConfig
from qiren.networks.gan.generator import GeneratorModule, register_generator
from qiren.networks.gan.modulation import HiddenModulation, OutputModulation
from qiren.torch_utils.devices import check_shape


@register_generator(INR)
class InrGenerator(GeneratorModule):
    """The paper's generator. Styles give `inr_parameters`, which `evaluate` runs on coordinates."""

    Config = InrConfig
    config: InrConfig
    bf16_gradients = False  # A trainer may allow them.

    def __init__(self, config: InrConfig) -> None:
        super().__init__(config)
        size, gain = config.latent_size, inr.ACTIVATIONS[config.activation].gain
        self.layers = nn.ModuleList(
            HiddenModulation(size, inputs, outputs, config.rank, gain)
            for inputs, outputs in itertools.pairwise((config.frontend.width, *config.hidden))
        )
        self.layers.append(OutputModulation(size, config.hidden[-1], config.channels))
        # Built last, so that under one seed front ends of equal width start with the same MLP.
        self.frontend = FRONTENDS[config.frontend.name](config.frontend, config.resolution)

    def inr_parameters(self, ws: Tensor) -> list[inr.Layer]:
        """Each layer's effective weight and bias, from styles, (N, num_ws, w_dim)."""
        check_shape("ws", ws, None, self.num_ws, self.w_dim)
        return [layer(w) for layer, w in zip(self.layers, ws.transpose(0, 1), strict=True)]

    def features(self, coordinates: Tensor) -> Tensor:
        """The front end's output, (points, width), which is the same for every picture."""
        check_shape("coordinates", coordinates, None, 2)
        features = self.frontend(coordinates.to(self.mapping.w_avg))
        name, expected = self.config.frontend.name, (len(coordinates), self.config.frontend.width)
        if (shape := tuple(features.shape)) != expected:
            raise UserError(f"front end {name} gave shape {shape}, not (points, width) {expected}")
        return features

    def evaluate(self, layers: Sequence[inr.Layer], features: Tensor) -> Tensor:
        """The colours, (N, channels, points), of the MLPs that have these parameters."""
        return fast_inr.evaluate(layers, features, self.config.activation, self.bf16_gradients)

    def colours(self, ws: Tensor, coordinates: Tensor, noise: Tensor | None = None) -> Tensor:
        features = self.features(coordinates)
        return self.evaluate(self.inr_parameters(ws), features)


def as_inr(generator: GeneratorModule, purpose: str) -> InrGenerator:
    generator.check_takes_coordinates(purpose)
    if not isinstance(generator, InrGenerator):
        raise UserError(f"{purpose} needs --generator {INR}, not {generator.config.name}")
    return generator
