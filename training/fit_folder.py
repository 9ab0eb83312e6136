"""Running a fit with a progress bar, and the files that it leaves."""

import dataclasses
import json
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.files import atomic_write, check_free, claim
from qiren.dnnlib.signals import Signal
from qiren.metrics.signals import scores
from qiren.networks.model_file import SIGNAL_FILE, load_signal_model, save_signal_model
from qiren.networks.signal_rendering import render
from qiren.torch_utils.devices import tune_for_many_steps
from qiren.training.fit import FitSettings, fit
from qiren.training.fit_figure import plot_fit
from qiren.training.stop_signals import StopSignals

METRICS_FILE, _FIGURE, _LOCK = "metrics.json", "figure.png", ".fit.lock"
_SIGNALS = ("target", "reconstruction")
FILES = (
    SIGNAL_FILE,
    METRICS_FILE,
    _FIGURE,
    *(n + suffix for n in _SIGNALS for suffix in (".png", ".wav")),
)


def check_unused(path: Path) -> None:
    check_free(path, FILES)


def fit_into(
    folder: Path,
    settings: FitSettings,
    target: Signal,
    device: torch.device,
    backend: str,
    origin: Mapping[str, Any],
) -> tuple[dict[str, Any], signal.Signals | None]:
    """What metrics.json holds, and the signal that cut the fit short, if any."""
    tune_for_many_steps(device)
    busy = f"another fit is running in {folder}; choose another --outdir"
    with StopSignals() as signals, claim(folder / _LOCK, busy):
        check_unused(folder)
        with progress_bar("Fitting", settings.steps, " steps") as bar:

            def go_on(steps: int, loss: float) -> bool:
                bar.set_postfix_str(f"loss {loss:.2e}", refresh=False)
                bar.update(steps - bar.n)
                return not signals.received

            model, steps, seconds = fit(settings, target, device, backend, go_on)
        record = {
            "parameters": model.count_parameters(),
            "seconds": round(seconds, 2),
            "steps": steps,
            "settings": dataclasses.asdict(settings),
        }
        save_signal_model(folder / SIGNAL_FILE, model, record)
        fitted = render(load_signal_model(folder).to(device), target.layout)
        metrics = scores(target, fitted) | record | dict(origin)
        with atomic_write(folder / METRICS_FILE) as file:
            file.write(json.dumps(metrics, indent=2).encode() + b"\n")
        for name, written in zip(_SIGNALS, (target, fitted), strict=True):
            written.write(folder / f"{name}{target.layout.suffix}")
        plot_fit(folder / _FIGURE, target, fitted, summary(metrics))
    (folder / _LOCK).unlink(missing_ok=True)  # The model file keeps others out from now on.
    return metrics, next(iter(signals.received), None)


def summary(metrics: Mapping[str, Any]) -> str:
    ratios = [f"{key.upper()} {metrics[key]:.2f} dB" for key in ("psnr", "snr") if metrics.get(key)]
    model = f"{metrics['settings']['model']['name']}, {metrics['parameters']:,} parameters"
    return f"{model}: " + ", ".join([f"MSE {1000 * metrics['mse']:.3g}e-3", *ratios])
