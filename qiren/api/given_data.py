"""Pictures that a Python program hands over: an array, a list or a torch `Dataset`."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from qiren.api.arguments import checked_path, is_one_picture
from qiren.dnnlib.data.arrays import channels_last
from qiren.dnnlib.data.classes import Labels
from qiren.dnnlib.data.sources import Data, PictureSource, Stored
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.decoding import upright_rgb
from qiren.torch_utils.devices import seeded

AnyData = Any  # A path, an array, a tensor, a sequence of pictures or a `Dataset`.

_LOOKS = 64
_OVERSHOOT = 0.25  # Resizing and generators pass black and white by a little.
_CPU = torch.device("cpu")


def checked_data(data: AnyData, labels: Iterable[Any] | None = None) -> Data:
    if not isinstance(data, str | os.PathLike):
        return GivenPictures(data, labels)
    if labels is not None:
        raise UserError("labels are for pictures in memory; those on disk bring their own")
    return checked_path("data", data)


class GivenPictures(PictureSource):
    """A sequence of pictures, each alone, in a (picture, label) pair or under the key `image`.

    Floats run from 0 to 1 or, if some are well below 0, from -1 to 1.
    """

    in_memory = True

    def __init__(self, items: AnyData, labels: Iterable[Any] | None) -> None:
        items = list(items) if isinstance(items, Iterator) else items
        if isinstance(items, Mapping) or not all(
            hasattr(items, x) for x in ("__len__", "__getitem__")
        ):
            raise UserError(
                "pictures must be a path, an array, a list or a Dataset that has a length, "
                f"not {type(items).__name__}"
            )
        if isinstance(items, np.ndarray | Tensor) and is_one_picture(items.shape):
            raise UserError(f"an array of shape {tuple(items.shape)} is no set of pictures")
        if not (count := len(items)):
            raise UserError("no pictures were given")
        if isinstance(items, tuple) and len(getattr(items[0], "shape", ())) > 3:
            raise UserError("give the pictures as data, and their classes as labels=")
        if not isinstance(labels, Iterable | None):
            raise UserError(f"labels must have one for each picture, not be {labels!r}")
        self.path, self._items = Path("the given data"), items
        self.names, self.sizes = [f"picture {index}" for index in range(count)], [2**16] * count
        self._has_own_labels = labels is None
        self._labels = [None] * count if labels is None else list(map(_plain, labels))
        if len(self._labels) != count:
            raise UserError(f"there are {len(self._labels):,} labels for {count:,} pictures")

    def labels(self) -> Labels | None:
        """The labels that were given, or else those that came with the pictures read so far."""
        if all(label is None for label in self._labels):
            return None
        # torchvision's sets name their classes in the one way, and Hugging Face's in the other.
        described = getattr(self._items, "features", None)
        feature = described.get("label") if isinstance(described, Mapping) else None
        names = getattr(self._items, "classes", getattr(feature, "names", None))
        if not (self._has_own_labels and isinstance(names, list | tuple)):
            names = None
        return Labels.of(self._labels, names and list(map(str, names)))

    def _fetch(self, index: int) -> Stored:
        picture = self._picture(index)
        if isinstance(picture, Path):
            return picture
        if picture.dtype.kind == "f":
            black, low, high = self._black, picture.min(), picture.max()
            if not black - _OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
                raise ValueError(
                    f"its values run from {low:.3g} to {high:.3g}, and floats must lie from "
                    f"{black} to 1; scale or clamp them, or give uint8"
                )
            picture = np.rint(255 * ((picture - black) / (1 - black)).clip(0, 1)).astype(np.uint8)
        if picture.dtype != np.uint8 or picture.ndim not in (2, 3):
            raise ValueError(
                f"it is {picture.dtype} of shape {picture.shape}, and no picture in uint8 or floats"
            )
        return channels_last(picture)

    @cached_property
    def _black(self) -> int:
        for index in np.unique(np.linspace(0, len(self) - 1, _LOOKS, dtype=int)).tolist():
            with suppress(Exception):  # Reading it in its turn will say what is wrong.
                if np.min(np.asarray(self._picture(index))) < -_OVERSHOOT:
                    return -1
        return 0

    def _picture(self, index: int) -> Path | NDArray[Any]:
        with seeded(index, _CPU):  # A random transform then gives the same picture each time.
            item, label = self._items[index], None
        if isinstance(item, Mapping):
            item, label = item["img" if "img" in item else "image"], item.get("label")
        elif isinstance(item, tuple | list):
            item, label = item[0], item[1] if len(item) > 1 else None
        if self._has_own_labels:
            self._labels[index] = _plain(label)
        if isinstance(item, str | os.PathLike):
            return Path(item).absolute()
        if isinstance(item, Tensor):
            return (item.float() if item.is_floating_point() else item).numpy(force=True)
        return np.asarray(upright_rgb(item) if isinstance(item, Image.Image) else item)


def _plain(label: Any) -> Any:
    """A label as a Python value. Whole numbers are often kept as floats, or in an array of one."""
    if isinstance(label, np.ndarray | np.generic | Tensor) and math.prod(label.shape) == 1:
        label = label.item()
    return int(label) if isinstance(label, float) and label.is_integer() else label
