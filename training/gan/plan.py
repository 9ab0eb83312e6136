"""All that a run was told at its start, which its checkpoints carry."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from qiren.dnnlib.data.reference import DataReference
from qiren.metrics.protocol import Protocol
from qiren.training.gan.config import Settings


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A run's settings, data and scoring.

    `resume` is where the first weights came from; `weights` are the feature network's.
    """

    preset: str
    settings: Settings
    data: DataReference
    snap: int
    batch_gpu: int | None = None
    resume: str | None = None
    scoring: Protocol | None = None
    weights: str | None = None
    weights_sha256: str | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        scoring = stored["scoring"]
        parts: dict[str, Any] = {
            "settings": Settings.from_json(stored["settings"]),
            "data": DataReference(**stored["data"]),
            "scoring": scoring and Protocol.from_json(scoring),
        }
        return cls(**stored | parts)

    def to_json(self) -> dict[str, Any]:
        scoring = self.scoring and self.scoring.to_json()
        return dataclasses.asdict(self) | {"settings": self.settings.to_json(), "scoring": scoring}

    @property
    def identity(self) -> tuple[object, ...]:
        """What stays the same through all calls of one run."""
        return dataclasses.replace(self.settings, kimg=None), self.data.sha256, self.resume

    def training_record(self, images_seen: int) -> dict[str, Any]:
        """The record in a model file. People pass those on, so it names no path."""
        settings = self.settings.to_json()
        return {"kimg": images_seen / 1000, "preset": self.preset, "settings": settings}

    def description(self) -> dict[str, Any]:
        """The content of settings.json."""
        return {
            "preset": self.preset,
            **self.data.description(),
            "resume": self.resume,
            "snap": self.snap,
            "batch_gpu": self.batch_gpu,
            "scoring": self.scoring and self.scoring.to_json(),
            **self.settings.to_json(),
        }
