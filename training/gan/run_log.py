"""What a run has measured so far."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

Record = dict[str, float]


@dataclass(kw_only=True)
class RunLog:
    """A run's statistics, scores and time so far.

    `records` are the lines of stats.jsonl, and `pending` each step's values since the last.
    """

    records: list[Record] = field(default_factory=list)
    scores: list[Record] = field(default_factory=list)
    pending: dict[str, list[float]] = field(default_factory=dict)
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self._unread: dict[str, list[Tensor]] = {}

    def add_step(self, stats: Mapping[str, Tensor]) -> None:
        """Keep a step's statistics without reading them.

        Reading a value would make the host wait for the GPU, so that is left for later.
        """
        for name, value in stats.items():
            self._unread.setdefault(name, []).append(value)

    def pending_means(self) -> Record:
        self._read()
        return {name: sum(values) / len(values) for name, values in self.pending.items()}

    def not_finite(self) -> list[str]:
        return [name for name, mean in self.pending_means().items() if not math.isfinite(mean)]

    def close_record(self, kimg: float) -> Record | None:
        """Sum up the steps since the last record, if there are any."""
        if not (means := self.pending_means()):
            return None
        self.pending = {}
        self.records.append({"kimg": kimg, "seconds": round(self.seconds, 2), **means})
        return self.records[-1]

    def to_bytes(self) -> bytes:
        self._read()
        names = ("records", "scores", "pending", "seconds")
        return json.dumps({name: getattr(self, name) for name in names}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "RunLog":
        return cls(**json.loads(content))

    def _read(self) -> None:
        for name, values in self._unread.items():
            self.pending.setdefault(name, []).extend(torch.stack(values).tolist())
        self._unread = {}
