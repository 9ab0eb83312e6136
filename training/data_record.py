"""What a run remembers of its pictures, so that it can find them again and tell others apart."""

from dataclasses import dataclass, replace
from pathlib import Path

from qiren.dnnlib.datasets import Dataset


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    """A `path` of None stands for the built-in faces. The rest is known once they are read."""

    path: str | None
    count: int | None = None
    skip_bad: bool = False
    sha256: str | None = None
    fingerprint: str | None = None

    def completed(self, dataset: Dataset) -> "DataRecord":
        count = len(dataset.pixels)
        return replace(self, count=count, sha256=dataset.sha256, fingerprint=dataset.fingerprint)

    @property
    def source(self) -> Path | None:
        return None if self.path is None else Path(self.path)

    @property
    def name(self) -> str:
        return self.path or "the built-in set of faces"

    def difference(self, dataset: Dataset) -> str | None:
        """The end of a sentence about `dataset`, unless it has the run's pictures."""
        if len(dataset.pixels) != self.count:
            return f"now holds {len(dataset.pixels):,} pictures, and the run had {self.count:,}"
        # Either hash will do: a data set zip has the pixels of its source in other files, and
        # another machine's JPEG decoder may give slightly other pixels for the same files.
        if self.sha256 in (None, dataset.sha256) or self.fingerprint == dataset.fingerprint:
            return None
        return "holds other pictures than the run's, or has them in another order"
