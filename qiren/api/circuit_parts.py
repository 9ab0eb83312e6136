"""A trained model's circuits and the affine maps around them, as values and as files."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qiren.dnnlib.console import log
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.outputs import check_free
from qiren.networks.gan.frontends import QuantumFrontend
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.inr_generator import as_inr
from qiren.networks.gan.model_file import load_generator
from qiren.networks.signal.models import SignalModel, load_signal_model
from qiren.quantum.circuit import Circuit
from qiren.quantum.qasm import to_qasm

INDEX_FILE = "circuits.json"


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

    def to_json(self) -> dict[str, Any]:
        return {"weight": self.weight.tolist(), "bias": self.bias.tolist()}


@dataclass(frozen=True)
class CircuitLayer:
    """Circuits side by side. `angles` gives those of the first circuit, then the second's."""

    circuit: Circuit
    weights: Tensor
    angles: AffineMap


def take_apart(model: SignalModel) -> tuple[list[CircuitLayer], AffineMap]:
    """The hybrid layers, and the map from the last one's values to the output, in own units."""
    if not model.circuits:
        raise UserError(f"this {model.config.name} model has no circuits")
    inputs = [len(model.config.layout.size), *[model.config.width] * len(model.circuits)]
    classical = copy.deepcopy(model.layers[::2]).double()  # They alternate with the circuits.
    *maps, output = map(AffineMap.of, classical, inputs)
    if units := (layout := model.config.layout).units:
        first = maps[0].weight / output.bias.new_tensor(units.axes.radii)
        bias = maps[0].bias - first @ first.new_tensor(units.axes.centres)
        maps[0] = AffineMap(first[:, layout.own_order(range(inputs[0]))], bias)
        radii, centres = map(first.new_tensor, (units.values.radii, units.values.centres))
        output = AffineMap(radii[:, None] * output.weight, radii * output.bias + centres)
    pairs = zip(model.circuits, maps, strict=True)
    return [CircuitLayer(layer.circuit, layer.weights, angles) for layer, angles in pairs], output


def front_end(generator: GeneratorModule) -> CircuitLayer:
    """Its features are <Z> of each circuit's qubit 0. An upsampler's follow the INR's own."""
    network = as_inr(generator, "reading its circuits")
    weights, maps = [], []
    for block in network.all_frontends():
        if not isinstance(block, QuantumFrontend):
            name = network.config.frontend.name
            raise UserError(f"this generator's front end, {name}, has no circuits")
        weights.append(block.weights.detach())
        maps.append(copy.deepcopy(block.linear).double())
    angles = AffineMap.of(lambda x: torch.cat([linear(x.T) for linear in maps]), 2)
    return CircuitLayer(network.config.frontend.circuit, torch.cat(weights), angles)


def write_circuits(source: Path, is_fit: bool, folder: Path, overwrite: bool) -> int:
    """Write each circuit of a fit or a generator as OpenQASM, and an index. Returns the count."""
    index: dict[str, Any] = {"layers": []}
    if is_fit:
        layers, output = take_apart(load_signal_model(source))
        index["output"] = output.to_json()
    else:
        layers = [front_end(load_generator(source))]

    files = {}
    for place, layer in enumerate(layers):
        names = [f"layer{place}-circuit{number}.qasm" for number in range(len(layer.weights))]
        for name, weights in zip(names, layer.weights, strict=True):
            files[name] = to_qasm(layer.circuit, weights)
        index["layers"].append({"circuits": names, **layer.angles.to_json()})
    if layers[0].circuit != layers[0].circuit.ideal:
        log.warning("The circuits are written without the noise that the model has.")
    check_free(folder, [INDEX_FILE, "layer*-circuit*.qasm"], overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in (files | {INDEX_FILE: json.dumps(index) + "\n"}).items():
        with atomic_write(folder / name) as file:
            file.write(text.encode())
    return len(files)
