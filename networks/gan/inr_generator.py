"""The INR generator: a hypernetwork that makes an MLP's parameters, and a front end to feed it."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor, nn

from qiren.networks.gan import fast_inr, inr
from qiren.networks.gan.config import FRONTENDS, INR, InrConfig
from qiren.networks.gan.frontends import Frontend, features_of
from qiren.networks.gan.generator import register_generator
from qiren.networks.gan.hypernetwork import Hypernetwork, Painter
from qiren.networks.gan.modulation import HiddenModulation, OutputModulation
from qiren.torch_utils.devices import check_shape


@register_generator(INR)
class InrGenerator(Hypernetwork):
    """The paper's generator. Styles give `inr_parameters`, which `evaluate` runs on coordinates."""

    Config = InrConfig
    config: InrConfig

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
        return features_of(self.frontend, self.config.frontend, coordinates.to(self.mapping.w_avg))

    def evaluate(self, layers: Sequence[inr.Layer], features: Tensor) -> Tensor:
        """The colours, (N, channels, points), of the MLPs that have these parameters."""
        return fast_inr.evaluate(layers, features, self.config.activation, self.trains_in_bf16)

    def predict(self, ws: Tensor) -> list[Tensor]:
        return [layer.weight for layer in self.inr_parameters(ws)]

    def painter(self, coordinates: Tensor, columns: int | None = None) -> Painter:
        features = self.features(coordinates)

        def paint(weights: Sequence[Tensor]) -> Tensor:
            biases = (layer.shared_bias() for layer in cast(Any, self.layers))
            return self.evaluate(list(map(inr.Layer, weights, biases)), features)

        return paint

    def named_frontends(self) -> list[tuple[Frontend, float]]:
        return [(self.frontend, self.config.frontend.bandwidth)]
