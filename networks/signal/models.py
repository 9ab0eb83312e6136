"""The models that fit one picture or sound (Sec. 4.1 and Appendix C.1)."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qiren.networks.encodings import FourierFeatures
from qiren.networks.signal.config import SignalConfig
from qiren.networks.signal.layers import Affine, Circuits, Fixed, GridNormAffine, NormAffine
from qiren.networks.storage import load_model, save_model
from qiren.torch_utils.devices import without_autocast

SIGNAL_FILE, SIGNAL_KIND = "model.safetensors", "signal"
_HIDDEN_OMEGA = 30.0  # SIREN's own. It leaves the starting function alone, and scales the steps.


class SignalModel(nn.Module):
    """A network from coordinates, (points, axes) in [-1, 1], to values, (points, channels)."""

    def __init__(self, config: SignalConfig) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.Sequential(*_BUILDERS[config.name](config))
        self.circuits = [layer for layer in self.layers if isinstance(layer, Circuits)]

    def forward(self, coordinates: Tensor) -> Tensor:
        with without_autocast(coordinates.device):  # Phases need every digit.
            return self.layers(coordinates.T.to(next(self.parameters()).dtype)).T

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def save_signal_model(path: Path, model: SignalModel, training: Mapping[str, Any]) -> None:
    save_model(path, SIGNAL_KIND, model.config, model.state_dict(), training)


def load_signal_model(path: Path) -> SignalModel:
    return load_model(
        path, SIGNAL_FILE, SIGNAL_KIND, lambda x: SignalModel(SignalConfig.from_json(x))
    )


def _qiren(config: SignalConfig) -> Iterator[nn.Module]:
    assert config.circuit
    for index in range(config.depth):
        yield _hidden(config) if index else _first(config, shifted=False)
        yield Circuits(config.circuit, config.width // config.circuit.qubits)
    yield Affine(config.width, config.layout.channels)


def _pure(config: SignalConfig) -> Iterator[nn.Module]:
    """The layers of Table A1's model, which is one circuit alone.

    The qubits take the axes in turn, and the first ones give the channels.
    """
    assert config.circuit
    yield Fixed(functools.partial(_deal_axes, config.circuit.qubits, config.bandwidth))
    yield Circuits(config.circuit, 1)
    yield Fixed(operator.itemgetter(slice(config.layout.channels)))


def _deal_axes(qubits: int, scale: float, coordinates: Tensor) -> Tensor:
    return scale * coordinates.repeat(qubits, 1)[:qubits]


def _mlp(config: SignalConfig, activation: Callable[[], nn.Module]) -> Iterator[nn.Module]:
    if config.name in ("rff", "lff"):
        axes, learned = len(config.layout.size), config.name == "lff"
        yield FourierFeatures(axes, config.width, config.bandwidth, learned)
    else:
        yield from (_first(config, shifted=True), activation())
    for _ in range(config.depth - 1):
        yield from (_hidden(config), activation())
    yield Affine(config.width, config.layout.channels)


def _siren(config: SignalConfig) -> Iterator[nn.Module]:
    """SIREN's layers, initialised as in Sitzmann et al. (2020). The first omega is `bandwidth`."""
    axes, width = len(config.layout.size), config.width
    bound = math.sqrt(6 / width) / _HIDDEN_OMEGA
    yield from (Affine(axes, width, config.bandwidth, 1 / axes), Fixed(torch.sin))
    for _ in range(config.depth - 1):
        yield from (Affine(width, width, _HIDDEN_OMEGA, config.gain * bound), Fixed(torch.sin))
    yield Affine(width, config.layout.channels, bound=bound)


def _first(config: SignalConfig, shifted: bool) -> nn.Module:
    size, width = config.layout.size, config.width
    if config.normalisation == "none":
        return Affine(len(size), width, config.bandwidth)
    gains = torch.full((width,), float(config.bandwidth))
    if len(size) == 1:  # With one axis, equal gains would give every unit the same frequency.
        gains *= (2 * torch.randperm(width) + 1) / width
    # Unshifted, every ReLU or Tanh would bend at the centre. Coordinates reach sqrt(3) deviations.
    shifts = gains * math.sqrt(3) * (2 * torch.rand(width) - 1) if shifted else torch.zeros(width)
    return GridNormAffine(size, gains, shifts)


def _hidden(config: SignalConfig) -> nn.Module:
    layer = NormAffine if config.normalisation == "batch" else Affine
    return layer(config.width, config.width, config.gain)


_BUILDERS: dict[str, Callable[[SignalConfig], Iterator[nn.Module]]] = {
    "qiren": _qiren,
    "pure": _pure,
    "siren": _siren,
    "relu": functools.partial(_mlp, activation=nn.ReLU),
    "tanh": functools.partial(_mlp, activation=nn.Tanh),
    "rff": functools.partial(_mlp, activation=nn.ReLU),
    "lff": functools.partial(_mlp, activation=nn.ReLU),
}
