"""Each model's size in the paper, its tuned settings, and how those carry over to other sizes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from qiren.dnnlib.errors import UserError, check_choice
from qiren.dnnlib.flags import declared_flags, fields_from, with_flags
from qiren.dnnlib.media.layout import Layout
from qiren.networks.signal.config import SignalConfig
from qiren.networks.signal.models import SignalModel
from qiren.networks.signal.rendering import numbers_per_point
from qiren.quantum.circuit import Circuit
from qiren.training.signal.config import FitSettings


class Tuning(NamedTuple):
    lr: float
    bandwidth: float
    gain: float = 1.0


# From benchmarks/tune_fit.py, which gives every model the same number of trials. The rates of SIREN
# and FINER for sounds are half of what it found, just above which they learn nothing.
TUNED = {
    "qiren": {"picture": Tuning(0.1, 0.5, 0.5), "sound": Tuning(0.141, 40, 0.5)},
    "pure": {"picture": Tuning(0.05, 3.36), "sound": Tuning(0.0707, 14.1)},
    "siren": {"picture": Tuning(0.0015, 3.75), "sound": Tuning(0.003, 60)},
    "finer": {"picture": Tuning(0.003, 1.88), "sound": Tuning(0.0015, 30)},
    "wire": {"picture": Tuning(0.01, 2.83, 2), "sound": Tuning(0.005, 10.6, 8)},
    "relu": {"picture": Tuning(0.03, 0.125, 0.25), "sound": Tuning(0.0075, 1.41, 0.5)},
    "tanh": {"picture": Tuning(0.06, 2), "sound": Tuning(0.03, 5)},
    "rff": {"picture": Tuning(0.03, 0.0442), "sound": Tuning(0.0424, 5, 0.707)},
    "lff": {"picture": Tuning(0.12, 0.125), "sound": Tuning(0.12, 5)},
}
_TUNED_POINTS = 1024
_TUNED_PICTURE = Layout(size=(32, 32), channels=1)
_NUMBERS_PER_BATCH = 2**21  # Plain torch holds several complex arrays of this size for each layer.

_CIRCUIT_FIELDS = tuple(declared_flags(Circuit))
_COMMON_FLAGS = ("bandwidth", "lr", "steps", "batch", "seed", "schedule", "optimizer")
_MLP_FLAGS = ("depth", "width", "gain", "normalisation")
_OWN_FLAGS = {
    "qiren": (*_CIRCUIT_FIELDS, "noise", "circuits", "depth", "gain", "normalisation"),
    "pure": (*_CIRCUIT_FIELDS, "noise"),
    **dict.fromkeys(("siren", "finer", "wire"), ("depth", "width", "gain")),
    **dict.fromkeys(("relu", "tanh", "rff", "lff"), _MLP_FLAGS),
}


def resolve(
    name: str, layout: Layout, flags: Mapping[str, Any], points: int | None = None
) -> FitSettings:
    """The defaults for this model and signal, with the flags that are not None in their place.

    `points` are those to train on, by default all of the layout's.
    """
    check_choice("model", name, TUNED)
    given = {flag: value for flag, value in flags.items() if value is not None}
    for flag in given:
        if flag not in (*_COMMON_FLAGS, *_OWN_FLAGS[name]):
            wrong, *own = (f"--{x.replace('_', '-')}" for x in (flag, *_OWN_FLAGS[name]))
            raise UserError(f"the {name} model has no {wrong}; it takes {', '.join(own)}")
        if flag in ("entangler", "wiring") and given.get("gates"):
            raise UserError(f"--{flag} is for the usual block, not --gates")
    if (points := layout.points if points is None else points) < 2:
        raise UserError(f"a fit needs at least two points to train on, and has {points}")

    tuned = TUNED[name]["sound" if layout.is_sound else "picture"]
    chosen = _config(name, layout, tuned, given)
    plain = dataclasses.replace(layout, channels=1) if layout.is_classic else _TUNED_PICTURE
    usual = _config(name, plain, tuned, {})
    bandwidth = given.get("bandwidth", tuned.bandwidth * _detail(chosen, usual))
    batch = min(max(_NUMBERS_PER_BATCH // numbers_per_point(chosen), 64), _TUNED_POINTS)
    batch = min(given.get("batch", batch), points)
    # Rates tuned on whole sounds can be too high for batches: a deep SIREN then learns nothing.
    lr = tuned.lr if batch == points else min(tuned.lr, TUNED[name]["picture"].lr)
    # A step of Adam moves a unit's input by nearly the rate times the number of its inputs.
    lr *= min(usual.width / chosen.width, 1) ** 0.75
    fields: dict[str, Any] = {"lr": lr} | fields_from(FitSettings, given) | {"batch": batch}
    return FitSettings(model=dataclasses.replace(chosen, bandwidth=bandwidth), **fields)


def _detail(chosen: SignalConfig, usual: SignalConfig) -> float:
    """How many times finer than the tuned model this one should start, along each axis."""
    points = chosen.layout.points / _TUNED_POINTS
    if chosen.layout.is_sound:  # A longer sound keeps its pitch, whatever the model's size.
        return points
    return math.sqrt(min(points, count_parameters(chosen) / count_parameters(usual)))


def _config(name: str, layout: Layout, tuned: Tuning, given: Mapping[str, Any]) -> SignalConfig:
    fields: dict[str, Any] = {"depth": 7, "width": 10, "gain": tuned.gain}
    if "normalisation" not in _OWN_FLAGS[name]:
        fields["normalisation"] = "none"
    if name == "wire":
        fields |= {"depth": 3, "width": 12}
    if name in ("qiren", "pure"):
        qubits, depth = (8, 3) if name == "qiren" else (4, 1)
        wiring = "chain" if given.get("qubits") == 2 else "strong"  # Or its two CZs would cancel.
        circuit = with_flags(Circuit(qubits=qubits, entangler="cz", wiring=wiring), given)
        count = given.get("circuits", 1)
        fields |= {"circuit": circuit, "depth": depth, "width": count * circuit.qubits}
    fields |= {field: given[field] for field in (*_MLP_FLAGS, "noise") if field in given}
    return SignalConfig(name=name, layout=layout, bandwidth=tuned.bandwidth, **fields)


def count_parameters(config: SignalConfig) -> int:
    with torch.random.fork_rng(devices=[]):
        return SignalModel(config).count_parameters()
