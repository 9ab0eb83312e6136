"""The models that fit one signal (Sec. 4.1 and Appendix C.1)."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qiren.dnnlib.flags import Flags
from qiren.networks.encodings import FourierFeatures
from qiren.networks.noisy import with_noise
from qiren.networks.signal.config import SignalConfig
from qiren.networks.signal.layers import Affine, Circuits, Fixed, Gabor, GridNormAffine, NormAffine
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


def noisy_model(model: SignalModel, noise: Flags) -> SignalModel:
    return with_noise(model, SignalModel, bool(model.circuits), noise)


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


def _siren(config: SignalConfig, wave: Callable[[float], nn.Module]) -> Iterator[nn.Module]:
    """SIREN's layers, initialised as in Sitzmann et al. (2020). The first omega is `bandwidth`.

    `wave` gives the activation that follows a layer with that omega.
    """
    axes, width = len(config.layout.size), config.width
    bound = math.sqrt(6 / width) / _HIDDEN_OMEGA
    yield from (Affine(axes, width, config.bandwidth, 1 / axes), wave(config.bandwidth))
    for _ in range(config.depth - 1):
        yield from (Affine(width, width, _HIDDEN_OMEGA, config.gain * bound), wave(_HIDDEN_OMEGA))
    yield Affine(width, config.layout.channels, bound=bound)


def _finer(omega: float) -> nn.Module:
    """FINER's sin(omega (|z| + 1) z), of omega z (Liu et al. 2024). The factor has no gradient."""
    return Fixed(functools.partial(_chirp, omega))


def _chirp(omega: float, x: Tensor) -> Tensor:
    return torch.sin((x.detach().abs() / omega + 1) * x)


def _wire(config: SignalConfig) -> Iterator[nn.Module]:
    yield Gabor(len(config.layout.size), config.width, config.bandwidth, first=True)
    for _ in range(config.depth - 1):
        yield Gabor(config.width, config.width, config.gain, first=False)
    yield Affine(2 * config.width, config.layout.channels)  # A complex layer's real part.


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
    "siren": functools.partial(_siren, wave=lambda _: Fixed(torch.sin)),
    "finer": functools.partial(_siren, wave=_finer),
    "wire": _wire,
    "relu": functools.partial(_mlp, activation=nn.ReLU),
    "tanh": functools.partial(_mlp, activation=nn.Tanh),
    "rff": functools.partial(_mlp, activation=nn.ReLU),
    "lff": functools.partial(_mlp, activation=nn.ReLU),
}
