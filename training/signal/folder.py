"""Running a fit with a progress bar, and the files that it leaves."""

import dataclasses
import hashlib
import json
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from qiren.dnnlib.bars import step_bar
from qiren.dnnlib.config import shortest_form
from qiren.dnnlib.console import expendable
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.media.signals import Signal
from qiren.metrics.signals import scores
from qiren.networks.gan.model_file import SIGNAL_FILE, load_signal_model, save_signal_model
from qiren.networks.signal.rendering import render
from qiren.torch_utils.devices import device_of, tune_for_many_steps
from qiren.training.output import Resumption, run_resumably
from qiren.training.signal.figure import plot_fit
from qiren.training.signal.loop import FitSettings, Outcome, fit
from qiren.training.stop_signals import StopSignals

METRICS_FILE, _FIGURE = "metrics.json", "figure.png"
_SIGNALS = ("target", "reconstruction")
FILES = (
    SIGNAL_FILE,
    METRICS_FILE,
    _FIGURE,
    *(n + suffix for n in _SIGNALS for suffix in (".png", ".wav")),
)


def fit_into(
    folder: Path,
    settings: FitSettings,
    target: Signal,
    device: torch.device,
    backend: str,
    origin: Mapping[str, Any],
    overwrite: bool,
) -> tuple[dict[str, Any] | None, signal.Signals | None]:
    """What metrics.json holds, if there was time for it, and the signal that cut the fit short."""

    def job(resumption: Resumption, signals: StopSignals) -> dict[str, Any]:
        with step_bar("Fitting", settings.steps) as show:

            def go_on(steps: int, loss: float) -> bool:
                show(steps, f"loss {loss:.2e}")
                return not signals.received

            outcome = fit(settings, target, device, backend, go_on, resumption)
        return _write(folder, settings, target, outcome, origin)

    tune_for_many_steps(device)
    digest = hashlib.sha256(target.values.tobytes()).hexdigest()
    identity = {"values": digest, "settings": shortest_form(settings)}
    return run_resumably(folder, FILES, identity, overwrite, job)


def _write(
    folder: Path, settings: FitSettings, target: Signal, outcome: Outcome, origin: Mapping[str, Any]
) -> dict[str, Any]:
    model, steps, seconds = outcome
    record = {
        "parameters": model.count_parameters(),
        "seconds": round(seconds, 2),
        "steps": steps,
        "settings": dataclasses.asdict(settings),
    }
    save_signal_model(folder / SIGNAL_FILE, model, record)
    fitted = render(load_signal_model(folder).to(device_of(model)), target.layout)
    metrics = scores(target, fitted) | record | dict(origin)
    with atomic_write(folder / METRICS_FILE) as file:
        file.write(json.dumps(metrics, indent=2).encode() + b"\n")
    for name, written in zip(_SIGNALS, (target, fitted), strict=True):
        written.write(folder / f"{name}{target.layout.suffix}", "fit")
    with expendable(folder / _FIGURE):
        plot_fit(folder / _FIGURE, target, fitted, summary(metrics))
    return metrics


def summary(metrics: Mapping[str, Any]) -> str:
    ratios = [f"{key.upper()} {metrics[key]:.2f} dB" for key in ("psnr", "snr") if metrics.get(key)]
    model = f"{metrics['settings']['model']['name']}, {metrics['parameters']:,} parameters"
    return f"{model}: " + ", ".join([f"MSE {1000 * metrics['mse']:.3g}e-3", *ratios])
