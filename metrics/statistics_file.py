"""Real statistics as the `mu` and `sigma` .npz of pytorch-fid and clean-fid.

Ours add a third entry, `qiren`: JSON that says how they were made, so that a mix-up is refused.
"""

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qiren.dnnlib.cache import file_sha256
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.outputs import check_absent
from qiren.metrics.features.extractor import Summary
from qiren.metrics.features.spaces import FEATURES
from qiren.metrics.features.weights import Weights
from qiren.metrics.moments import Gaussian
from qiren.metrics.protocol import Protocol
from qiren.metrics.reference import Reference

_RECORD_KEY = "qiren"
_RECORD_FIELDS = ("features", "weights_sha256", "resizing", "resolution", "count", "data_sha256")
_VERSION = "features_version"  # Files that lack it have the first.
_MAX_BYTES = 2**26  # Twice a 2048 x 2048 covariance in float64.
_ROUNDING = 1e-4  # Of the largest variance. Some programs gather their statistics in float32.


def is_statistics_file(path: Path) -> bool:
    """Whether the path is an .npz, other than one that holds pictures and no statistics."""
    if path.suffix.lower() != ".npz" or path.is_dir():
        return False
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return not {"mu.npy", "sigma.npy"}.isdisjoint(archive.namelist())
    return True


def check_source(path: Path, protocol: Protocol) -> None:
    """Refuse a statistics file for what can be told before any weights are at hand."""
    _check_one_resizing(protocol)
    if protocol.needs_rows:
        raise UserError("kid and pr need the real pictures as --data, not just their statistics")
    if not path.is_file():
        raise UserError(f"there is no statistics file at {path}")


def check_destination(path: Path, protocol: Protocol, overwrite: bool) -> None:
    _check_one_resizing(protocol)
    if path.suffix.lower() != ".npz":
        raise UserError(f"--save-stats must name an .npz file, not {path}")
    check_absent(path, overwrite)


def _check_one_resizing(protocol: Protocol) -> None:
    if len(protocol.resizings) > 1:
        raise UserError("a statistics file serves one resizing: ask for clean_fid on its own")


def save_statistics(path: Path, reference: Reference, weights: Weights) -> None:
    ((resizing, summary),) = reference.summaries.items()
    made = (weights.label, weights.sha256, resizing)
    values = (*made, reference.resolution, reference.count, reference.sha256)
    record = dict(zip(_RECORD_FIELDS, values, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, durable=True) as file:
        np.savez(
            file,
            mu=summary.gaussian.mean.numpy(),
            sigma=summary.gaussian.covariance.numpy(),
            qiren=json.dumps(record | {_VERSION: weights.version}),
        )


def load_statistics(path: Path, protocol: Protocol, weights: Weights, resolution: int) -> Reference:
    (resizing,) = protocol.resizings
    try:
        mu, sigma, record = _read(path)
        own = {"features": weights.label, "weights_sha256": weights.sha256, "resizing": resizing}
        if record and not record.items() >= own.items():
            raise UserError(
                f"it was made with {record['features']} and {record['resizing']}, and this score "
                f"uses {weights.label} and {resizing}"
            )
        if record and record[_VERSION] != weights.version:
            raise UserError(
                f"another release made it, whose {weights.features} features differ; "
                "make it again with --save-stats"
            )
        if record and record["resolution"] != resolution:
            raise UserError(
                f"it was made at {record['resolution']} px, and the samples have {resolution}"
            )
        summaries = {resizing: Summary(_checked_gaussian(mu, sigma, protocol.features))}
    except UserError as error:
        raise UserError(f"cannot use {path}: {error}") from error
    if record is None:
        return Reference(summaries=summaries, sha256=file_sha256(path))
    return Reference(
        summaries=summaries,
        sha256=record["data_sha256"],
        count=record["count"],
        resolution=record["resolution"],
    )


def _read(path: Path) -> tuple[np.ndarray, np.ndarray, dict[str, Any] | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        if not {"mu.npy", "sigma.npy"} <= sizes.keys():
            raise UserError("it does not hold the arrays mu and sigma")
        if max(sizes.get(f"{key}.npy", 0) for key in ("mu", "sigma", _RECORD_KEY)) > _MAX_BYTES:
            raise UserError("an array in it is larger than 64 MiB")
        with np.load(path, allow_pickle=False) as arrays:
            record = None
            if _RECORD_KEY in arrays:
                stored = json.loads(str(arrays[_RECORD_KEY]))
                record = {field: stored[field] for field in _RECORD_FIELDS}
                record[_VERSION] = stored.get(_VERSION, 1)
            return arrays["mu"].astype(np.float64), arrays["sigma"].astype(np.float64), record
    except (UserError, PermissionError):
        raise
    except Exception as error:  # Unzippers and NumPy raise many kinds on damaged bytes.
        raise UserError("it is not an .npz of plain arrays, or is cut short") from error


def _checked_gaussian(mu: np.ndarray, sigma: np.ndarray, features: str) -> Gaussian:
    size = FEATURES[features].size
    if (mu.shape, sigma.shape) != ((size,), (size, size)):
        raise UserError(
            f"mu and sigma have shapes {mu.shape} and {sigma.shape}, and {features} has "
            f"{size} features"
        )
    if not (np.isfinite(mu).all() and np.isfinite(sigma).all()):
        raise UserError("it holds values that are not finite")
    variances = torch.linalg.eigvalsh(torch.tensor(sigma)).numpy()
    if max(-variances[0], np.abs(sigma - sigma.T).max()) > _ROUNDING * variances[-1]:
        raise UserError("sigma is not a covariance matrix")
    return Gaussian(torch.tensor(mu), torch.tensor(sigma))
