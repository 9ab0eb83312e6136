"""Fig. A5 and Table A1: what each part of QIREN does for a fit."""

from pathlib import Path
from typing import Any

from qiren.experiments import published, signal_figures
from qiren.experiments.fit_jobs import FitJob
from qiren.experiments.jobs import Store
from qiren.experiments.report import Report, Table
from qiren.experiments.signal_tasks import Effort, Task, pictures, row, sound_note
from qiren.experiments.study import Study

_WHOLE = "QIREN"
_PANELS: dict[str, dict[str, dict[str, Any]]] = {
    "Normalisation": {"No normalisation": {"normalisation": "none"}},
    "Uploads": {
        f"{count} upload{'s' * (count > 1)} (L = {count + 1})": {"uploads": count}
        for count in (1, 3, 4)
    },
    "Noise": {f"Noise {noise:.2f}": {"noise": noise} for noise in (0.05, 0.1, 0.15)},
    "Entanglers": {
        "CNOT ring": {"entangler": "cnot", "wiring": "ring"},
        "CZ ring": {"wiring": "ring"},
        "No entanglers": {"entangler": "none"},
    },
}
_WHOLE_NOTE = (
    "QIREN has normalisation, 2 uploads (L = 3), no noise, and CZ gates in the strongly "
    "entangling pattern, as its authors' code does; their text describes the CNOT ring. The "
    "other rows change only what they name. A noisy model is scored under one draw of its noise."
)
_PURE_NOTE = (
    "The paper gives the pure circuit 72 parameters and no shape. This one has 4 qubits, 2 "
    "uploads and 2 blocks, and its bandwidth is a fixed factor on the coordinates."
)


class Ablations:
    name = "ablations"

    def __init__(self, sound: Task | None, effort: Effort) -> None:
        self._sound, self._effort = sound, effort
        self._task = sound or Task.of_picture("camera")
        variants: dict[str, dict[str, Any]] = {_WHOLE: {}}
        variants |= {name: flags for panel in _PANELS.values() for name, flags in panel.items()}
        self._variants = {
            name: effort.as_in_paper(self._task, "qiren", **flags)
            for name, flags in variants.items()
        }
        self._linear = {
            model: {task.name: effort.as_in_paper(task, model) for task in pictures()}
            for model in ("pure", "qiren")
        }

    @property
    def studies(self) -> list[Study[FitJob]]:
        linear = (study for studies in self._linear.values() for study in studies.values())
        return [*self._variants.values(), *linear]

    def report(self, store: Store, outdir: Path) -> Report:
        signal, known = self._task.name, {_WHOLE: published.FITS["qiren"]}
        variants = [
            row(name, {signal: study}, store, "mse", known.get(name, {}))
            for name, study in self._variants.items()
        ]
        linear = [
            row(name, self._linear[model], store, "mse", published.FITS[model])
            for model, name in (("pure", "Pure circuit"), ("qiren", _WHOLE))
        ]
        panels = {
            title: {name: self._variants[name] for name in (_WHOLE, *panel)}
            for title, panel in _PANELS.items()
        }
        signal_figures.losses(outdir / "ablations-losses.png", panels, store)
        missing = "No `--sound` was given, so Camera takes its place in Fig. A5."
        return Report(
            heading=f"Ablations ({self._effort.heading})",
            notes=[
                f"Errors are MSE x 1e-3, of values in [-1, 1]. {self._effort.protocol_note}",
                sound_note(self._sound) if self._sound else missing,
            ],
            tables=[
                Table("Fig. A5: the parts of a hybrid layer", _WHOLE_NOTE, variants),
                Table("Table A1: without linear layers", _PURE_NOTE, linear),
            ],
            figures={
                "ablations-losses.png": "Fig. A5: the median loss, and the range of the seeds."
            },
        )
