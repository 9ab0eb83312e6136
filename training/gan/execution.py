"""How one call runs the step. Unlike the settings, this may change when a run continues."""

import dataclasses
import json
from dataclasses import dataclass

import torch

from qiren.dnnlib.console import log
from qiren.dnnlib.errors import UserError, is_out_of_memory
from qiren.torch_utils.devices import has_bf16
from qiren.torch_utils.distributed import exchanging
from qiren.training.gan.memory import fitting_pass
from qiren.training.gan.plan import Plan
from qiren.training.gan.step import Gan

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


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
        """Compile the step, if that is asked for. Every rank calls it before its first step."""
        if not self.compile or gan.images_seen >= gan.settings.total_images:
            return
        if gan.ranks.index == 0:
            log.warning("Compiling the step, which may take minutes.")
        try:
            with exchanging():
                gan.compile()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
            raise UserError(
                f"the step cannot be compiled ({cause}); leave out --compile"
            ) from error
