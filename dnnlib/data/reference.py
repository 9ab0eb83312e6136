"""A reference to a set of pictures, by which a job finds them again and tells others apart."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from qiren.dnnlib.data.classes import Labels
from qiren.dnnlib.data.datasets import Dataset, builtin_faces, load_dataset
from qiren.dnnlib.data.labels import read_labels
from qiren.dnnlib.data.reading import ALL, TRAIN, Reading
from qiren.dnnlib.data.selection import open_reader
from qiren.dnnlib.data.sources import Data, PictureSource
from qiren.dnnlib.errors import UserError


@dataclass(frozen=True, kw_only=True)
class DataReference:
    """Where the pictures are and how they are read. The hashes are known once they have been.

    A `path` of None stands for the built-in faces, unless a Python program gave them `in_memory`.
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
    in_memory: bool = False
    labels_sha256: str | None = None

    @classmethod
    def of(cls, data: Data | None, reading: Reading) -> Self:
        if isinstance(data, PictureSource):
            return cls(path=None, in_memory=True, **vars(reading))
        return cls(path=whole_path(data), **vars(reading))

    @classmethod
    def described(cls, stored: Mapping[str, Any]) -> Self:
        """The reference within a settings.json of any release."""
        return cls(
            path=stored["data"],
            count=int(stored["pictures"]),
            sha256=stored.get("data_sha256"),
            fingerprint=stored.get("data_fingerprint"),
            in_memory=stored.get("data_in_memory", False),
            **{name: stored[name] for name in vars(Reading()) if name in stored},
        )

    def description(self) -> dict[str, Any]:
        """Its part of a settings.json."""
        hashes = {"data_sha256": self.sha256, "data_fingerprint": self.fingerprint}
        place = {"data": self.path, "data_in_memory": self.in_memory, "pictures": self.count}
        return place | vars(self.reading) | hashes

    def moved(self, data: Data | None, reading: Reading) -> Self:
        """The same pictures, which are now to be read like this, and from `data` if it is given."""
        place = self if data is None else self.of(data, reading)
        return replace(self, path=place.path, in_memory=place.in_memory, **vars(reading))

    @property
    def absence(self) -> str | None:
        """The end of a sentence about the pictures, if they cannot be found again."""
        if self.in_memory:
            return " came from a Python program"
        return f", {self.path}, are gone" if self.source and not self.source.exists() else None

    def load(
        self,
        resolution: int,
        given: Data | None = None,
        labelled: bool = False,
        quiet: bool = False,
    ) -> Dataset:
        """The prepared pictures, from `given` if they are `in_memory`."""
        if (data := given if self.in_memory else self.source) is None:
            dataset = builtin_faces(resolution)
        else:
            with open_reader(data, self.reading, resolution) as reader:
                # Before the pictures, which may take minutes. A stray one may yet be left out.
                if labelled and not (self.in_memory or any("/" in x for x in reader.source.names)):
                    self._check_classes(read_labels(reader, needed=np.arange(0)))
                dataset = load_dataset(reader, resolution)
                dataset = replace(dataset, labels=read_labels(reader) if labelled else None)
            if not quiet:
                reader.log_left_out()
        if labelled:
            self._check_classes(dataset.labels)
        return dataset

    def _check_classes(self, labels: Labels | None) -> None:
        if labels is None or len(labels.names) < 2:
            raise UserError(
                f"--cond needs at least two classes, and {self.name} has "
                f"{len(labels.names) if labels else 'none'}; put the pictures in a folder for each "
                "class, or give them a dataset.json, a Parquet column `label` or, in Python, labels"
            )

    def completed(self, dataset: Dataset) -> "DataReference":
        """The reference with hashes, which vouch for the pictures: no look may stop a run."""
        settled = self.reading.over(Reading(subset=ALL, split=TRAIN, bits=16, enlarge=True))
        count, sha256, fingerprint = len(dataset.pixels), dataset.sha256, dataset.fingerprint
        found = replace(self, count=count, sha256=sha256, fingerprint=fingerprint, **vars(settled))
        return replace(found, labels_sha256=dataset.labels.sha256 if dataset.labels else None)

    @property
    def reading(self) -> Reading:
        return Reading(**{field.name: getattr(self, field.name) for field in fields(Reading)})

    @property
    def source(self) -> Path | None:
        return None if self.path is None else Path(self.path)

    @property
    def name(self) -> str:
        return self.path or ("the given data" if self.in_memory else "the built-in set of faces")

    def difference(self, dataset: Dataset) -> str | None:
        """The end of a sentence about `dataset`, unless it has the run's pictures."""
        if difference := self._other_pictures(dataset):
            return difference
        if dataset.labels and self.labels_sha256 not in (None, dataset.labels.sha256):
            return "has the run's pictures in other classes"
        return None

    def _other_pictures(self, dataset: Dataset) -> str | None:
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
