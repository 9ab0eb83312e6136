"""The checkpoint of a fit or an autoencoder, from which the same command goes on."""

import json
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import DivergedError, UserError
from qiren.dnnlib.files import atomic_write, remove_partial_files
from qiren.dnnlib.outputs import OVERWRITE
from qiren.dnnlib.saved_batches import SECONDS_BETWEEN_SAVES, discard
from qiren.networks import storage
from qiren.training.output import CHECKPOINT_FILE, Output
from qiren.training.stop_signals import PATIENCE_SECONDS, StopSignals

_FEATURES = ".qiren-features"

Result = TypeVar("Result")
GoOn = Callable[[int, str], bool]  # Takes the steps done and a remark, and says whether to go on.


class Resumption:
    """The keeper of a job's checkpoint, which saves and restores it.

    `identity` is all that decides the job, as JSON can hold it.
    """

    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        self.file, self.features = folder / CHECKPOINT_FILE, folder / _FEATURES
        self._identity = json.loads(json.dumps(identity))
        self._saved_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES

    @property
    def is_own(self) -> bool:
        try:
            self.check_own()
        except (UserError, OSError):
            return False
        return True

    @property
    def progress(self) -> dict[str, Any]:
        """The `progress` that this job last saved, which is empty if it has saved none."""
        return storage.read_header(self.file)["progress"] if self.is_own else {}

    def check_own(self) -> None:
        try:
            with storage.loading(self.file):
                stored = dict(storage.read(self.file, storage.PROGRESS_KIND)[0]["identity"])
        except UserError as error:
            raise UserError(f"{error}; choose another --outdir, {OVERWRITE}") from error
        for name, value in self._identity.items():
            if stored.get(name) != value:
                raise UserError(
                    f"{self.file.parent} holds an unfinished job with other {name}; give its own "
                    f"command to continue it, choose another --outdir, {OVERWRITE}"
                )

    def save(
        self,
        model: nn.Module,
        optimiser: torch.optim.Optimizer | None,
        progress: Mapping[str, Any],
        extra: Mapping[str, Tensor] | None = None,
    ) -> None:
        moments = optimiser.state_dict()["state"] if optimiser else {}
        tensors = model.state_dict(prefix="model.") | dict(extra or {})
        tensors |= {f"adam.{i}.{key}": x for i in moments for key, x in moments[i].items()}
        header = {"identity": self._identity, "progress": progress}
        with atomic_write(self.file, durable=True) as file:
            file.write(storage.pack(storage.PROGRESS_KIND, header, tensors))
        self._saved_at = time.monotonic()

    def restore(
        self, model: nn.Module, optimiser: torch.optim.Optimizer | None
    ) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        """The `progress` and tensors that were saved, if there are any."""
        if not self.file.exists():
            return None
        with storage.loading(self.file):
            header, tensors = storage.read(self.file, storage.PROGRESS_KIND)
            weights = storage.with_prefix(tensors, "model.")
            storage.check_tensors(weights, model.state_dict())
        model.load_state_dict(weights)
        if optimiser is None:
            return header["progress"], tensors
        state = optimiser.state_dict()
        for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
            if moments := storage.with_prefix(tensors, f"adam.{index}."):
                # Fused Adam needs them laid out as the parameter is.
                state["state"][index] = {
                    key: x if key == "step" else torch.empty_like(parameter).copy_(x)
                    for key, x in moments.items()
                }
        optimiser.load_state_dict(state)
        return header["progress"], tensors

    def discard(self) -> None:
        discard(self.features)
        self.file.unlink(missing_ok=True)


def run_resumably(
    output: Output,
    identity: Mapping[str, Any],
    bar: AbstractContextManager[Callable[[int, str], None]],
    job: Callable[[Resumption, GoOn], Result],
) -> tuple[Result | None, signal.Signals | None]:
    """The job's result, and the signal that cut it short, if any.

    A job that does not end within seconds of a signal is dropped, and has only its checkpoint.
    """
    folder, resumption = output.path, Resumption(output.path, identity)

    def go_on(steps: int, remark: str) -> bool:
        show(steps, remark)
        return not signals.received

    with StopSignals() as signals, output.claim(), bar as show:
        output.check_free()
        remove_partial_files(folder)
        try:
            if resumption.file.exists():
                resumption.check_own()
            else:
                resumption.discard()
        except UserError:
            if not output.overwrite:
                raise
            resumption.discard()
        try:
            result = signals.unless_stopped(lambda: job(resumption, go_on), PATIENCE_SECONDS)
        except DivergedError:
            resumption.discard()  # Going on would diverge again.
            raise
        if not signals.received:
            resumption.discard()
    if not signals.received:
        (folder / output.lock_name).unlink(
            missing_ok=True
        )  # The model file keeps others out from now on.
    return result, signals.first
