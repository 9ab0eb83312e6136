"""One run of an experiment, and the folder that keeps the outcomes of many."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, Self

import torch

from qiren.dnnlib.console import forgiving, log, showing_log
from qiren.dnnlib.errors import DivergedError
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.version import __version__

Outcome = dict[str, Any]
ERROR = "error"  # What tuning lowers. A run that diverged has an empty outcome.
SECONDS = "seconds"
MADE_WITH = "made_with"


class Job(ABC):
    """One run of an experiment.

    Its files are named after all that decides them, so no other job's can pass for its own.
    """

    @property
    @abstractmethod
    def folder_name(self) -> str: ...

    @property
    def outcome_name(self) -> str:
        return "outcome.json"

    def precision(self, device: torch.device) -> str:
        return "fp32"

    def prepare(self, device: torch.device) -> None:  # noqa: B027
        """Cache what all of an experiment's jobs need, or each worker would compute it again."""

    @abstractmethod
    def value(self, knob: str) -> float: ...

    @abstractmethod
    def changed(self, **knobs: Any) -> Self:
        """A copy of the job with another seed, or other values of what is tuned."""

    @abstractmethod
    def count_parameters(self) -> int: ...

    @abstractmethod
    def estimate(self, folder: Path, device: torch.device) -> float:
        """The seconds that it still needs, from a few timed steps."""

    @abstractmethod
    def run(self, folder: Path, device: torch.device) -> Outcome: ...


def fingerprint(description: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:12]


def _made_with(job: Job, device: torch.device) -> str:
    threads = torch.get_num_threads()
    place = f"{threads} CPU thread{'s' * (threads > 1)}"
    if device.type == "cuda":
        place = torch.cuda.get_device_name(device)
    lowered = ", with bf16" if job.precision(device) == "bf16" else ""
    return f"QIREN {__version__} and PyTorch {torch.__version__} on {place}{lowered}"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, job: Job) -> Path:
        return self.root / job.folder_name

    def file(self, job: Job) -> Path:
        return self.folder(job) / job.outcome_name

    def outcome(self, job: Job) -> Outcome | None:
        try:
            return dict(json.loads(self.file(job).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):  # A damaged one is made again.
            return None

    def complete(self, job: Job, device: torch.device) -> None:
        """Run it, with what it prints in a log beside its files."""
        folder = self.folder(job)
        folder.mkdir(parents=True, exist_ok=True)
        with (
            (folder / "log.txt").open("a", buffering=1, encoding="utf-8") as text,
            redirect_stdout(forgiving(text)),
            redirect_stderr(forgiving(text)),
            showing_log(),
        ):
            try:
                outcome = job.run(folder, device) | {MADE_WITH: _made_with(job, device)}
            except DivergedError as error:
                log.warning(str(error))
                outcome = {}
        with atomic_write(self.file(job), durable=True) as file:
            file.write(json.dumps(outcome).encode() + b"\n")
