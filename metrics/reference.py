"""The real side of a comparison, and its cache, which is keyed by content."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qiren.dnnlib.cache import cache_folder
from qiren.dnnlib.console import log
from qiren.dnnlib.files import atomic_write
from qiren.metrics.features.extractor import Extractor, Summary
from qiren.metrics.moments import Gaussian
from qiren.metrics.picture_sets import PictureSet
from qiren.metrics.protocol import Protocol

# Up to here the rows are cached though nothing needs them yet, which spares a later KID the pass.
_ROWS_ALWAYS_CACHED = 100_000


@dataclass(frozen=True, kw_only=True)
class Reference:
    """The real pictures' side of a comparison.

    `summaries` has a summary for each resizing. Statistics from another program have no `count` or
    `resolution`, and their file's `sha256`.
    """

    summaries: dict[str, Summary]
    sha256: str
    count: int | None = None
    resolution: int | None = None

    @property
    def known(self) -> bool:
        """Whether we know how the statistics were made."""
        return self.count is not None


def measure_reference(pictures: PictureSet, extractor: Extractor, protocol: Protocol) -> Reference:
    own = extractor.space.resizing
    paths = {key: _cache_path(pictures, extractor, key) for key in protocol.resizings}
    summaries = {}
    for resizing, path in paths.items():
        if (cached := _read(path, protocol.needs_rows and resizing == own)) is not None:
            summaries[resizing] = cached

    if missing := [resizing for resizing in paths if resizing not in summaries]:
        keep_rows = protocol.needs_rows or pictures.count <= _ROWS_ALWAYS_CACHED
        fresh = extractor.summarise(pictures, missing, keep_rows=keep_rows, title="Real features")
        for resizing, summary in fresh.items():
            _write(paths[resizing], summary)
            summaries[resizing] = summary if protocol.needs_rows else Summary(summary.gaussian)
        extractor.forget(pictures, missing)
    return Reference(
        summaries=summaries,
        sha256=pictures.sha256,
        count=pictures.count,
        resolution=pictures.resolution,
    )


def _cache_path(pictures: PictureSet, extractor: Extractor, resizing: str) -> Path:
    weights = extractor.weights
    key = hashlib.sha256(f"{weights.version} {pictures.sha256} {weights.key} {resizing}".encode())
    return cache_folder() / "statistics" / f"{weights.features}-{key.hexdigest()[:32]}.npz"


def _read(path: Path, with_rows: bool) -> Summary | None:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            mean, covariance = (torch.from_numpy(arrays[key]) for key in ("mean", "covariance"))
            rows = torch.from_numpy(arrays["rows"]) if with_rows else None
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None  # Absent, damaged or without rows.
    return Summary(Gaussian(mean, covariance), rows)


def _write(path: Path, summary: Summary) -> None:
    arrays: dict[str, Any] = {
        "mean": summary.gaussian.mean,
        "covariance": summary.gaussian.covariance,
    }
    if summary.rows is not None:
        arrays["rows"] = summary.rows
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, durable=True) as file:
            np.savez(file, **arrays)
    except OSError as error:  # A full or read-only cache must not cost the result.
        log.warning(f"Statistics are not cached: {error.filename}: {error.strerror}")
