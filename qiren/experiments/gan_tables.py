"""Tables 2 and A2, and Fig. A2-A4: generators trained and scored alike."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from qiren.api.generator import load
from qiren.dnnlib.data.reading import Reading
from qiren.dnnlib.data.reference import DataReference
from qiren.dnnlib.flags import Flags, declared_flags, with_flags
from qiren.dnnlib.media.pictures import Pixels
from qiren.experiments.drawing import picture_table
from qiren.experiments.gan_jobs import RESOLUTION, GanJob
from qiren.experiments.gan_rows import GanRow
from qiren.experiments.jobs import ERROR, Store
from qiren.experiments.report import Cell, Report, Row, Table, duration
from qiren.experiments.study import TUNING_NOTE, Study
from qiren.metrics.features.weights import Weights, find_weights
from qiren.metrics.protocol import Protocol
from qiren.networks.gan.config import INR, InrConfig
from qiren.training.gan.config import Settings
from qiren.training.gan.presets import PRESETS

PAPER_KIMG = Settings.kimg or 0.0
_TRIAL_SHARE = 0.2
_MAX_TRIAL_SAMPLES = 5000
_PUBLISHED_COUNTS = {"FFHQ": 70_000, "CelebA-HQ": 30_000}
_SIZES = (32, 64, 128)


@dataclass(frozen=True, kw_only=True)
class GanTable:
    """An experiment that trains and scores a generator for each row of a table.

    `data_set` is the one that the published values are for.
    """

    name: str
    title: str
    rows: Sequence[GanRow]
    data_set: str
    data: DataReference
    channels: int
    preset: str
    kimg: float
    protocol: Protocol
    weights: Weights
    more_weights: tuple[Weights, ...]
    compile: bool
    mirror: bool
    seeds: int
    other_seeds: int
    trials: int

    @classmethod
    def on(
        cls,
        path: Path,
        flags: Flags,
        preset: str,
        kimg: float | None,
        also_features: Sequence[str],
        **rest: Any,
    ) -> Self:
        """The table for the pictures at `path`. `flags` say how they are read and scored."""
        # The quick refusals come first, then the weights, then what may take minutes.
        kimg = (PRESETS[preset].settings.kimg or 100.0) if kimg is None else kimg
        declared_flags(Settings)["kimg"].check(kimg)
        protocol = with_flags(Protocol(), flags)
        others = [replace(protocol, features=x) for x in also_features if x != protocol.features]
        data = DataReference.of(path, with_flags(Reading(), flags))
        path.stat()
        weights = find_weights(protocol.features, flags.get("weights"))
        rest["more_weights"] = tuple(find_weights(x.features, None) for x in dict.fromkeys(others))
        dataset = data.load(RESOLUTION)
        protocol.check_count(len(dataset.pixels), f"{path} holds")
        protocol.announce(weights)
        found: dict[str, Any] = {"data": data.completed(dataset), "weights": weights}
        channels = dataset.pixels.shape[-1]
        return cls(channels=channels, preset=preset, kimg=kimg, protocol=protocol, **found, **rest)

    @property
    def studies(self) -> list[Study[GanJob]]:
        return [self._study(row) for row in self.rows]

    def report(self, store: Store, outdir: Path) -> Report:
        rows = [self._row(row, store) for row in self.rows]
        return Report(
            heading=f"{self.title} ({self._scale()})",
            notes=list(self._notes()),
            tables=[Table(self.title, f"The published values are FID on {self.data_set}.", rows)],
            figures=dict(self._figures(store, outdir)),
        )

    @property
    def _metric(self) -> str:
        return self._name(self.weights)

    def _name(self, weights: Weights) -> str:
        return self.protocol.names(weights, known_reals=True)["fid"]

    @property
    def _trial_kimg(self) -> float:
        return max(round(_TRIAL_SHARE * self.kimg, 3), 0.001)

    def _study(self, row: GanRow) -> Study[GanJob]:
        job = GanJob(
            data=self.data,
            channels=self.channels,
            preset=self.preset,
            flags={**row.flags, "kimg": self.kimg, "mirror": self.mirror},
            protocol=self.protocol,
            weights=self.weights,
            more_weights=self.more_weights,
            compile=self.compile,
        )
        fewer = replace(self.protocol, samples=min(self.protocol.samples, _MAX_TRIAL_SAMPLES))
        config = job.settings.generator
        knobs = ("bandwidth", "frontend_lr_scale") if config.architecture == INR else ("glr",)
        whole_trial = replace(job, protocol=fewer, more_weights=())
        return Study(
            job=job,
            trial=whole_trial.changed(kimg=self._trial_kimg),
            confirmation=whole_trial,
            knobs=knobs[:1] if config.name == "rff" else knobs,  # Its front end does not learn.
            trials=self.trials,
            seeds=self.seeds if row.central else self.other_seeds,
        )

    def _row(self, row: GanRow, store: Store) -> Row:
        study = self._study(row)
        cell, config = Cell.of(study, store, ERROR, row.published), study.job.settings.generator
        inr = config if isinstance(config, InrConfig) else None
        facts = {
            "Seeds": str(study.seeds),
            "Parameters": f"{cell.parameters:,}",
            "Time": "" if cell.seconds is None else duration(cell.seconds),
            "Features": str(inr.frontend.width) if inr else "",
            "Hidden activation": inr.activation if inr else "lrelu",
            "Tuned": " ".join(f"`--{k.replace('_', '-')} {x:g}`" for k, x in cell.tuned.items()),
            "Bandwidth limit": f"{study.job.settings.bandwidth_limit or 'none'}",
            "Difference from the paper's model": row.difference,
        }
        more = {x: Cell.of(study, store, x, None) for x in map(self._name, self.more_weights)}
        return Row(row.name, {self._metric: cell, **more}, facts)

    def _scale(self) -> str:
        scale = f"preset {self.preset}, {self.kimg:g} kimg, {self._metric}"
        as_published = (self.preset, self.kimg, self._metric) == (
            "paper",
            PAPER_KIMG,
            "fid50k_full",
        )
        scale += ", mirrored" * self.mirror
        return scale if as_published else f"not at the paper's scale: {scale}"

    def _notes(self) -> Iterator[str]:
        digest = str(self.data.sha256)[:8]
        count, published_count = self.data.count, _PUBLISHED_COUNTS[self.data_set]
        yield (
            f"The data is {count:,} pictures at {RESOLUTION} px (SHA-256 {digest}); "
            f"{self.data_set} has {published_count:,}. Each run is "
            f"{100 * self.kimg / PAPER_KIMG:.3g}% of the paper's length. Its last averaged "
            "generator is scored, and its time is that of training."
        )
        if self._metric != "fid50k_full" or count != published_count:
            yield "**These scores are not the paper's FID: compare them only with each other.**"
        if self.preset != "paper":
            yield (
                f"In every row, the recipe, the discriminator and the sizes not named are those of "
                f"`{self.preset}`, which was tuned with QIREN as the front end."
            )
        if self.trials:
            yield (
                f"Each row had {self.trials} trials of {self._trial_kimg:g} kimg, to choose the "
                f"settings under *Tuned*. {TUNING_NOTE}"
            )
        else:
            yield "No row had trials: the settings under *Tuned* are the preset's."

    def _figures(self, store: Store, outdir: Path) -> Iterator[tuple[str, str]]:
        samples: dict[str, list[Pixels]] = {}
        upscaled, blended = dict(samples), dict(samples)
        for row in self.rows:
            job, label = self._study(row).runs(store)[0], textwrap.fill(row.name, 18)
            if not store.outcome(job):
                continue
            generator = load(store.folder(job), "cpu")
            samples[label] = list(generator.generate(range(9)))
            is_inr = isinstance(job.settings.generator, InrConfig)
            blended[label] = list(generator.interpolate([0, 1], size=64 if is_inr else None))
            if is_inr:
                pairs = ((seed, size) for seed in range(3) for size in _SIZES)
                upscaled[label] = [generator.generate(seed, size=size)[0] for seed, size in pairs]
        sizes = [f"{size} px" for size in _SIZES] * 3
        for name, rows, titles, caption in (
            ("samples", samples, [], "Fig. A2: seeds 0-8 of each row's first run, untruncated."),
            ("upscaling", upscaled, sizes, "Fig. A3: seeds 0-2 on denser grids."),
            ("interpolation", blended, [], "Fig. A4: from seed 0 to 1; an INR by its parameters."),
        ):
            picture_table(outdir / f"{self.name}-{name}.png", rows, titles)
            yield f"{self.name}-{name}.png", caption
