"""The files that a GAN run leaves."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from qiren.dnnlib.console import expendable
from qiren.dnnlib.data.reference import DataReference
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import append_line, atomic_write, remove_partial_files
from qiren.dnnlib.media.pictures import Pixels, tile, write_png
from qiren.metrics.results import LOG_PATTERN, Result, append_to_logs, is_better
from qiren.networks.gan import sampling
from qiren.networks.gan.classes import trained_classes
from qiren.networks.gan.model_file import GENERATOR_FILE, SNAPSHOTS, generator_file, save_generator
from qiren.networks.gan.rendering import View
from qiren.training.gan.board import Board
from qiren.training.gan.checkpoint import Checkpoint, checkpoint_path, checkpoints_in
from qiren.training.gan.config import Settings
from qiren.training.gan.config_file import SETTINGS_FILE, STATS_FILE
from qiren.training.gan.curves import plot_curves
from qiren.training.gan.plan import Plan
from qiren.training.gan.run_log import RunLog
from qiren.training.gan.step import Gan
from qiren.training.output import Output, write_json

_GRID_PICTURES = 64
_MOST_COLUMNS, _ROWS_OF_CLASSES = 16, 8
_REALS, _CURVES = "reals.png", "curves.png"
BEST_FILE = "best.safetensors"
_FAKES = "fakes[0-9]*.png"
_PATTERNS = (
    GENERATOR_FILE,
    BEST_FILE,
    SETTINGS_FILE,
    STATS_FILE,
    _REALS,
    _CURVES,
    _FAKES,
    SNAPSHOTS,
)


def holding(network: Path) -> Path | None:
    """The run folder that a path to a model names or lies in, if there is one."""
    folder = generator_file(network).parent
    return folder if network.is_dir() or (folder / STATS_FILE).is_file() else None


def training_data(run: Path | None) -> DataReference:
    """What a run was trained on, for a job that was not given --data."""
    advice = "give the real pictures with --data"
    if run is None:
        raise UserError(f"{advice}: this model is not in a run folder")
    try:
        record = DataReference.described(json.loads((run / SETTINGS_FILE).read_bytes()))
        absence = record.absence
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{advice}: {run} does not name them") from error
    if absence:
        raise UserError(f"{advice}: the run's own{absence}")
    return record


def output_of(path: Path) -> Output:
    return Output(path, (*_PATTERNS, LOG_PATTERN), overwrite=None, lock_name=".train.lock")


def check_unused(path: Path) -> None:
    """Refuse a folder in which a new run would overwrite something."""
    if checkpoints_in(path):
        raise UserError(f"another run has just started in {path}")
    if (path / GENERATOR_FILE).is_file() and (path / STATS_FILE).is_file():
        raise UserError(
            f"{path} already holds a run, but no checkpoint to continue from; "
            f"start from its generator with --resume {path} and another --outdir"
        )
    output_of(path).check_free()


def check_own(path: Path, plan: Plan) -> None:
    """Refuse to go on from a checkpoint that was copied in among someone else's files."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        found = json.loads((path / SETTINGS_FILE).read_bytes())
        stored = Settings.from_json({name: found[name] for name in ("seed", "generator")})
        own = plan.data.sha256, plan.settings.seed, plan.settings.generator
        if (found["data_sha256"], stored.seed, stored.generator) == own:
            return
    for existing in (file for pattern in _PATTERNS for file in path.glob(pattern)):
        raise UserError(
            f"{path} holds {existing.name}, and no {SETTINGS_FILE} of its checkpoint's run; "
            "to continue from that checkpoint, copy it into an empty folder"
        )


