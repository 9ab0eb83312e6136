"""Running a long job within a user's program, which it must leave as it found it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from signal import Signals, raise_signal
from typing import Any

import torch

from qiren.api.arguments import AnyPath, checked_path
from qiren.dnnlib.errors import UserError


@contextmanager
def with_gradients() -> Iterator[None]:
    """Let a job train, whatever mode its caller is in."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def pass_on(stop: Signals | None) -> None:
    """Deliver the signal that a job held back until it had saved. Ctrl-C then raises."""
    if stop:
        raise_signal(stop)


@contextmanager
def own_or_temporary(outdir: AnyPath | None) -> Iterator[Path]:
    if outdir is not None:
        yield checked_path("outdir", outdir)
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def finished(metrics: dict[str, Any] | None, stop: Signals | None) -> dict[str, Any]:
    """The metrics of a fit or an autoencoder, once any signal has been passed on."""
    pass_on(stop)
    if metrics is None:
        raise UserError(
            f"{stop.name if stop else 'a signal'} stopped the job before it had a result"
        )
    return metrics


def training_record(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a fit's or an autoencoder's metrics that its model file holds."""
    kept = ("parameters", "seconds", "steps", "epochs", "settings")
    return {name: metrics[name] for name in kept if name in metrics}
