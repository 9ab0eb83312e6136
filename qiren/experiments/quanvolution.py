"""The quanvolutional autoencoder beside a trained and a frozen convolution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from qiren.dnnlib.data.labels import LabelledSet
from qiren.dnnlib.media.figures import Figure, save
from qiren.experiments.autoencoder_jobs import AutoencoderJob, Corpus
from qiren.experiments.drawing import picture_table
from qiren.experiments.jobs import Store
from qiren.experiments.report import Cell, Report, Row, Table, duration
from qiren.experiments.study import TUNING_NOTE, Study
from qiren.metrics.latents import batches_of, images, principal_axes, score_held_out
from qiren.networks.autoencoder.config import ENCODERS
from qiren.networks.autoencoder.model import ConvAutoencoder, load_conv_autoencoder
from qiren.training.autoencoder import figures as autoencoder_figures
from qiren.training.autoencoder.config import AutoencoderSettings
from qiren.training.autoencoder.loop import CURVE_PICTURES

LATENTS = (2, 64)
_MARGIN = 1.1
_TRIAL_SHARE = 0.25
_SHOWN = 10
_PCA_VALUES = 2**25
_CPU = torch.device("cpu")
_MSE, _ACCURACY = "Test MSE", "Accuracy, %"

Curve = Sequence[Mapping[str, float]]


class Quanvolutions:
    name = "quanvolution"

    def __init__(
        self,
        corpus: Corpus,
        data: LabelledSet,
        settings: AutoencoderSettings,
        seeds: int,
        trials: int,
    ) -> None:
        self._data, self._settings, self._seeds, self._trials = data, settings, seeds, trials
        self._trial_epochs = math.ceil(_TRIAL_SHARE * settings.epochs)
        self._studies: dict[int, dict[str, Study[AutoencoderJob]]] = {x: {} for x in LATENTS}
        for latent, studies in self._studies.items():
            for encoder in ENCODERS:
                model = replace(settings.model, encoder=encoder, latent=latent)
                if encoder != "quantum":
                    model = replace(model, layers=1)  # Deeper circuits then share these runs.
                job = AutoencoderJob(corpus=corpus, settings=replace(settings, model=model))
                whole_trial = replace(job, is_trial=True)
                studies[encoder] = Study(
                    job=job,
                    seeds=seeds,
                    knobs=("lr",),
                    trials=trials,
                    trial=whole_trial.changed(epochs=self._trial_epochs),
                    confirmation=whole_trial,
                )

    @property
    def studies(self) -> list[Study[AutoencoderJob]]:
        return [study for studies in self._studies.values() for study in studies.values()]

    def report(self, store: Store, outdir: Path) -> Report:
        models = {
            (latent, encoder): load_conv_autoencoder(store.folder(job))
            for latent, studies in self._studies.items()
            for encoder, study in studies.items()
            if store.outcome(job := study.runs(store)[0])
        }
        figures = {
            f"{self.name}-reconstructions.png": "Test pictures, and what seed 0 makes of them.",
            f"{self.name}-latents.png": "The test pictures in the latent spaces of seed 0.",
            f"{self.name}-losses.png": "The median test error, and the range of the seeds.",
        }
        reconstructions, latents, losses = (outdir / name for name in figures)
        self._draw_reconstructions(reconstructions, models)
        self._draw_latents(latents, models)
        self._draw_losses(losses, store)
        layers = self._settings.model.layers
        tuning = (
            f" Trials of {self._trial_epochs} epochs choose the rate, without the test pictures. "
            f"{TUNING_NOTE}"
        )
        return Report(
            heading=f"Quanvolutional autoencoder ({self._seeds} seeds, {self._trials} trials)",
            notes=[
                f"The data (SHA-256 {self._data.sha256[:8]}) is {self._data.description}.",
                f"Runs have {self._settings.epochs} epochs, and each seed draws a circuit of "
                f"{layers} layer{'s' * (layers > 1)}.{tuning * (self._trials > 0)}",
                "Errors are MSE x 1e-3, of values in [0, 1]. Accuracy is that of the class of the "
                "nearest training picture in the latent space, and for it higher is better. PCA is "
                "a linear code of the same size. No published values are at hand.",
            ],
            tables=[self._table(latent, store) for latent in LATENTS],
            figures=figures,
        )

    def _table(self, latent: int, store: Store) -> Table:
        curves = self._curves(latent, store)
        finals = (curve[-1]["held_out_mse"] for each in curves.values() for curve in each)
        target = _MARGIN * max(finals, default=0)
        rows = []
        for encoder, study in self._studies[latent].items():
            error = Cell.of(study, store, "mse", None, 1000)
            cells = {_MSE: error}
            if self._data.classes:
                accuracy = Cell.of(study, store, "neighbour_accuracy", None, 100)
                cells[_ACCURACY] = replace(accuracy, higher_is_better=True)
            early = [1000 * error_after(curve, 1) for curve in curves[encoder]]
            cells["MSE after 1 epoch"] = replace(error, values=early)
            needed = [epochs_to_reach(curve, target) for curve in curves[encoder]]
            cells["Epochs to target"] = replace(error, values=needed)
            facts = {
                "Trained parameters": f"{error.parameters:,}",
                "Rate": f"{error.tuned['lr']:g}",
                "CPU time": duration(error.seconds) if error.seconds else "",
            }
            rows.append(Row(encoder, cells, facts))
        note = (
            f"The target is {1000 * target:.3g}: {_MARGIN - 1:.0%} above the worst last error. "
            f"The two columns on convergence use up to {CURVE_PICTURES:,} test pictures."
        )
        return Table(f"Latent size {latent}", note, [*rows, self._linear_row(latent)])

    def _linear_row(self, latent: int) -> Row:
        data = self._data
        sample = images(data.pixels, data.training[: _PCA_VALUES // data.pixels[0].size], _CPU)
        mean, axes = principal_axes(sample.flatten(1), latent)
        scores, _ = score_held_out(
            lambda _, batch: (batch.flatten(1) - mean) @ axes,
            lambda codes: (codes @ axes.T + mean).clamp(0, 1).unflatten(1, sample.shape[1:]),
            data,
            _CPU,
        )
        cells = {_MSE: Cell(values=[1000 * scores["mse"]])}
        if data.classes:
            accuracy = 100 * scores["neighbour_accuracy"]
            cells[_ACCURACY] = Cell(values=[accuracy], higher_is_better=True)
        return Row("PCA", cells)

    def _curves(self, latent: int, store: Store) -> dict[str, list[Curve]]:
        return {
            encoder: [found["curve"] for job in study.runs(store) if (found := store.outcome(job))]
            for encoder, study in self._studies[latent].items()
        }

    def _draw_reconstructions(
        self, path: Path, models: Mapping[tuple[int, str], ConvAutoencoder]
    ) -> None:
        rows = {"Original": list(self._data.pixels[self._data.held_out[:_SHOWN]])}
        for (latent, encoder), model in models.items():
            pictures = autoencoder_figures.reconstructed(model, self._data, _SHOWN)
            rows[f"{encoder}, {latent}"] = list(pictures)
        picture_table(path, rows)

    def _draw_latents(self, path: Path, models: Mapping[tuple[int, str], ConvAutoencoder]) -> None:
        figure = Figure(figsize=(12, 7), layout="constrained")
        grid = figure.subplots(len(LATENTS), len(ENCODERS))
        shown = self._data.held_out[: autoencoder_figures.MAX_POINTS]
        for (latent, encoder), model in models.items():
            axes = grid[LATENTS.index(latent), ENCODERS.index(encoder)]
            pixels = self._data.pixels
            batches = (images(pixels, part, _CPU) for part in batches_of(shown, pixels.shape[1]))
            latents = torch.cat([model.encode(batch) for batch in batches])
            autoencoder_figures.draw_latents(axes, latents, self._data, axes is grid[0, -1])
            axes.set_title(f"{encoder}, latent size {latent}", fontsize="medium")
        save(figure, path, "reproduce")

    def _draw_losses(self, path: Path, store: Store) -> None:
        figure = Figure(figsize=(10, 3.8), layout="constrained")
        for axes, latent in zip(figure.subplots(1, len(LATENTS)), LATENTS, strict=True):
            for index, (encoder, whole) in enumerate(self._curves(latent, store).items()):
                if not whole:
                    continue
                # The steep start would flatten the rest.
                curves = [curve[len(curve) // 4 :] for curve in whole]
                epochs = [point["epochs"] for point in curves[0]]
                errors = 1000 * np.array([[x["held_out_mse"] for x in curve] for curve in curves])
                axes.plot(epochs, np.median(errors, axis=0), color=f"C{index}", label=encoder)
                axes.fill_between(epochs, errors.min(0), errors.max(0), fc=f"C{index}", alpha=0.2)
                axes.legend()
            axes.set(title=f"Latent size {latent}", xlabel="epochs", ylabel="test MSE x 1e-3")
        save(figure, path, "reproduce")


def error_after(curve: Curve, epochs: float) -> float:
    return float(
        np.interp(epochs, [x["epochs"] for x in curve], [x["held_out_mse"] for x in curve])
    )


def epochs_to_reach(curve: Curve, target: float) -> float:
    """The epochs after which the held-out error first comes down to `target`.

    The curve's points are joined by straight lines.
    """
    first = next(index for index, point in enumerate(curve) if point["held_out_mse"] <= target)
    ends = curve[first], curve[max(first - 1, 0)]
    return float(np.interp(target, [x["held_out_mse"] for x in ends], [x["epochs"] for x in ends]))