class RunFolder:
    """The writer of a run's files. The caller holds the folder's lock.

    A checkpoint is written before the files that follow from it, so they can all be made again.
    """

    def __init__(
        self, path: Path, plan: Plan, gan: Gan, log: RunLog, description: Mapping[str, Any]
    ) -> None:
        self.path, self.plan, self.gan, self.log = path, plan, gan, log
        self.saved_images, self._description = gan.images_seen, description
        self.board: Board | None = None

    def start(self, reals: Pixels) -> None:
        """Bring the folder into line with the state that training starts from."""
        remove_partial_files(self.path)
        if not self.gan.images_seen:
            self.save()  # First, so that a kill leaves either a run or a free folder.
        write_json(self.path / SETTINGS_FILE, self._description)
        with atomic_write(self.path / STATS_FILE) as file:
            file.writelines(json.dumps(record).encode() + b"\n" for record in self.log.records)
        shown = np.linspace(0, len(reals) - 1, min(len(reals), _GRID_PICTURES), dtype=int)
        write_png(self.path / _REALS, tile(reals[shown]), "train")
        if self.gan.images_seen:
            self.save()  # For a new length or a new path to the data.
            self.keep_generator()  # The last call may have been killed before it did.

    def discard(self) -> None:
        """Remove a run that has saved no progress, so that other settings can be tried."""
        for name in (STATS_FILE, _REALS, SETTINGS_FILE, checkpoint_path(self.path, 0).name):
            (self.path / name).unlink(missing_ok=True)

    def log_record(self) -> None:
        if record := self.log.close_record(self.gan.images_seen / 1000):
            append_line(self.path / STATS_FILE, json.dumps(record))
            if self.board:
                self.board.add_record("stats", record)

    def save(self) -> None:
        """A checkpoint, and the generator. The checkpoint before it is kept, and older ones go."""
        images = self.gan.images_seen
        self.gan.measure_average()
        with atomic_write(checkpoint_path(self.path, images), durable=True) as file:
            file.write(Checkpoint.of(self.plan, self.gan, self.log).to_bytes())
        previous, self.saved_images = self.saved_images, images
        for number, path in checkpoints_in(self.path).items():
            if number < previous < images:
                path.unlink(missing_ok=True)
        if images:
            save_generator(self.path / GENERATOR_FILE, self.gan.ema, self.training_record())

    def keep_generator(self) -> None:
        """Write the generator that was just saved as a file that no later one replaces."""
        name = f"generator-{self.gan.images_seen:09d}.safetensors"
        save_generator(self.path / name, self.gan.ema, self.training_record())

    def draw(self) -> None:
        """Draw the curves so far, and the first seeds. Each class has a column, if they fit."""
        config, columns = self.plan.settings.generator, None
        sources: Sequence[sampling.Source] = range(_GRID_PICTURES)
        if 0 < len(classes := trained_classes(config)) <= _MOST_COLUMNS:
            sources = [sampling.Labelled(i, x) for i in range(_ROWS_OF_CLASSES) for x in classes]
            columns = len(classes)
        fakes = sampling.sample(self.gan.ema, sources, View(config.resolution, config.resolution))
        sheet = tile(np.stack(list(fakes)), columns)
        write_png(self.path / f"fakes{self.gan.images_seen // 1000:06d}.png", sheet, "train")
        if self.board:
            self.board.add_samples(sheet, self.gan.images_seen)
        self._plot()

    @property
    def is_scored(self) -> bool:
        return any(score["kimg"] == self.gan.images_seen / 1000 for score in self.log.scores)

    def best(self) -> tuple[str, float, float] | None:
        """The name of the first score, its best value, and the kimg at which it was reached."""
        if not self.log.scores:
            return None
        assert self.plan.scoring is not None
        best, *others = self.log.scores
        _, name, *_ = best
        for score in others:
            if is_better(self.plan.scoring.metrics[0], score[name], best[name]):
                best = score
        return name, best[name], best["kimg"]

    def record_scores(self, results: Sequence[Result]) -> None:
        """Log and plot a snapshot's scores, and keep it if its first score is the best so far."""
        training, values = self.training_record(), {result.name: result.value for result in results}
        kimg = training["kimg"]
        self.log.scores.append({"kimg": kimg, **values})
        if self.board:
            self.board.add_record("scores", self.log.scores[-1])
        if (best := self.best()) and best[2] == kimg:
            save_generator(self.path / BEST_FILE, self.gan.ema, training | {"results": values})
        origin = {key: self._description[key] for key in ("data", "qiren_version")}
        append_to_logs(self.path, results, {"network": GENERATOR_FILE, "kimg": kimg, **origin})
        self.save()  # Only now does the snapshot count as scored.
        self._plot()

    def _plot(self) -> None:
        with expendable(self.path / _CURVES):
            plot_curves(self.path / _CURVES, self.log.records, self.log.scores)

    def training_record(self) -> dict[str, Any]:
        return self.plan.training_record(self.gan.images_seen)
