"""A checkpoint: one file with all that a run needs to go on as if it had never stopped."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from qiren.dnnlib.console import log
from qiren.dnnlib.errors import UserError, check_integer
from qiren.networks import storage
from qiren.networks.gan.model_file import stored_generator_config
from qiren.training.gan.plan import Plan
from qiren.training.gan.run_log import RunLog
from qiren.training.gan.step import Gan

_NAME = re.compile(r"checkpoint-([0-9]{9,})\.safetensors")
_LOG = "log"  # JSON as a tensor of bytes, since a header may hold only so much.


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A run's plan, state and log at one moment.

    Randomness and the order of the data follow from the seed and `images_seen`.
    """

    plan: Plan
    images_seen: int
    state: dict[str, Tensor]
    log: RunLog

    @classmethod
    def of(cls, plan: Plan, gan: Gan, log: RunLog) -> "Checkpoint":
        return cls(plan=plan, images_seen=gan.images_seen, state=gan.state(), log=log)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with storage.loading(path):
            return cls.from_contents(*storage.read(path, storage.CHECKPOINT_KIND))

    @classmethod
    def from_contents(cls, header: storage.Header, tensors: dict[str, Tensor]) -> "Checkpoint":
        plan = Plan.from_json(header["plan"])
        if plan.settings.generator != stored_generator_config(header, tensors):
            raise UserError("its header describes two different generators")
        check_integer("its number of images", header["images_seen"], 0, 2**62)
        run_log = RunLog.from_bytes(tensors.pop(_LOG).numpy().tobytes())
        return cls(plan=plan, images_seen=header["images_seen"], state=tensors, log=run_log)

    def to_bytes(self) -> bytes:
        header = {
            # As in a model file, so that whatever takes one of those takes a checkpoint.
            "config": self.plan.settings.generator.to_json(shortest=True),
            "training": self.plan.training_record(self.images_seen),
            "plan": self.plan.to_json(),
            "images_seen": self.images_seen,
        }
        log = torch.frombuffer(bytearray(self.log.to_bytes()), dtype=torch.uint8)
        return storage.pack(storage.CHECKPOINT_KIND, header, self.state | {_LOG: log})

    def restore(self, gan: Gan) -> None:
        live = gan.state()
        storage.check_tensors(self.state, live)
        for name, tensor in live.items():
            tensor.copy_(self.state[name])
        gan.images_seen = self.images_seen


def checkpoint_path(folder: Path, images_seen: int) -> Path:
    return folder / f"checkpoint-{images_seen:09d}.safetensors"


def checkpoints_in(folder: Path) -> dict[int, Path]:
    """The folder's checkpoint files by their numbers of images, newest first."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("checkpoint-*"))
    return dict(sorted(((int(match[1]), path) for match, path in matches if match), reverse=True))


def read_latest(folder: Path) -> Checkpoint | None:
    """The folder's newest whole checkpoint. A whole one that cannot be used is an error."""
    latest, damages = None, []
    for images_seen, path in checkpoints_in(folder).items():
        try:
            checkpoint = Checkpoint.read(path)
        except UserError as error:
            if latest is None:  # What is wrong with an older one does not matter.
                if not isinstance(error, storage.DamagedFileError):
                    raise
                damages.append(str(error))
            continue
        if checkpoint.images_seen != images_seen:
            raise UserError(
                f"{path} is from {checkpoint.images_seen} images; give it its name back, or move it"
            )
        latest = latest or checkpoint
        if checkpoint.plan.identity != latest.plan.identity:  # Pruning would remove one of them.
            raise UserError(f"{folder} holds checkpoints of different runs; move one run's away")
    if latest is None and damages:
        raise UserError(f"{folder} has no whole checkpoint: {damages[0]}")
    if latest and damages:
        name = checkpoint_path(folder, latest.images_seen).name
        log.warning(f"Going back to {name}: {damages[0]}")
    return latest
