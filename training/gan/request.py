"""What a user may ask of a call of the trainer. It imports no torch."""

from dataclasses import field, replace
from pathlib import Path
from typing import Self

from qiren.dnnlib.config import Setting, setting
from qiren.dnnlib.data.reading import FORMATS, Reading
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, OnDevice, declared_flags, fields_from, known_flags, with_flags
from qiren.metrics.protocol import Protocol, Scoring
from qiren.training.gan.config import Settings

PRESET_NAMES = ("paper", "quick", "quality")
_SCORING_FLAGS = ("metrics", "features", "samples")


class Request(OnDevice, Scoring):
    """The flags of one call. None stands for one that was not given.

    `overrides` are the flags of `Settings`, and `scoring` those of a `Protocol`.
    """

    data: Path | None = setting(None, f"Pictures: {FORMATS}.  [default: 100 built-in faces]")
    reading: Reading = setting(Reading)
    outdir: Path | None = setting(None, "The run's folder. A run there goes on.", metavar="DIR")
    resume: Path | None = setting(
        None, "Start a new run from the weights of this checkpoint, model file or run."
    )
    preset: str | None = setting(
        None, "The recipe.  [default: quick on a CPU, quality on a GPU]", choices=PRESET_NAMES
    )
    minutes: float | None = setting(None, "Stop this call after so much training.", 0.001, 1e7)
    gpus: int | None = setting(None, "Train on so many GPUs.  [default: 1]", 1, 256)
    batch_gpu: int | None = setting(
        None, "Images that a GPU takes at a time.  [default: as many as its memory holds]", 1, 10**6
    )
    precision: str | None = setting(
        None,
        "Of the largest products in a step.  [default: bf16 where the device has it]",
        choices=("fp32", "bf16"),
    )
    compile: bool = setting(False, "Run each step as one compiled graph; for GPUs.", switch=True)
    snap: int | None = setting(
        None,
        "Keep, draw and score the generator every this many ticks of 4 kimg.",
        1,
        10**9,
        metavar="TICKS",
    )
    dry_run: bool = setting(
        False, "Check everything, print the settings, stop.", switch=True, aliases=("n",)
    )
    overrides: Flags = field(default_factory=dict)
    scoring: Flags = field(default_factory=dict)
    unscored: bool = False  # This call leaves out the scores that the run otherwise has.

    @classmethod
    def of(cls, given: Flags) -> Self:
        flags = known_flags(given, training_flags())
        unscored = flags.get("metrics") in ("none", ["none"], ("none",), [], ())
        if unscored:
            del flags["metrics"]
        scoring = fields_from(Protocol, {x: flags[x] for x in _SCORING_FLAGS if x in flags})
        overrides = {name: flags[name] for name in declared_flags(Settings) if name in flags}
        request = with_flags(cls(), flags)
        return replace(request, overrides=overrides, scoring=scoring, unscored=unscored)


def training_flags() -> dict[str, Setting]:
    """Every flag of the trainer, with those of the parts that have been registered by now."""
    protocol, settings = declared_flags(Protocol), declared_flags(Settings)
    general = declared_flags(Request) | {name: protocol[name] for name in _SCORING_FLAGS}
    for taken in general.keys() & settings.keys():
        raise UserError(f"a part declares the setting {taken}, which is the trainer's; rename it")
    return general | settings
