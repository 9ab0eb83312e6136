"""The files that a GAN run leaves."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import check_free
from qiren.dnnlib.pictures import Pixels, tile, write_png
from qiren.metrics.results import LOG_PATTERN, Result, append_to_logs
from qiren.networks import sampling
from qiren.networks.generator import InrGenerator
from qiren.networks.model_file import GENERATOR_FILE, generator_file, save_generator
from qiren.training.curves import plot_curves
from qiren.training.data_record import DataRecord

_GRID_PICTURES = 64
_SETTINGS, _STATS, _REALS, _CURVES = "settings.json", "stats.jsonl", "reals.png", "curves.png"
BEST_FILE = "best.safetensors"
_PATTERNS = (GENERATOR_FILE, BEST_FILE, _SETTINGS, _STATS, _REALS, _CURVES, "fakes[0-9]*.png")


def holding(network: Path) -> Path | None:
    """The run folder that a path to a model names or lies in, if there is one."""
    folder = generator_file(network).parent
    return folder if network.is_dir() or (folder / _STATS).is_file() else None


def training_data(run: Path | None) -> DataRecord:
    """What a run was trained on, for a job that was not given --data."""
    advice = "give the real pictures with --data"
    if run is None:
        raise UserError(f"{advice}: this model is not in a run folder")
    try:
        settings = json.loads((run / _SETTINGS).read_bytes())
        record = DataRecord(
            path=settings["data"],
            count=int(settings["pictures"]),
            skip_bad=settings.get("skip_bad", False),
            sha256=settings.get("data_sha256"),
            fingerprint=settings.get("data_fingerprint"),
        )
        gone = record.source and not record.source.exists()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{advice}: {run} does not name them") from error
    if gone:
        raise UserError(f"{advice}: the run's own, {record.path}, are gone")
    return record


def check_unused(path: Path) -> None:
    check_free(path, (*_PATTERNS, LOG_PATTERN))


class RunFolder:
    def __init__(self, path: Path, description: Mapping[str, Any], reals: Pixels) -> None:
        check_unused(path)
        path.mkdir(parents=True, exist_ok=True)
        # Mode x lets only one of two trainers that start together have the folder.
        with (path / _SETTINGS).open("x", encoding="utf-8") as file:
            print(json.dumps(description, indent=2), file=file)
        shown = np.linspace(0, len(reals) - 1, min(len(reals), _GRID_PICTURES), dtype=int)
        write_png(path / _REALS, tile(reals[shown]))
        self.path = path
        self._origin = {key: description.get(key) for key in ("data", "qiren_version")}
        self.saved_kimg: float | None = None
        self._records: list[Mapping[str, float]] = []
        self._scores: list[Mapping[str, float]] = []
        self.best: Result | None = None
        self.best_kimg = 0.0

    def close(self) -> None:
        """Clear up after a run that failed before it saved, so that it can be tried again."""
        if self.saved_kimg is None:
            for name in (_STATS, _REALS, _SETTINGS):
                (self.path / name).unlink(missing_ok=True)

    def log(self, record: Mapping[str, float]) -> None:
        self._records.append(record)
        with (self.path / _STATS).open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)

    def snapshot(self, generator: InrGenerator, training: Mapping[str, Any]) -> None:
        """Save the generator first, then a grid of its first seeds and the curves so far."""
        save_generator(self.path / GENERATOR_FILE, generator, training)
        self.saved_kimg = kimg = training["kimg"]
        size = generator.config.resolution
        fakes = np.stack(list(sampling.sample(generator, range(_GRID_PICTURES), (size, size))))
        write_png(self.path / f"fakes{int(kimg):06d}.png", tile(fakes))
        plot_curves(self.path / _CURVES, self._records, self._scores)

    def record_scores(
        self, generator: InrGenerator, training: Mapping[str, Any], results: Sequence[Result]
    ) -> None:
        """Log and plot a snapshot's scores, and keep it if its first score is the best so far."""
        kimg, values = training["kimg"], {result.name: result.value for result in results}
        append_to_logs(
            self.path, results, {"network": GENERATOR_FILE, "kimg": kimg, **self._origin}
        )
        if self.best is None or results[0].beats(self.best):
            save_generator(self.path / BEST_FILE, generator, {**training, "results": values})
            self.best, self.best_kimg = results[0], kimg
        self._scores.append({"kimg": kimg, **values})
        plot_curves(self.path / _CURVES, self._records, self._scores)
