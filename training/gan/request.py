"""What a user may ask of a call of the trainer. It imports no torch."""

from dataclasses import field, replace
from pathlib import Path
from typing import Any, Self

from qiren.dnnlib.config import Setting, setting
from qiren.dnnlib.data.reading import FORMATS, Reading
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, OnDevice, declared_flags, fields_from, known_flags, with_flags
from qiren.metrics.protocol import Protocol, Scoring
from qiren.training.gan.config import Settings
from qiren.training.gan.config_file import SCORING_FLAGS, is_unscored, read_config

PRESET_NAMES = ("paper", "quick", "quality")


class Request(OnDevice, Scoring):
    """The flags of one call. None stands for one that was not given.

    `overrides` are the flags of `Settings`, and `scoring` those of a `Protocol`. `base` is the
    settings that `config` holds, if it is a run's. `pictures` stands in for `data` in Python.
    """

    data: Path | None = setting(None, f"Pictures: {FORMATS}.  [default: 100 built-in faces]")
    reading: Reading = setting(Reading)
    outdir: Path | None = setting(None, "The run's folder. A run there goes on.", metavar="DIR")
    config: Path | None = setting(
        None, "A run's settings.json, or a TOML file of flags. Flags override it.", metavar="FILE"
    )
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
    tensorboard: bool = setting(False, "Write scalars and samples for TensorBoard.", switch=True)
    dry_run: bool = setting(
        False, "Check everything, print the settings, stop.", switch=True, aliases=("n",)
    )
    overrides: Flags = field(default_factory=dict)
    scoring: Flags = field(default_factory=dict)
    base: Any = None  # Not typed, or its flags would count as those of a request.
    pictures: Any = None
    unscored: bool = False  # This call leaves out the scores that the run otherwise has.

    @classmethod
    def of(cls, given: Flags, pictures: Any = None) -> Self:
        declared = training_flags()
        flags, base = known_flags(given, declared), None
        if "config" in flags:
            typed = flags if pictures is None else flags | {"data": pictures}
            of_file, base = read_config(
                declared["config"].convert(flags["config"]), typed, declared
            )
            flags = {**of_file, **flags}
        if unscored := is_unscored(flags):
            del flags["metrics"]
        scoring = fields_from(Protocol, {x: flags[x] for x in SCORING_FLAGS if x in flags})
        overrides = {name: flags[name] for name in declared_flags(Settings) if name in flags}
        request = with_flags(cls(), flags)
        request = replace(request, overrides=overrides, scoring=scoring, unscored=unscored)
        return replace(request, base=base, pictures=pictures)

    @property
    def given_data(self) -> Any:
        """The path or the pictures that were given, if any."""
        return self.data if self.pictures is None else self.pictures


def training_flags() -> dict[str, Setting]:
    """Every flag of the trainer, with those of the parts that have been registered by now."""
    protocol, settings = declared_flags(Protocol), declared_flags(Settings)
    general = declared_flags(Request) | {name: protocol[name] for name in SCORING_FLAGS}
    for taken in general.keys() & settings.keys():
        raise UserError(f"a part declares the setting {taken}, which is the trainer's; rename it")
    return general | settings
