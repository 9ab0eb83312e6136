"""The folder that a job of any product writes to, and that no second job may enter."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.locks import claim
from qiren.dnnlib.outputs import check_free

CHECKPOINT_FILE, METRICS_FILE = "checkpoint.safetensors", "metrics.json"


@dataclass(frozen=True)
class Output:
    """A folder, and the patterns of a job's files. `overwrite` is None if there is no such flag."""

    path: Path
    files: Sequence[str]
    overwrite: bool | None
    lock_name: str = ".qiren.lock"

    def check_free(self) -> None:
        """Refuse a folder that holds any of the files, unless they are an unfinished job's."""
        unfinished = self.overwrite is not None and (self.path / CHECKPOINT_FILE).exists()
        check_free(self.path, self.files, unfinished or self.overwrite)

    def claim(self, job: str = "job") -> AbstractContextManager[None]:
        busy = f"another {job} is running in {self.path}; choose another --outdir"
        return claim(self.path / self.lock_name, busy)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path, durable=True) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def check_outside(outdir: Path, data: Path | None) -> None:
    if data and outdir.resolve().is_relative_to(data.resolve()):
        raise UserError("--outdir lies in --data, where later runs would train on its pictures")
