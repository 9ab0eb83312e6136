"""Table 1 and Fig. 4-8: fitting and upscaling single signals."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from qiren.experiments import published, signal_figures
from qiren.experiments.fit_jobs import BAND_CUTOFF, FitJob
from qiren.experiments.jobs import Store
from qiren.experiments.report import Cell, Report, Row, Table
from qiren.experiments.signal_tasks import (
    INTERPOLATIONS,
    MODEL_NAMES,
    MSE_SCALE,
    Effort,
    Studies,
    Task,
    pictures,
    row,
    sound_note,
)
from qiren.experiments.study import Study
from qiren.metrics.signals import scores

_PAPER, _TUNED = "the paper's protocol", "tuned defaults"
_TUNED_NOTE = (
    "The defaults of `qiren fit`: 3,000 steps, with a rate that rises and then falls. They come "
    "from 12 trials for each model, on other signals and seeds, which for pictures counted the "
    "error at 64 px too. Outside those trials, the schedule was chosen with QIREN, and SIREN's "
    "rate for sounds was halved."
)
_HELD_OUT_PICTURE = "coins"
_LARGE_MODELS = {  # Each has about 12,400 parameters.
    "SIREN, 3 layers": ("siren", {"depth": 3, "width": 77}),
    "SIREN, 7 layers": ("siren", {"depth": 7, "width": 45}),
    "Learned Fourier features, 3 layers": ("lff", {"depth": 3, "width": 78}),
    "QIREN, 3 layers of 32 two-qubit circuits": ("qiren", {"circuits": 32, "qubits": 2}),
}


class Table1:
    name = "table1"

    def __init__(self, sound: Task | None, effort: Effort) -> None:
        self._sound, self._effort, self._pictures = sound, effort, pictures()
        tasks = self._tasks = [sound, *self._pictures] if sound else self._pictures
        self._protocols = {
            name: {model: {x.name: make(x, model) for x in tasks} for model in MODEL_NAMES}
            for name, make in ((_PAPER, effort.as_in_paper), (_TUNED, effort.with_defaults))
        }
        tuned = self._protocols[_PAPER]["qiren"]
        self._authors = {name: replace(study, trials=0) for name, study in tuned.items()}
        self._large = {
            name: {task.name: self._large_study(task, name) for task in self._pictures}
            for name in _LARGE_MODELS
        }

    @property
    def studies(self) -> list[Study[FitJob]]:
        rows = [x for models in (*self._protocols.values(), self._large) for x in models.values()]
        return [study for studies in (self._authors, *rows) for study in studies.values()]

    def report(self, store: Store, outdir: Path) -> Report:
        notes = ["Errors are MSE x 1e-3, of values in [-1, 1]. Time is processor time for one fit."]
        return Report(
            heading=f"Table 1: fitting and upscaling single signals ({self._effort.heading})",
            notes=[*notes, sound_note(self._sound) if self._sound else "No `--sound` was given."],
            tables=list(self._tables(store)),
            figures=dict(self._figures(store, outdir)),
        )

    def _large_study(self, task: Task, name: str) -> Study[FitJob]:
        """The study of a large model.

        It is tuned on another picture, so that no choice has seen the truth at 64 px.
        """
        effort, (model, shape) = self._effort, _LARGE_MODELS[name]
        flags = shape | {"steps": 1000}
        trial = effort.job(Task.of_picture(_HELD_OUT_PICTURE), model, flags)
        trial = replace(trial, judge_larger=True)
        return Study(
            job=effort.job(task, model, flags),
            trial=trial,
            confirmation=trial,
            seeds=effort.seeds,
            knobs=("bandwidth", "lr"),
            trials=effort.trials,
        )

    def _tables(self, store: Store) -> Iterator[Table]:
        classical = [self._interpolation_row(mode) for mode in INTERPOLATIONS]
        upscaling = (
            "Those fits of 32 px, evaluated at 64 px and compared with the picture at 64 px."
        )
        for protocol, models in self._protocols.items():
            rows = [(MODEL_NAMES[model], model, studies) for model, studies in models.items()]
            note = _TUNED_NOTE
            if protocol == _PAPER:
                rows.append(("QIREN, authors' settings", "qiren", self._authors))
                note = f"{self._effort.protocol_note} The last row has the authors' settings."
            fits = [row(name, x, store, "mse", published.FITS.get(m, {})) for name, m, x in rows]
            yield Table(f"Fits with {protocol}", note, fits)
            larger = [
                row(name, self._of_pictures(x), store, "upscaled", published.UPSCALING.get(m, {}))
                for name, m, x in rows
            ]
            without_costs = [Row(x.name, x.cells) for x in larger]
            yield Table(f"Upscaling with {protocol}", upscaling, [*classical, *without_costs])

        large = [row(name, x, store, "upscaled", {}) for name, x in self._large.items()]
        note = (
            f"Fitted for 1,000 steps. Each model had {self._effort.trials} trials on the picture "
            "Coins, to choose its rate and its bandwidth or omega by the error at 64 px."
        )
        yield Table("Upscaling with larger models", note, [classical[-1], *large])

    def _interpolation_row(self, mode: str) -> Row:
        cells = {}
        for task in self._pictures:
            assert task.larger is not None
            error = scores(task.larger, task.interpolated(mode))["mse"] or 0.0
            known = published.UPSCALING.get(mode, {}).get(task.name)
            cells[task.name.title()] = Cell(values=[MSE_SCALE * error], published=known)
        return Row(mode.title(), cells)

    def _of_pictures(self, studies: Studies) -> Studies:
        return {task.name: studies[task.name] for task in self._pictures}

    def _figures(self, store: Store, outdir: Path) -> Iterator[tuple[str, str]]:
        figures = signal_figures.Fits(self._protocols, store)
        drawings: Mapping[str, str] = {
            "pictures": "Fig. 5: the fits of seed 0.",
            "upscaling": "Fig. 8: the fits of seed 0 at 64 px.",
            "bands": f"Fig. 7: the error up to and above {BAND_CUTOFF} cycles a pixel, as a mean "
            "over the seeds, relative to Tanh's whole error.",
        }
        figures.pictures(outdir / "table1-pictures.png", self._pictures)
        figures.upscaling(outdir / "table1-upscaling.png", self._pictures)
        figures.bands(outdir / "table1-bands.png", self._pictures)
        yield from ((f"table1-{name}.png", caption) for name, caption in drawings.items())
        if self._sound:
            figures.waves(outdir / "table1-sound.png", self._sound)
            yield "table1-sound.png", "Fig. 4: the fits of seed 0, over the sound in grey."
            figures.spectra(outdir / "table1-spectra.png", self._sound)
            yield "table1-spectra.png", "Fig. 6: their spectra, over the sound's in grey."
