"""A trained model's circuits and the affine maps around them, apart from the model."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from qiren.dnnlib.errors import UserError
from qiren.networks.gan.frontends import QuantumFrontend
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.inr_generator import as_inr
from qiren.networks.signal.models import SignalModel
from qiren.quantum.circuit import Circuit


@dataclass(frozen=True)
class AffineMap:
    """weight @ x + bias, with any normalisation folded in."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, function: Callable[[Tensor], Tensor], inputs: int) -> "AffineMap":
        """Read off an affine function of (inputs, points), in float64."""
        images = function(torch.eye(inputs, inputs + 1, dtype=torch.float64))
        return cls(images[:, :-1] - images[:, -1:], images[:, -1])


@dataclass(frozen=True)
class CircuitLayer:
    """Circuits side by side. `angles` gives those of the first circuit, then the second's."""

    circuit: Circuit
    weights: Tensor
    angles: AffineMap


def take_apart(model: SignalModel) -> tuple[list[CircuitLayer], AffineMap]:
    """The hybrid layers, and the map from the last one's values to the output."""
    if not model.circuits:
        raise UserError(f"this {model.config.name} model has no circuits")
    inputs = [len(model.config.layout.size), *[model.config.width] * len(model.circuits)]
    classical = copy.deepcopy(model.layers[::2]).double()  # They alternate with the circuits.
    *maps, output = map(AffineMap.of, classical, inputs)
    pairs = zip(model.circuits, maps, strict=True)
    return [CircuitLayer(layer.circuit, layer.weights, angles) for layer, angles in pairs], output


def front_end(generator: GeneratorModule) -> CircuitLayer:
    """Its features are <Z> of each circuit's qubit 0. An upsampler's follow the INR's own."""
    network = as_inr(generator, "a front end of circuits")
    weights, maps = [], []
    for block in network.all_frontends():
        if not isinstance(block, QuantumFrontend):
            name = network.config.frontend.name
            raise UserError(f"this generator's front end, {name}, has no circuits")
        weights.append(block.weights.detach())
        maps.append(copy.deepcopy(block.linear).double())
    angles = AffineMap.of(lambda x: torch.cat([linear(x.T) for linear in maps]), 2)
    return CircuitLayer(network.config.frontend.circuit, torch.cat(weights), angles)
