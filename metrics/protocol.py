"""What is to be measured, and the names that the results may carry. It imports no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.console import log
from qiren.dnnlib.errors import MAX_SEED, UserError, check_choice

if TYPE_CHECKING:
    from qiren.metrics.features.weights import Weights

FID_FEATURES = "inception"
NEIGHBOURS = 3  # Of precision and recall.
STANDARD_SAMPLES = 50_000
MAX_SAMPLES = 1_000_000
MAX_RESOLUTION = 1024
# The numbers that each metric gives.
MEASURES = {
    "fid": ("fid",),
    "clean_fid": ("clean_fid",),
    "kid": ("kid",),
    "pr": ("precision", "recall"),
}
# Their "I" stands for the one official Inception file, so other features lose it.
_IN_OTHER_FEATURES = {"fid": "fd", "clean_fid": "clean_fd", "kid": "kd"}


def metrics_of(names: str | Sequence[str]) -> tuple[str, ...]:
    """The metrics of these names. Each may be spelled as fid50k_full or as fid."""
    names = [x.strip() for x in names.split(",")] if isinstance(names, str) else list(names)
    spellings = {f"{metric}50k_full": metric for metric in MEASURES} | {m: m for m in MEASURES}
    for name in names:
        if name not in spellings:
            raise UserError(
                f"a metric must be one of {', '.join(spellings)}, not {name!r}; --samples and "
                "--features decide the rest of a result's name"
            )
    return tuple(dict.fromkeys(spellings[name] for name in names))


class Protocol(Config):
    """The settings of a score."""

    metrics: tuple[str, ...] = setting(
        ("fid",),
        "Any of fid50k_full, clean_fid50k_full, kid50k_full and pr50k_full; for short, "
        "fid,clean_fid,kid,pr.  [default: fid50k_full; in training, none]",
        parse=metrics_of,
        repeats=True,
        metavar="LIST",
    )
    features: str = setting(
        FID_FEATURES,
        "inception, inception-imagenet, resnet18 (quickest), dinov2-small-112 (quick, and sees "
        "distortion), dinov2-small or dinov2-large. Only the first gives FID.  "
        "[default: inception]",
    )
    samples: int = setting(STANDARD_SAMPLES, "Pictures to score.  [default: 50000]", 2, MAX_SAMPLES)
    seed: int = setting(0, "Decides the samples and KID's subsets.  [default: 0]", 0, MAX_SEED)

    def check(self) -> None:
        from qiren.metrics.features.resizing import TENSORFLOW
        from qiren.metrics.features.spaces import FEATURES

        check_choice("features", self.features, FEATURES)
        for metric in self.metrics or [None]:
            check_choice("a metric", metric, MEASURES)
        if "clean_fid" in self.metrics and self.resizing("fid") != TENSORFLOW:
            raise UserError(f"clean_fid is defined for Inception; with {self.features}, use fid")
        self.check_count(self.samples, "--samples asks for")

    @property
    def needs_rows(self) -> bool:
        """Whether the metrics need each picture's features, beyond a mean and a covariance."""
        return "kid" in self.metrics or "pr" in self.metrics

    @property
    def resizings(self) -> list[str]:
        return list(dict.fromkeys(map(self.resizing, self.metrics)))

    def resizing(self, metric: str) -> str:
        from qiren.metrics.features.resizing import CLEAN
        from qiren.metrics.features.spaces import FEATURES

        return CLEAN if metric == "clean_fid" else FEATURES[self.features].resizing

    def check_count(self, count: int, holder: str) -> None:
        if count < 2:
            raise UserError(f"a distance needs at least 2 pictures on each side; {holder} {count}")
        if "pr" in self.metrics and count <= NEIGHBOURS:
            raise UserError(f"pr needs at least {NEIGHBOURS + 1} pictures; {holder} {count}")

    def names(self, weights: "Weights", known_reals: bool) -> dict[str, str]:
        """Each measure's name, such as fd2k_full_dinov2-small.

        `known_reals` is false for statistics from another program, whose protocol we cannot see.
        """
        measures = [measure for metric in self.metrics for measure in MEASURES[metric]]
        return {measure: self._name(measure, weights, known_reals) for measure in measures}

    def announce(self, weights: "Weights", known_reals: bool = True) -> None:
        """Say before the slow work what the results will be called, and why."""
        if not weights.official:
            log.warning(
                f"{weights.path} is not the published {weights.features} file: its SHA-256 differs."
            )
        if not known_reals:
            log.warning(
                "The statistics do not say how they were made: see that features and "
                "resizing match."
            )
        log.info(f"Measuring {', '.join(self.names(weights, known_reals).values())}.")

    def _name(self, measure: str, weights: "Weights", known_reals: bool) -> str:
        count = str(self.samples) if self.samples % 1000 else f"{self.samples // 1000}k"
        reals = "full" if known_reals else "given"
        if not (weights.label == FID_FEATURES and known_reals):
            measure = _IN_OTHER_FEATURES.get(measure, measure)
        elif measure in _IN_OTHER_FEATURES and self.samples == STANDARD_SAMPLES:
            return f"{measure}{count}_{reals}"  # A standard name implies its features.
        return f"{measure}{count}_{reals}_{weights.label}"


class Scoring(Config):
    """The flag of every job that scores pictures, beside those of its `Protocol`."""

    weights: Path | None = setting(
        None, "The feature network's weights.  [default: downloaded once]", metavar="FILE"
    )
