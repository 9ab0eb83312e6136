"""A run's scalars and samples for TensorBoard. Its steps are the images seen."""

from pathlib import Path
from typing import TYPE_CHECKING

from qiren.dnnlib.console import expendable
from qiren.dnnlib.errors import needing_extra
from qiren.dnnlib.media.pictures import Pixels
from qiren.training.gan.run_log import Record, RunLog

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


def writer_class() -> "type[SummaryWriter]":
    with needing_extra("tensorboard", "--tensorboard"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter


class Board:
    """The writer of events into a run's folder. A failure to write is not worth the run."""

    def __init__(self, folder: Path, images_seen: int, earlier: RunLog) -> None:
        is_first = not any(folder.glob("events.out.tfevents.*"))
        # TensorBoard then drops what a killed call logged after its last checkpoint.
        self._writer = writer_class()(str(folder), purge_step=images_seen + 1)
        if is_first:
            for record in earlier.records:
                self.add_record("stats", record)
            for record in earlier.scores:
                self.add_record("scores", record)

    def add_record(self, group: str, record: Record) -> None:
        with expendable("TensorBoard's curves"):
            for name in record.keys() - {"kimg"}:
                self._writer.add_scalar(
                    f"{group}/{name}", record[name], round(1000 * record["kimg"])
                )
            self._writer.flush()

    def add_samples(self, sheet: Pixels, images_seen: int) -> None:
        with expendable("TensorBoard's samples"):
            self._writer.add_image("samples", sheet, images_seen, dataformats="HWC")

    def close(self) -> None:
        with expendable("TensorBoard's curves"):
            self._writer.close()
