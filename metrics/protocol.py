"""What is to be measured, and the names that the results may carry."""

from collections.abc import Sequence
from dataclasses import dataclass

from qiren.dnnlib.errors import MAX_SEED, UserError, check_choice, check_integer
from qiren.metrics.features import resizing
from qiren.metrics.features.spaces import FEATURES, FID_FEATURES
from qiren.metrics.features.weights import Weights
from qiren.metrics.precision_recall import NEIGHBOURS

STANDARD_SAMPLES = 50_000
MAX_SAMPLES = 1_000_000
# The numbers that each metric gives.
MEASURES = {
    "fid": ("fid",),
    "clean_fid": ("clean_fid",),
    "kid": ("kid",),
    "pr": ("precision", "recall"),
}
# Their "I" stands for the one official Inception file, so other features lose it.
_IN_OTHER_FEATURES = {"fid": "fd", "clean_fid": "clean_fd", "kid": "kd"}


@dataclass(frozen=True, kw_only=True)
class Protocol:
    metrics: tuple[str, ...] = ("fid",)
    features: str = FID_FEATURES
    samples: int = STANDARD_SAMPLES
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("features", self.features, FEATURES)
        check_integer("samples", self.samples, 2, MAX_SAMPLES)
        check_integer("seed", self.seed, 0, MAX_SEED)
        for metric in self.metrics:
            check_choice("a metric", metric, MEASURES)
        if "clean_fid" in self.metrics and FEATURES[self.features].resizing != resizing.TENSORFLOW:
            raise UserError(f"clean_fid is defined for Inception; with {self.features}, use fid")
        self.check_count(self.samples, "--samples asks for")

    @property
    def needs_rows(self) -> bool:
        """Whether a mean and a covariance are not enough."""
        return "kid" in self.metrics or "pr" in self.metrics

    @property
    def resizings(self) -> list[str]:
        return list(dict.fromkeys(map(self.resizing, self.metrics)))

    def resizing(self, metric: str) -> str:
        return resizing.CLEAN if metric == "clean_fid" else FEATURES[self.features].resizing

    def check_count(self, count: int, holder: str) -> None:
        if count < 2:
            raise UserError(f"a distance needs at least 2 pictures on each side; {holder} {count}")
        if "pr" in self.metrics and count <= NEIGHBOURS:
            raise UserError(f"pr needs at least {NEIGHBOURS + 1} pictures; {holder} {count}")

    def names(self, weights: Weights, known_reals: bool) -> dict[str, str]:
        """Each measure's name, such as fd2k_full_dinov2-small.

        `known_reals` is false for statistics from another program, whose protocol we cannot see.
        """
        measures = [measure for metric in self.metrics for measure in MEASURES[metric]]
        return {measure: self._name(measure, weights, known_reals) for measure in measures}

    def _name(self, measure: str, weights: Weights, known_reals: bool) -> str:
        count = str(self.samples) if self.samples % 1000 else f"{self.samples // 1000}k"
        reals = "full" if known_reals else "given"
        if not (weights.label == FID_FEATURES and known_reals):
            measure = _IN_OTHER_FEATURES.get(measure, measure)
        elif measure in _IN_OTHER_FEATURES and self.samples == STANDARD_SAMPLES:
            return f"{measure}{count}_{reals}"  # A standard name implies its features.
        return f"{measure}{count}_{reals}_{weights.label}"


def metrics_of(names: Sequence[str]) -> tuple[str, ...]:
    """Each may be spelled in full, as fid50k_full, or without its count, as fid."""
    spellings = {f"{metric}50k_full": metric for metric in MEASURES} | {m: m for m in MEASURES}
    for name in names:
        if name not in spellings:
            raise UserError(
                f"a metric must be one of {', '.join(spellings)}, not {name!r}; --samples and "
                "--features decide the rest of a result's name"
            )
    return tuple(dict.fromkeys(spellings[name] for name in names))
