"""Fig. 4-8 and A5."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qiren.dnnlib.media.figures import Axes, Figure, save
from qiren.dnnlib.media.signals import Signal
from qiren.experiments.drawing import picture_table
from qiren.experiments.fit_jobs import FitJob
from qiren.experiments.jobs import Outcome, Store
from qiren.experiments.signal_tasks import INTERPOLATIONS, MODEL_NAMES, MSE_SCALE, Studies, Task
from qiren.experiments.study import Study
from qiren.metrics.signals import power_spectrum

_TITLES = [textwrap.fill(name, 16) for name in MODEL_NAMES.values()]


@dataclass(frozen=True)
class Fits:
    """The finished fits that the figures are drawn from.

    `protocols` has each protocol's studies, by model.
    """

    protocols: Mapping[str, Mapping[str, Studies]]
    store: Store

    def pictures(self, path: Path, tasks: Sequence[Task]) -> None:
        rows = {
            f"{task.name.title()},\n{protocol}": [
                signal.pixels for signal in (task.target, *self._fits(protocol, task, task.target))
            ]
            for protocol in self.protocols
            for task in tasks
        }
        picture_table(path, rows, ["Target", *_TITLES])

    def upscaling(self, path: Path, tasks: Sequence[Task]) -> None:
        rows = {}
        for protocol in self.protocols:
            for task in tasks:
                assert task.larger is not None
                plain = map(task.interpolated, INTERPOLATIONS)
                signals = (task.larger, *plain, *self._fits(protocol, task, task.larger))
                rows[f"{task.name.title()},\n{protocol}"] = [signal.pixels for signal in signals]
        picture_table(path, rows, ["Truth", *map(str.title, INTERPOLATIONS), *_TITLES])

    def bands(self, path: Path, tasks: Sequence[Task]) -> None:
        figure = Figure(figsize=(11, 5), layout="constrained")
        grid = figure.subplots(len(self.protocols), len(tasks), sharey=True, squeeze=False)
        for line, (protocol, models) in zip(grid, self.protocols.items(), strict=True):
            for axes, task in zip(line, tasks, strict=True):
                means = {m: self._mean_bands(studies[task.name]) for m, studies in models.items()}
                low, high = np.transpose(list(means.values())) / sum(means["tanh"])
                axes.barh(_TITLES, low, label="low frequencies")
                axes.barh(_TITLES, high, left=low, label="high frequencies")
                axes.set_title(f"{task.name.title()}, {protocol}", fontsize="medium")
        grid[0, 0].invert_yaxis()
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        save(figure, path, "reproduce")

    def waves(self, path: Path, sound: Task) -> None:
        figure = Figure(figsize=(11, 8), layout="constrained")
        for axes, fitted in self._panels(figure, sound):
            axes.plot(sound.target.values, color="0.7", lw=0.8)
            axes.plot(fitted.values, lw=0.6)
        figure.supxlabel("sample", fontsize="medium")
        save(figure, path, "reproduce")

    def spectra(self, path: Path, sound: Task) -> None:
        figure = Figure(figsize=(11, 8), layout="constrained")
        for axes, fitted in self._panels(figure, sound):
            for signal, colour in ((sound.target, "0.7"), (fitted, "tab:blue")):
                frequencies, power = power_spectrum(signal)
                axes.plot(frequencies, 10 * np.log10(power.clip(1e-7)), color=colour, lw=0.6)
        figure.supxlabel("cycles a sample", fontsize="medium")
        figure.supylabel("power (dB)", fontsize="medium")
        save(figure, path, "reproduce")

    def _panels(self, figure: Figure, sound: Task) -> Iterator[tuple[Axes, Signal]]:
        grid = figure.subplots(len(_TITLES), len(self.protocols), sharex=True, sharey=True)
        for column, protocol in zip(grid.T, self.protocols, strict=True):
            column[0].set_title(f"With {protocol}", fontsize="medium")
            yield from zip(column, self._fits(protocol, sound, sound.target), strict=True)
        for axes, title in zip(grid[:, 0], _TITLES, strict=True):
            axes.set_ylabel(title, fontsize="small")

    def _fits(self, protocol: str, task: Task, like: Signal) -> Iterator[Signal]:
        for studies in self.protocols[protocol].values():
            yield studies[task.name].runs(self.store)[0].rendered(self.store, like.layout)

    def _mean_bands(self, study: Study[FitJob]) -> list[float]:
        bands = [(x["low"], x["high"]) for x in _outcomes(study, self.store)]
        return list(np.mean(bands or [(np.nan, np.nan)], axis=0))


def losses(path: Path, panels: Mapping[str, Studies], store: Store) -> None:
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    line = figure.subplots(1, len(panels), sharey=True)
    for axes, (title, studies) in zip(line, panels.items(), strict=True):
        for name, study in studies.items():
            if outcomes := _outcomes(study, store):
                steps, values = np.transpose([outcome["losses"] for outcome in outcomes])
                least, middle, most = MSE_SCALE * np.quantile(values, [0, 0.5, 1], axis=1)
                axes.plot(steps[:, 0], middle, label=name)
                axes.fill_between(steps[:, 0], least, most, alpha=0.15)
        axes.set(title=title, xlabel="step", yscale="log")
        if axes.lines:
            axes.legend(fontsize="small")
    line[0].set_ylabel("MSE x 1e-3")
    save(figure, path, "reproduce")


def _outcomes(study: Study[FitJob], store: Store) -> list[Outcome]:
    return [outcome for job in study.runs(store) if (outcome := store.outcome(job))]
