"""A fit from its flags to the files that it leaves."""

import hashlib
import signal
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qiren.dnnlib.bars import step_bar
from qiren.dnnlib.console import expendable
from qiren.dnnlib.flags import Flags, declared_flags, known_flags, with_flags
from qiren.dnnlib.media.holding_out import leaving_out
from qiren.dnnlib.media.layout import SUFFIXES
from qiren.dnnlib.media.signal_files import write_signal
from qiren.dnnlib.media.signal_sources import BUILTIN_PICTURES, Source, open_signal
from qiren.dnnlib.media.signals import Signal
from qiren.dnnlib.outputs import maker_of
from qiren.dnnlib.version import __version__
from qiren.metrics.signals import explained, scores
from qiren.networks.signal.models import SIGNAL_FILE, load_signal_model, save_signal_model
from qiren.networks.signal.rendering import reconstruct
from qiren.quantum.simulators.choice import announce
from qiren.torch_utils.devices import choose_device, device_of
from qiren.training.output import METRICS_FILE, Output, write_json
from qiren.training.resumption import GoOn, Resumption, run_resumably
from qiren.training.signal.config import FitRequest, FitSettings
from qiren.training.signal.defaults import resolve
from qiren.training.signal.figure import plot_fit
from qiren.training.signal.loop import Outcome, faster_device, fit
from qiren.training.signal.sizing import sized

_FIGURE, _SIGNALS = "figure.png", ("target", "reconstruction", "inpainted")
_NEVER_WRITTEN = ("target.npy", "target.csv", "inpainted.csv")
_SIGNAL_FILES = [x + y for x in _SIGNALS for y in SUFFIXES.values() if x + y not in _NEVER_WRITTEN]
_FILES = (SIGNAL_FILE, METRICS_FILE, _FIGURE, *_SIGNAL_FILES)
_LEAST_EXPLAINED, _FEWEST_SERIOUS_STEPS = 0.05, 100


def run_fit(
    source: Source, outdir: Path, given: Flags
) -> tuple[dict[str, Any] | None, signal.Signals | None]:
    """Fit a model to a signal, and write its files into `outdir`.

    It returns what metrics.json holds, if there was time for it, and the signal that cut the fit
    short.
    """
    declared = declared_flags(FitRequest, FitSettings)
    flags = {x: declared[x].convert(value) for x, value in known_flags(given, declared).items()}
    request = with_flags(FitRequest(), flags)
    device, output = choose_device(request.device), Output(outdir, _FILES, request.overwrite)
    output.check_free()
    own = {x: flags[x] for x in flags if x in ("circuits", *declared_flags(FitSettings))}
    whole, name = open_signal(source, request.selection), own.pop("model", "qiren")
    cropped = source in BUILTIN_PICTURES or isinstance(request.selection.size, tuple)
    target = leaving_out(whole, request.mask, request.holdout, own.get("seed", 0), cropped)
    points, digest = len(target.trained), _digest(target)

    def identity(settings: FitSettings) -> dict[str, Any]:
        return {"values": digest, "settings": settings.to_json(shortest=True)}

    settings = resolve(name, target.layout, own, points)
    # A checkpoint may be from when every signal got the paper's model.
    if not Resumption(outdir, identity(settings)).is_own:
        settings = resolve(name, target.layout, sized(name, target, own), points)

    if request.device is None and device.type != "cpu":
        # A fit goes on where it began, since another device would draw other batches.
        if progress := Resumption(outdir, identity(settings)).progress:
            device = torch.device(progress.get("device", device.type))
        else:
            device = faster_device(settings, target, device, request.backend)
    circuit, like = settings.model.circuit, torch.empty(0, device=device)
    origin = {
        "input": str(source) if isinstance(source, str | Path) else None,
        "start": request.selection.start,
        "simulator": circuit and announce(circuit, like, request.backend),
        "device": str(device),
        "qiren_version": __version__,
    }

    def job(resumption: Resumption, go_on: GoOn) -> dict[str, Any]:
        def report(steps: int, loss: float) -> bool:
            return go_on(steps, f"loss {loss:.2e}")

        outcome = fit(settings, target, device, request.backend, report, resumption)
        return _write(outdir, settings, whole, target, outcome, origin)

    return run_resumably(output, identity(settings), step_bar("Fitting", settings.steps), job)


def _digest(target: Signal) -> str:
    digest = hashlib.sha256()
    for array in (target.values, target.coordinates, target.held_out, target.unknown):
        digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()


def _write(
    folder: Path,
    settings: FitSettings,
    whole: Signal,
    target: Signal,
    outcome: Outcome,
    origin: Mapping[str, Any],
) -> dict[str, Any]:
    model, steps, seconds = outcome
    record = {
        "parameters": model.count_parameters(),
        "seconds": round(seconds, 2),
        "steps": steps,
        "settings": settings.to_json(),
    }
    save_signal_model(folder / SIGNAL_FILE, model, record)
    fitted = reconstruct(load_signal_model(folder).to(device_of(model)), target)
    metrics: dict[str, Any] = scores(target, fitted) | record | dict(origin)
    metrics["explained"] = explained(target, metrics["mse"])
    metrics["points"] = len(target.trained)
    write_json(folder / METRICS_FILE, metrics)
    _write_signals(folder, whole, target, fitted)
    with expendable(folder / _FIGURE):
        plot_fit(folder / _FIGURE, target, fitted, summary(metrics))
    return metrics


def _write_signals(folder: Path, whole: Signal, target: Signal, fitted: Signal) -> None:
    """`whole` is the target as it was read: an array then has all its digits, in its own units."""
    signals = {"reconstruction": fitted, "target": target}
    if (left_out := target.left_out).any():
        own = fitted.in_own_units().reshape(whole.values.shape)
        signals["inpainted"] = replace(
            whole, values=np.where(left_out[..., None], own, whole.values)
        )
    files = {name + target.layout.suffix: signal for name, signal in signals.items()}
    for name in _SIGNAL_FILES:
        if name in files:
            write_signal(folder / name, files[name], "fit")
        elif maker_of(folder / name) == "fit":  # That of a fit which this one replaces.
            (folder / name).unlink()


def complaint(metrics: Mapping[str, Any]) -> str | None:
    """A line for a fit that has learned nothing, unless it was too short to be meant to."""
    if metrics["explained"] >= _LEAST_EXPLAINED or metrics["steps"] < _FEWEST_SERIOUS_STEPS:
        return None
    return (
        f"the fit explains {max(metrics['explained'], 0):.0%} of the signal's variance; "
        "try a shorter or smaller signal, a larger model, or another --bandwidth"
    )


def summary(metrics: Mapping[str, Any]) -> str:
    def errors(prefix: str) -> str:
        found = {name: metrics.get(prefix + name) for name in ("psnr", "snr", "rmse")}
        parts = [f"{x.upper()} {found[x]:.2f} dB" for x in ("psnr", "snr") if found[x]]
        parts += [f"RMSE {found['rmse']:.3g}"] if found["rmse"] else []
        return ", ".join([f"MSE {1000 * metrics[prefix + 'mse']:.3g}e-3", *parts])

    model = f"{metrics['settings']['model']['name']}, {metrics['parameters']:,} parameters"
    held_out = f"; held out: {errors('held_out_')}" if "held_out_mse" in metrics else ""
    return f"{model}: {errors('')}{held_out}"
