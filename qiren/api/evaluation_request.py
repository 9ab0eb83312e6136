"""What a user may ask of an evaluation. It imports no torch."""

from pathlib import Path

from qiren.dnnlib.config import setting
from qiren.dnnlib.data.reading import Reading
from qiren.dnnlib.flags import OnDevice, Overwriting
from qiren.metrics.protocol import MAX_RESOLUTION, Protocol, Scoring
from qiren.quantum.circuit import Noise


class EvaluationRequest(Overwriting, OnDevice, Scoring):
    """The flags of `qiren evaluate`, beside what is scored and the real pictures."""

    reading: Reading = setting(Reading)
    protocol: Protocol = setting(Protocol)
    noise: Noise = setting(Noise)
    precision: str = setting(
        "fp32",
        "Of the feature network. bf16 is quicker where the device has it, and is not FID.  "
        "[default: fp32]",
        choices=("fp32", "bf16"),
    )
    resolution: int | None = setting(
        None, "Side to prepare pictures at.  [default: that of the samples]", 1, MAX_RESOLUTION
    )
    save_stats: Path | None = setting(
        None, "Write the real pictures' mu and sigma.", metavar="FILE.npz"
    )
