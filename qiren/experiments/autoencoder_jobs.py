"""Training one autoencoder, as a job."""

import functools
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from qiren.dnnlib.data.labels import LabelledSet, hold_out, load_labelled
from qiren.dnnlib.data.reference import DataReference
from qiren.dnnlib.data.selection import open_reader
from qiren.dnnlib.errors import UserError
from qiren.experiments.jobs import ERROR, SECONDS, Job, Outcome, fingerprint
from qiren.networks.autoencoder.config import AutoencoderConfig
from qiren.networks.autoencoder.model import ConvAutoencoder
from qiren.training.autoencoder.config import AutoencoderSettings
from qiren.training.autoencoder.folder import write_model
from qiren.training.autoencoder.loop import train_autoencoder

_TIMED_STEPS = 8


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """A reference by which a worker finds the data. `digest` covers pixels, classes and split."""

    data: DataReference
    resolution: int
    training: int
    digest: str

    @classmethod
    def of(cls, source: DataReference, data: LabelledSet) -> "Corpus":
        labels = None if data.labels is None else data.labels.tolist()
        digest = fingerprint(
            {"pixels": data.sha256, "labels": labels, "out": data.held_out.tolist()}
        )
        sizes = {"resolution": data.pixels.shape[1], "training": len(data.training)}
        return cls(data=source, digest=digest, **sizes)

    def load(self) -> LabelledSet:
        with open_reader(Path(self.data.name), self.data.reading) as reader:
            data = load_labelled(reader, self.resolution)
        if Corpus.of(self.data, data) != self:
            raise UserError(f"the pictures in {self.data.name} changed during the experiment")
        return data


@dataclass(frozen=True, kw_only=True)
class AutoencoderJob(Job):
    """The training of one autoencoder.

    A trial holds a part of the training pictures out, and never sees the test pictures.
    """

    corpus: Corpus
    settings: AutoencoderSettings
    is_trial: bool = False

    @property
    def folder_name(self) -> str:
        model = self.settings.model
        about_data = {"data": self.corpus.digest, "trial": self.is_trial}
        digest = fingerprint(self.settings.to_json(shortest=True) | about_data)
        return f"{model.encoder}-latent{model.latent}-seed{model.seed}-{digest}"

    def value(self, knob: str) -> float:
        return float(getattr(self.settings, knob))

    def changed(self, **knobs: Any) -> Self:
        model = replace(self.settings.model, seed=knobs.pop("seed", self.settings.model.seed))
        return replace(self, settings=replace(self.settings, model=model, **knobs))

    def count_parameters(self) -> int:
        return ConvAutoencoder(self.settings.model).count_trained()

    def estimate(self, folder: Path, device: torch.device) -> float:
        model, pictures = self.settings.model, self.corpus.training
        # The steps cost the same whatever the first layer, if its features are kept.
        alike = replace(model, encoder="classical", layers=1, seed=0)
        step = _seconds_a_step(AutoencoderSettings(model=alike, batch=self.settings.batch), device)
        passes = 2.5  # Ahead of training, and for the scores.
        return self.settings.steps(pictures) * step + passes * pictures * _seconds_a_picture(
            model, device
        )

    def run(self, folder: Path, device: torch.device) -> Outcome:
        data = self.corpus.load()
        if self.is_trial:
            training, held_out = hold_out(data.training)
            data = replace(data, training=training, held_out=held_out, classes=[], labels=None)
        start = time.process_time()  # Unlike the clock, it leaves out waiting for other runs.
        outcome = train_autoencoder(self.settings, data, device)
        seconds = time.process_time() - start
        metrics, _ = write_model(folder, self.settings, data, outcome)
        return metrics | {ERROR: metrics["mse"], SECONDS: seconds}


@functools.cache
def _seconds_a_step(settings: AutoencoderSettings, device: torch.device) -> float:
    model, batch = settings.model, settings.batch
    blank = LabelledSet(
        pixels=np.zeros((batch, model.resolution, model.resolution, model.channels), np.uint8),
        sha256="",
        classes=[],
        labels=None,
        training=np.arange(batch),
        held_out=np.arange(1),
        own_split=False,
    )
    train_autoencoder(replace(settings, epochs=1), blank, device)
    outcome = train_autoencoder(replace(settings, epochs=_TIMED_STEPS), blank, device)
    return outcome.seconds / _TIMED_STEPS


@torch.no_grad()
def _seconds_a_picture(model: AutoencoderConfig, device: torch.device) -> float:
    """The seconds that the first layer takes for a picture.

    A deep circuit is timed on a single picture.
    """
    first = ConvAutoencoder(model).first.to(device)
    for count in (1, 32):
        batch = torch.zeros(count, model.channels, model.resolution, model.resolution)
        start = time.monotonic()
        first(batch.to(device)).cpu()
        if (seconds := time.monotonic() - start) > 0.03:
            break
    return seconds / count
