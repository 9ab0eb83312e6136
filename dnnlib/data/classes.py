"""The classes of a set's pictures, as its own records or else its folders give them."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from qiren.dnnlib.errors import UserError

LISTING = "dataset.json"
_MAX_LISTING_BYTES = 2**29


@dataclass(frozen=True)
class Labels:
    """Each picture's class, as an index into `names`, or -1 if it has none."""

    names: tuple[str, ...]
    indices: NDArray[np.intp]

    @classmethod
    def of(cls, labels: Sequence[object], names: Sequence[str] | None = None) -> "Labels":
        """The labels of pictures that have these numbers or names. None, "" and -1 are none.

        Numbers index `names`, if there are any. Names are sorted, and numerals by value.
        """
        if not all(isinstance(x, int | str | None) for x in labels):
            raise UserError("each label must be one class's name or number")
        known = {x for x in labels if x not in (None, "", -1)}
        if all(isinstance(x, str) for x in known):
            order: list[Any] = sorted(map(str, known))
            if all(map(str.isdecimal, order)):
                order.sort(key=int)
            names = order
        elif not all(isinstance(x, int) and 0 <= x < len(names or range(2**63 - 1)) for x in known):
            raise UserError("the labels must all be names, or all be the numbers of classes")
        elif names:
            order = list(range(len(names)))
        else:
            order = sorted(cast(set[int], known))
            names = [str(int(x)) for x in order]
        if len(set(names)) < len(names) or not all(isinstance(x, str) for x in names):
            raise UserError("the classes' names must be text, and differ")
        places = {label: place for place, label in enumerate(order)}
        return cls(tuple(names), np.array([places.get(x, -1) for x in labels], np.intp))

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        """The labels of several shards, one after another."""
        if len(lists := {part.names for part in parts if part.names}) == 1:
            return cls(lists.pop(), np.concatenate([part.indices for part in parts]))
        return cls.of([x.names[i] if i >= 0 else None for x in parts for i in x.indices])

    def __getitem__(self, pictures: Sequence[int]) -> "Labels":
        return Labels(self.names, self.indices[list(pictures)])

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.indices, minlength=len(self.names)).tolist())

    @property
    def sha256(self) -> str:
        return hashlib.sha256(json.dumps([self.names, self.indices.tolist()]).encode()).hexdigest()

    def to_listing(self, files: Sequence[str]) -> dict[str, Any]:
        """The content of a dataset.json. StyleGAN's tools pass over `class_names`."""
        pairs = list(zip(files, self.indices.tolist(), strict=True))
        return {"labels": pairs, "class_names": self.names}


def listed_labels(
    pictures: Sequence[str], sizes: Mapping[str, int], read: Callable[[str], bytes]
) -> Labels | None:
    """The labels in StyleGAN's dataset.json, if one lies above all the pictures.

    `sizes` are the bytes of the source's files of that name, which `read` gives.
    """
    for listing in sorted(sizes, key=len):
        prefix = listing.removesuffix(LISTING)
        if not all(name.startswith(prefix) for name in pictures):
            continue
        if sizes[listing] > _MAX_LISTING_BYTES:
            raise UserError(f"{listing} is larger than {_MAX_LISTING_BYTES // 2**20} MiB")
        try:
            content = json.loads(read(listing))
            if not isinstance(content, dict) or not content.get("labels"):
                return None
            found = {_plain(file): label for file, label in content["labels"]}
            labels = [found.get(_plain(name.removeprefix(prefix))) for name in pictures]
            return Labels.of(labels, content.get("class_names"))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(
                f'{listing} must hold {{"labels": [[file, class], ...]}}, with a number or a '
                f"name for each class: {error}"
            ) from error
    return None


def is_listing(name: str) -> bool:
    return name.rpartition("/")[2] == LISTING


def _plain(file: str) -> str:
    """A file's name, whichever system wrote it."""
    return unicodedata.normalize("NFC", file.replace("\\", "/").removeprefix("./"))
