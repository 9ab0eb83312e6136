"""Training a GAN and scoring its last generator, as a job."""

import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from qiren.dnnlib.data.reference import DataReference
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import flag_values
from qiren.experiments.jobs import ERROR, SECONDS, Job, Outcome, fingerprint
from qiren.metrics import picture_sets
from qiren.metrics.evaluator import Evaluator
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.weights import Weights
from qiren.metrics.protocol import Protocol
from qiren.metrics.reference import measure_reference
from qiren.networks.gan.generator import build_generator
from qiren.networks.gan.model_file import load_generator
from qiren.training.gan import presets
from qiren.training.gan.checkpoint import checkpoints_in
from qiren.training.gan.config import Settings
from qiren.training.gan.execution import Execution
from qiren.training.gan.launch import launch
from qiren.training.gan.overrides import resolve
from qiren.training.gan.request import Request
from qiren.training.gan.scoring import generated
from qiren.training.gan.step import Gan

RESOLUTION = 32
_TIMED_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class GanJob(Job):
    """The training and scoring of one GAN.

    `flags` are those of `qiren train`. It is scored with `weights`, which gives its error, and with
    each of `more_weights`. Scoring a run in another way does not train it again.
    """

    data: DataReference
    channels: int
    preset: str
    flags: Mapping[str, Any]
    protocol: Protocol
    weights: Weights
    more_weights: tuple[Weights, ...] = ()
    compile: bool

    @functools.cached_property
    def settings(self) -> Settings:
        settings = resolve(presets.PRESETS[self.preset], self.flags)
        return replace(settings, generator=replace(settings.generator, channels=self.channels))

    @functools.cached_property
    def folder_name(self) -> str:
        training = {"preset": self.preset, "data": self.data.sha256}
        digest = fingerprint(self.settings.to_json(shortest=True) | training)
        return f"{self.settings.generator.name}-seed{self.settings.seed}-{digest}"

    @property
    def outcome_name(self) -> str:
        scoring = self.protocol.to_json(shortest=True) | {"weights": self.weights.sha256}
        scoring |= {"version": self.weights.version} if self.weights.version > 1 else {}
        scoring |= {x.features: (x.sha256, x.version) for x in self.more_weights}
        return f"outcome-{fingerprint(scoring)}.json"

    def precision(self, device: torch.device) -> str:
        return Execution.choose(device, None, self.compile).precision

    def value(self, knob: str) -> float:
        return float(flag_values(self.settings)[knob])

    def changed(self, **knobs: Any) -> Self:
        return replace(self, flags={**self.flags, **knobs})

    def count_parameters(self) -> int:
        return build_generator(self.settings.generator).count_parameters()

    def estimate(self, folder: Path, device: torch.device) -> float:
        left = max(self.settings.total_images - max(checkpoints_in(folder), default=0), 0)
        tuned = {
            knob: 1.0 for knob in ("bandwidth", "frontend_lr_scale", "glr") if knob in self.flags
        }
        alike = self.changed(**tuned, seed=0, kimg=1).settings
        a_sample = sum(_seconds_a_sample(x, device) for x in (self.weights, *self.more_weights))
        return left * _seconds_an_image(alike, device) + self.protocol.samples * a_sample

    def prepare(self, device: torch.device) -> None:
        self._evaluators(self._reals(), device)

    def run(self, folder: Path, device: torch.device) -> Outcome:
        reals = self._reals()
        request = Request(
            outdir=folder,
            data=self.data.source,
            reading=self.data.reading,
            device=str(device),
            preset=self.preset,
            compile=self.compile,
            overrides=self.flags,
        )
        _, run, signal = launch(request)
        if signal or run is None:
            raise KeyboardInterrupt

        generator = load_generator(folder).to(device)
        samples = generated(generator, self.protocol.samples, self.protocol.seed)
        first, *more = (x.score(samples)[0] for x in self._evaluators(reals, device))
        outcome = {ERROR: first.value, SECONDS: run.log.seconds, "metric": first.name}
        return outcome | {result.name: result.value for result in more}

    def _reals(self) -> picture_sets.PictureSet:
        dataset = self.data.load(RESOLUTION, quiet=True)
        if dataset.sha256 != self.data.sha256:
            raise UserError(f"the pictures in {self.data.name} changed during the experiment")
        return picture_sets.in_memory(dataset.pixels)

    def _evaluators(self, reals: picture_sets.PictureSet, device: torch.device) -> list[Evaluator]:
        evaluators = []
        for weights in (self.weights, *self.more_weights):
            protocol = replace(self.protocol, features=weights.features)
            extractor = Extractor(weights, device)
            reference = measure_reference(reals, extractor, protocol)
            evaluators.append(Evaluator(protocol, extractor, reference))
        return evaluators


@functools.cache
def _seconds_an_image(settings: Settings, device: torch.device) -> float:
    gan = Gan(settings, device, dtype=Execution.choose(device, None, compile=False).dtype)
    shape = (settings.batch, RESOLUTION, RESOLUTION, settings.generator.channels)
    pictures = torch.zeros(shape, dtype=torch.uint8)
    return _seconds_a_call(lambda: gan.step(pictures)["generator_loss"]) / settings.batch


@functools.cache
def _seconds_a_sample(weights: Weights, device: torch.device) -> float:
    extractor = Extractor(weights, device)
    pictures = np.zeros((16, RESOLUTION, RESOLUTION, 3), np.uint8)
    return _seconds_a_call(lambda: extractor(pictures, extractor.space.resizing)) / len(pictures)


def _seconds_a_call(call: Callable[[], torch.Tensor]) -> float:
    call().cpu()  # The first builds kernels, and reading the result waits for a GPU.
    calls, start = 0, time.monotonic()
    while not calls or time.monotonic() - start < _TIMED_SECONDS:
        call().cpu()
        calls += 1
    return (time.monotonic() - start) / calls
