"""The waves that a generator's circuits lay over the picture, exactly, and their plot."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qiren.api.circuit_parts import CircuitLayer
from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.media.figures import Figure, Rectangle, save
from qiren.quantum.spectrum import fourier_series

_MAX_WAVES = 2**20  # Over all circuits; each keeps its strongest.
_MAX_DOTS = 5000
_FAINT = 1e-3  # Of the strongest amplitude.
_LIMIT_STYLE: dict[str, Any] = {"color": "tab:red", "linestyle": "--", "linewidth": 1}


def waves(layer: CircuitLayer) -> tuple[Tensor, Tensor]:
    """Frequencies in cycles a picture, (circuits, terms, 2), and complex coefficients.

    A circuit's feature at (x, y) is the sum of its coefficients times exp(i pi f . (x, y)).
    """
    count = len(layer.weights)
    slopes, offsets = layer.angles.weight.view(count, -1, 2), layer.angles.bias.view(count, -1)
    frequencies, coefficients = [], []
    with progress_bar("Transforming", count, " circuits") as bar:
        for weights, slope, offset in zip(layer.weights, slopes, offsets, strict=True):
            orders, series = fourier_series(layer.circuit, weights)
            kept = series[:, 0].abs().argsort(descending=True)[: _MAX_WAVES // count]
            orders = orders[kept].double()
            frequencies.append(orders @ slope / math.pi)
            coefficients.append(series[kept, 0] * (1j * (orders @ offset)).exp())
            bar.update()
    return torch.stack(frequencies), torch.stack(coefficients)


def plot_spectrum(path: Path, layer: CircuitLayer, resolution: int) -> None:
    frequencies, coefficients = waves(layer)
    amplitudes, order = coefficients.abs().flatten().sort(descending=True)
    shown = amplitudes >= _FAINT * amplitudes[0]
    frequencies, amplitudes = frequencies.flatten(0, 1)[order][shown], amplitudes[shown]
    nyquist = resolution / 2

    figure = Figure(figsize=(11, 5), layout="constrained")
    figure.suptitle(f"{len(layer.weights)} circuits of {layer.circuit.qubits} qubits")
    plane, radial = figure.subplots(1, 2)
    areas = 120 * amplitudes[:_MAX_DOTS] / amplitudes[0]
    plane.scatter(*frequencies[:_MAX_DOTS].T, s=areas, alpha=0.5, linewidths=0)
    plane.add_patch(
        Rectangle((-nyquist, -nyquist), resolution, resolution, fill=False, **_LIMIT_STYLE)
    )
    plane.set(xlabel="cycles across", ylabel="cycles down", aspect="equal")
    plane.set_title("Frequencies, with amplitude as area", fontsize="medium")
    plane.invert_yaxis()

    power = amplitudes.square() / amplitudes.square().sum()
    radial.hist(frequencies.norm(dim=1).numpy(), bins=48, weights=power.numpy(), log=True)
    radial.axvline(nyquist, label=f"limit of the {resolution} px grid", **_LIMIT_STYLE)
    radial.set(xlabel="cycles a picture", ylabel="share of the power")
    radial.set_title("Power by frequency", fontsize="medium")
    radial.legend()
    save(figure, path, "spectrum")
