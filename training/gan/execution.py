"""How one call runs the step. Unlike the settings, this may change when a run continues."""

import dataclasses
import json
from dataclasses import dataclass
from functools import partial

import torch

from qiren.dnnlib.console import log
from qiren.dnnlib.errors import UserError, is_out_of_memory
from qiren.torch_utils.capturing import STREAMS
from qiren.torch_utils.devices import has_bf16
from qiren.torch_utils.distributed import exchanging
from qiren.training.gan.memory import fitting_pass, steps_that_fit
from qiren.training.gan.plan import Plan
from qiren.training.gan.step import Gan

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
# In steps' memory. A graph keeps its own, and each stream of it keeps what the others have read.
_ROOM_FOR_A_GRAPH, _ROOM_FOR_BRANCHES = 2, 10


@dataclass(frozen=True, kw_only=True)
class Execution:
    """The precision, compilation and pass size with which the step runs.

    `precision` gives the `dtype` that a `Gan` takes. A rank takes `batch_gpu` pictures at a time,
    or with None its whole share.
    """

    precision: str
    compile: bool
    batch_gpu: int | None = None

    @classmethod
    def choose(cls, device: torch.device, precision: str | None, compile: bool) -> "Execution":
        return cls(precision=precision or ("bf16" if has_bf16(device) else "fp32"), compile=compile)

    def fitted(self, plan: Plan, ranks: int, device: torch.device) -> "Execution":
        """A copy with the plan's `batch_gpu`, or else the one that memory asks for."""
        batch_gpu = plan.batch_gpu or fitting_pass(plan.settings, ranks, device, self.dtype)
        return dataclasses.replace(self, batch_gpu=batch_gpu)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Execution":
        return cls(**json.loads(content))

    def to_bytes(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    def prepare(self, gan: Gan) -> None:
        """Compile the step if that is asked for, and capture it on a GPU.

        Every rank calls this before its first step.
        """
        if gan.measured and self.compile:
            raise UserError("a step that draws --shots cannot be compiled; leave out --compile")
        if gan.measured or gan.images_seen >= gan.settings.total_images:
            return
        if self.compile:
            _compile(gan)
        if (streams := self._streams(gan)) and (self.compile or _has_only_built_in_parts(gan)):
            try:
                gan.capture(streams)
            except RuntimeError as error:
                log.warning(f"The step cannot be captured, so it is slower: {_cause(error)}.")

    def _streams(self, gan: Gan) -> int:
        """How many streams a captured step can have, or 0 if it cannot be captured."""
        if gan.device.type != "cuda" or gan.ranks.count > 1:
            return 0
        room = partial(steps_that_fit, gan.settings, device=gan.device, dtype=self.dtype)
        if room(gan.settings.batch) >= _ROOM_FOR_BRANCHES:  # They keep what every pass has read.
            return STREAMS
        return int(room(gan.pass_size) >= _ROOM_FOR_A_GRAPH)


def _compile(gan: Gan) -> None:
    if gan.ranks.index == 0:
        log.warning("Compiling the step, which may take minutes.")
    try:
        with exchanging():
            gan.compile()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        message = f"the step cannot be compiled ({_cause(error)}); leave out --compile"
        raise UserError(message) from error


def _has_only_built_in_parts(gan: Gan) -> bool:
    """Whether no user's code runs in a step. A graph would repeat its first call's decisions."""
    parts = [
        x for network in (gan.generator, gan.discriminator, gan.loss) for x in network.modules()
    ]
    return all(type(x).__module__.startswith(("qiren.", "torch.")) for x in parts)


def _cause(error: RuntimeError) -> str:
    return str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
