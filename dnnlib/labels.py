"""Classes and a held-out split, as a data set's names give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qiren.dnnlib.datasets import load_dataset
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.picture_reader import PictureReader
from qiren.dnnlib.pictures import Pixels

_FEWEST_TO_TRAIN = 4
_HELD_OUT_FOLDERS = ("test", "testing", "val", "valid", "validation")  # The first that is there.
_SPLIT_FOLDERS = {"train", "training", *_HELD_OUT_FOLDERS}
_NUMBERED = re.compile(r"(\d{5})/img\1\d{3}\.\w+|(\d\d)000/\2\d{3}\.\w+")  # StyleGAN's, FFHQ's.

Indices = NDArray[np.intp]


@dataclass(frozen=True, kw_only=True)
class LabelledSet:
    """`labels` index `classes`. `training` and `held_out` index `pixels`, in a shuffled order."""

    pixels: Pixels
    sha256: str
    classes: list[str]
    labels: Indices | None
    training: Indices
    held_out: Indices
    own_split: bool

    @property
    def description(self) -> str:
        _, side, _, channels = self.pixels.shape
        classes = f"in {len(self.classes):,} classes" if self.classes else "without classes"
        origin = "as the data set has them" if self.own_split else "at random"
        return (
            f"{len(self.pixels):,} {'grey' if channels == 1 else 'colour'} pictures at {side} px, "
            f"{classes}; {len(self.held_out):,} are held out, {origin}"
        )


def load_labelled(reader: PictureReader, resolution: int) -> LabelledSet:
    dataset = load_dataset(reader, resolution)
    names = [name for i, name in enumerate(reader.source.names) if i not in reader.skipped]
    is_held_out, titles = sort_by_folders(names)
    order = np.random.RandomState(0).permutation(len(names))  # One split for every model and seed.
    if is_held_out is None:
        training, held_out = hold_out(order)
    else:
        training, held_out = order[~is_held_out[order]], order[is_held_out[order]]
    if len(training) < _FEWEST_TO_TRAIN:
        raise UserError(
            f"{reader.source.path} has {len(training)} picture(s) beside those that are held out, "
            f"and training needs {_FEWEST_TO_TRAIN}"
        )
    classes = sorted(set(titles or ()))
    places = {title: place for place, title in enumerate(classes)}
    return LabelledSet(
        pixels=dataset.pixels,
        sha256=dataset.sha256,
        classes=classes,
        labels=np.array([places[title] for title in titles], np.intp) if titles else None,
        training=training,
        held_out=held_out,
        own_split=is_held_out is not None,
    )


def hold_out(shuffled: Indices) -> tuple[Indices, Indices]:
    """Four fifths, and the rest."""
    count = max(len(shuffled) // 5, 1)
    return shuffled[count:], shuffled[:count]


def sort_by_folders(names: Sequence[str]) -> tuple[NDArray[np.bool_] | None, list[str] | None]:
    """Whether each picture is held out, and its class, where the folders say so."""
    paths = _below_common_folders([name.split("/") for name in names])
    tops, is_held_out = [path[0].lower() for path in paths], None
    if set(tops) <= _SPLIT_FOLDERS:
        chosen = next((folder for folder in _HELD_OUT_FOLDERS if folder in tops), None)
        is_held_out = np.array([top == chosen for top in tops]) if chosen else None
        paths = _below_common_folders([path[1:] for path in paths])
    in_classes = all(len(x) > 1 and not _NUMBERED.fullmatch("/".join(x)) for x in paths)
    return is_held_out, [path[0] for path in paths] if in_classes else None


def _below_common_folders(paths: list[list[str]]) -> list[list[str]]:
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return paths
