"""The paper's signals and its protocol for fitting them, which Table 1 and the ablations share."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.layout import Selection
from qiren.dnnlib.media.signal_sources import BUILTIN_PICTURES, builtin_picture, read_signal
from qiren.dnnlib.media.signals import Signal
from qiren.experiments.fit_jobs import FitJob
from qiren.experiments.jobs import Store
from qiren.experiments.report import Cell, Row, duration
from qiren.experiments.study import TUNING_NOTE, Study
from qiren.training.signal import defaults

SOUND, SOUND_SAMPLES = "sound", 1000
MODEL_NAMES = {
    "relu": "ReLU",
    "tanh": "Tanh",
    "rff": "ReLU + RFF",
    "siren": "SIREN",
    "lff": "Learned Fourier features",
    "qiren": "QIREN",
}
INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
MSE_SCALE = 1000
_AUTHORS_SETTINGS = {"bandwidth": 1.0, "lr": 0.03, "gain": 1.0}

Studies = Mapping[str, Study[FitJob]]  # By the signal's name.


@dataclass(frozen=True)
class Task:
    name: str
    target: Signal
    larger: Signal | None = None

    @classmethod
    def of_picture(cls, name: str) -> "Task":
        return cls(name, *(builtin_picture(name, Selection(size=size)) for size in (32, 64)))

    @classmethod
    def of_sound(cls, path: Path) -> "Task":
        """The task of fitting a sound file or, if it is too long, the samples in its middle."""
        if not path.is_file():
            raise UserError(f"there is no sound at {path}")
        sound = read_signal(path, Selection(middle=SOUND_SAMPLES))
        if not sound.layout.is_sound:
            raise UserError(f"--sound must be a sound, and {path} is a picture")
        values = sound.values.mean(1, keepdims=True)
        if not (peak := float(np.abs(values).max())):
            raise UserError(f"the channels of {path} cancel each other; save one of them")
        layout = replace(sound.layout, channels=1, peak=sound.layout.peak * peak)
        return cls(SOUND, Signal(layout, values / peak))

    def interpolated(self, mode: str) -> Signal:
        assert self.larger is not None
        image = torch.from_numpy(self.target.values).movedim(2, 0)[None]
        enlarged = functional.interpolate(image, self.larger.layout.shape[:2], mode=mode)
        return Signal(self.larger.layout, enlarged[0].movedim(0, 2).numpy())


def pictures() -> list[Task]:
    return [Task.of_picture(name) for name in BUILTIN_PICTURES]


@dataclass(frozen=True, kw_only=True)
class Effort:
    """The numbers of seeds, trials and steps that an experiment spends.

    `steps` takes the place of every fit's own number.
    """

    seeds: int
    trials: int
    steps: int | None = None

    def job(self, task: Task, model: str, flags: Mapping[str, Any]) -> FitJob:
        flags = {**flags, "steps": flags.get("steps") if self.steps is None else self.steps}
        settings = defaults.resolve(model, task.target.layout, flags)
        return FitJob(name=task.name, target=task.target, larger=task.larger, settings=settings)

    def with_defaults(self, task: Task, model: str) -> Study[FitJob]:
        return Study(job=self.job(task, model, {}), seeds=self.seeds)

    def as_in_paper(self, task: Task, model: str, **flags: Any) -> Study[FitJob]:
        """A study with the paper's steps and optimiser.

        The search starts from our defaults, which for QIREN come second to its authors' settings.
        """
        flags |= {"schedule": "constant", "steps": 600 if task.name == "astronaut" else 300}
        job = self.job(task, model, flags)
        # A rate that never falls has to be lower than a schedule's peak.
        job = job.changed(lr=job.value("lr") / 2)
        knobs = ("bandwidth", "lr") if model == "pure" else tuple(_AUTHORS_SETTINGS)
        study = Study(job=job, seeds=self.seeds, knobs=knobs, trials=self.trials)
        if model != "qiren":
            return study
        ours = {knob: job.value(knob) for knob in knobs}
        return replace(study, job=job.changed(**_AUTHORS_SETTINGS), second_start=ours)

    @property
    def heading(self) -> str:
        shortened = f", cut to {self.steps} steps" if self.steps else ""
        return f"{self.seeds} seed{'s' * (self.seeds > 1)}{shortened}"

    @property
    def protocol_note(self) -> str:
        return (
            "Full-batch Adam (0.9, 0.999) at a constant rate, for 300 steps (Astronaut: 600). "
            f"Each model had {self.trials} trials on each signal, to choose its rate, its gain and "
            f"its bandwidth or omega by the error of the fit. {TUNING_NOTE} QIREN starts from its "
            "authors' settings, a rate of 0.03 and gains of 1, and has half of its trials from our "
            "defaults."
        )


def row(name: str, studies: Studies, store: Store, key: str, published: Mapping[str, float]) -> Row:
    cells = {
        signal.title(): Cell.of(study, store, key, published.get(signal), MSE_SCALE)
        for signal, study in studies.items()
    }
    return Row(name, cells, _costs(cells.values()))


def _costs(cells: Iterable[Cell]) -> dict[str, str]:
    cells = list(cells)
    counts = dict.fromkeys(f"{cell.parameters:,}" for cell in cells)
    seconds = [cell.seconds for cell in cells if cell.seconds is not None]
    time = duration(statistics.mean(seconds)) if seconds else ""
    return {"Parameters": " / ".join(counts), "Time": time}


def sound_note(task: Task) -> str:
    return (
        f"The sound is {task.target.layout.extent} from the middle of the given file. The paper's "
        "is from a Bach cello suite, and its figures apply to that one alone."
    )
