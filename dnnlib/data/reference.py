"""A reference to a set of pictures, by which a job finds them again and tells others apart."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

from qiren.dnnlib.data.datasets import Dataset, builtin_faces, load_dataset
from qiren.dnnlib.data.reading import ALL, TRAIN, Reading
from qiren.dnnlib.data.selection import open_reader


@dataclass(frozen=True, kw_only=True)
class DataReference:
    """A `path` of None stands for the built-in faces. The hashes are known once they are read.

    The fields of a `Reading` default to what runs did before those flags existed.
    """

    path: str | None
    count: int | None = None
    skip_bad: bool = False
    subset: str | None = ALL
    split: str | None = ALL
    bits: int | None = 16
    enlarge: bool = True
    sha256: str | None = None
    fingerprint: str | None = None

    @classmethod
    def of(cls, path: Path | None, reading: Reading) -> Self:
        return cls(path=whole_path(path), **vars(reading))

    def load(self, resolution: int, quiet: bool = False) -> Dataset:
        if self.source is None:
            return builtin_faces(resolution)
        with open_reader(self.source, self.reading, resolution) as reader:
            dataset = load_dataset(reader, resolution)
        if not quiet:
            reader.log_left_out()
        return dataset

    def completed(self, dataset: Dataset) -> "DataReference":
        """From now on the hashes vouch for the pictures, and no look at them may stop the run."""
        settled = self.reading.over(Reading(subset=ALL, split=TRAIN, bits=16, enlarge=True))
        count, sha256, fingerprint = len(dataset.pixels), dataset.sha256, dataset.fingerprint
        return replace(self, count=count, sha256=sha256, fingerprint=fingerprint, **vars(settled))

    @property
    def reading(self) -> Reading:
        return Reading(**{field.name: getattr(self, field.name) for field in fields(Reading)})

    @property
    def source(self) -> Path | None:
        return None if self.path is None else Path(self.path)

    @property
    def name(self) -> str:
        return self.path or "the built-in set of faces"

    def difference(self, dataset: Dataset) -> str | None:
        """The end of a sentence about `dataset`, unless it has the run's pictures."""
        # Either hash will do: a data set zip has the pixels of its source in other files, and
        # another release or JPEG decoder may give other pixels for the same files.
        if self.fingerprint == dataset.fingerprint:
            return None
        if len(dataset.pixels) != self.count:
            return f"now holds {len(dataset.pixels):,} pictures, and the run had {self.count:,}"
        if self.sha256 in (None, dataset.sha256):
            return None
        return "holds other pictures than the run's, or has them in another order"


def whole_path(path: Path | None) -> str | None:
    if path is None:
        return None
    # A link to a file keeps its name, whose suffix says what the file is.
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
