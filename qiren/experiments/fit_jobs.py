"""Fitting one signal, as a job."""

import functools
import hashlib
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from qiren.dnnlib.errors import DivergedError
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.signals import Signal
from qiren.experiments.jobs import ERROR, SECONDS, Job, Outcome, Store, fingerprint
from qiren.metrics.signals import band_errors, scores
from qiren.networks.signal.models import (
    SIGNAL_FILE,
    SignalModel,
    load_signal_model,
    save_signal_model,
)
from qiren.networks.signal.rendering import render
from qiren.training.signal.config import FitSettings
from qiren.training.signal.loop import fit, seconds_a_step

BAND_CUTOFF = 0.25  # Cycles a pixel: half of what the grid holds.


@dataclass(frozen=True, kw_only=True)
class FitJob(Job):
    """The fit of one model to one signal.

    `larger` is the truth for upscaling. With `judge_larger`, tuning goes by that error.
    """

    name: str
    target: Signal
    settings: FitSettings
    larger: Signal | None = None
    judge_larger: bool = False

    @functools.cached_property
    def folder_name(self) -> str:
        digest = hashlib.sha256(self.target.values.tobytes()).hexdigest()
        description = self.settings.to_json(shortest=True) | {"signal": digest}
        label = f"{self.settings.model.name}-{self.name}-seed{self.settings.seed}"
        return f"{label}-{fingerprint(description | {'judge_larger': self.judge_larger})}"

    def value(self, knob: str) -> float:
        return float(getattr(self.settings if knob == "lr" else self.settings.model, knob))

    def changed(self, **knobs: Any) -> Self:
        of_model = {knob: knobs.pop(knob) for knob in ("bandwidth", "gain") if knob in knobs}
        model = replace(self.settings.model, **of_model)
        return replace(self, settings=replace(self.settings, model=model, **knobs))

    def count_parameters(self) -> int:
        return SignalModel(self.settings.model).count_parameters()

    def estimate(self, folder: Path, device: torch.device) -> float:
        alike = self.changed(bandwidth=1, gain=1, lr=0, seed=0, steps=1, schedule="constant")
        return self.settings.steps * _seconds_a_step(alike.settings, device)

    def run(self, folder: Path, device: torch.device) -> Outcome:
        losses = []

        def note(steps: int, loss: float) -> bool:
            losses.append((steps, loss))
            return True

        fit(replace(self.settings, steps=1), self.target, device)  # Imports, and the kernel.
        start = time.process_time()  # Unlike the clock, it leaves out waiting for other runs.
        model, steps, _ = fit(self.settings, self.target, device, go_on=note)
        seconds = time.process_time() - start
        fitted = render(model, self.target.layout)
        if not np.isfinite(fitted.values).all():
            raise DivergedError("the fit diverged in its last step")
        record = {SECONDS: seconds, "steps": steps, "settings": self.settings.to_json()}
        save_signal_model(folder / SIGNAL_FILE, model, record)

        errors = {"mse": scores(self.target, fitted)["mse"]}
        errors["low"], errors["high"] = band_errors(self.target, fitted, BAND_CUTOFF)
        if self.larger:
            errors["upscaled"] = scores(self.larger, render(model, self.larger.layout))["mse"]
        judged = errors["upscaled" if self.judge_larger else "mse"]
        return {ERROR: judged, **errors, **record, "losses": losses}

    def rendered(self, store: Store, layout: Layout) -> Signal:
        """The fitted signal on the layout's grid, or zeros if the fit diverged."""
        if not store.outcome(self):
            return Signal(layout, np.zeros(layout.shape, np.float32))
        return render(load_signal_model(store.folder(self)), layout)


@functools.cache
def _seconds_a_step(settings: FitSettings, device: torch.device) -> float:
    layout = settings.model.layout
    silence = Signal(layout, np.zeros(layout.shape, np.float32))
    return seconds_a_step(settings, silence, device)
