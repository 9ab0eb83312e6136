"""A data set's classes and its held-out split."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qiren.dnnlib.console import log
from qiren.dnnlib.data.classes import Labels
from qiren.dnnlib.data.datasets import load_dataset
from qiren.dnnlib.data.formats import is_shard
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import Pixels

_FEWEST_TO_TRAIN = 4
TRAINING, HELD_OUT, LEFT_OUT = "training", "held out", "left out"
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "test": {"test", "testing"},
    "val": {"val", "valid", "validation", "dev"},
}
_NUMBERED = re.compile(r"(\d{5})/img\1\d{3}\.\w+|(\d\d)000/\2\d{3}\.\w+")  # StyleGAN's, FFHQ's.

Indices = NDArray[np.intp]


@dataclass(frozen=True, kw_only=True)
class LabelledSet:
    """Pictures with their classes and their split.

    `labels` index `classes`. `training` and `held_out` index `pixels`, in a shuffled order.
    """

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
        used = len(self.training) + len(self.held_out)
        others = f"; {len(self.pixels) - used:,} more lie outside its splits" * (
            used < len(self.pixels)
        )
        return (
            f"{used:,} {'grey' if channels == 1 else 'colour'} pictures at {side} px, "
            f"{classes}; {len(self.held_out):,} are held out, {origin}{others}"
        )


def load_labelled(reader: PictureReader, resolution: int) -> LabelledSet:
    dataset = load_dataset(reader, resolution)
    names = reader.names_read()
    roles, _ = sort_by_folders(names)
    order = np.random.RandomState(0).permutation(len(names))  # One split for every model and seed.
    training, held_out = hold_out(order)
    if roles:
        training, held_out = (order[np.array(roles)[order] == x] for x in (TRAINING, HELD_OUT))
    if len(training) < _FEWEST_TO_TRAIN:
        raise UserError(
            f"{reader.source.path} has {len(training)} picture(s) beside those that are held out, "
            f"and training needs {_FEWEST_TO_TRAIN}"
        )
    labels = usable_labels(reader, np.concatenate([training, held_out]))
    return LabelledSet(
        pixels=dataset.pixels,
        sha256=dataset.sha256,
        classes=list(labels.names) if labels else [],
        labels=labels.indices if labels else None,
        training=training,
        held_out=held_out,
        own_split=bool(roles),
    )


def read_labels(reader: PictureReader, needed: Indices | None = None) -> Labels | None:
    """The classes of the pictures that have been read. All of them, or the `needed`, have one."""
    source, names = reader.source, reader.names_read()
    try:
        if (labels := source.labels()) is not None:
            labels = labels[reader.indices_read()]
        elif titles := sort_by_folders(names)[1]:
            labels = Labels.of(titles)
        else:
            return None
        used = np.arange(len(names)) if needed is None else needed
        if len(lacking := used[labels.indices[used] < 0]):
            raise UserError(f"{len(lacking):,} picture(s) have none, such as {names[lacking[0]]}")
    except UserError as error:
        raise UserError(f"cannot use the classes of {source.path}: {error}") from error
    return labels


def usable_labels(reader: PictureReader, needed: Indices | None = None) -> Labels | None:
    """The labels for a job that can do without: what is wrong with them is only logged."""
    try:
        return read_labels(reader, needed)
    except UserError as error:
        titles = sort_by_folders(reader.names_read())[1]
        used = titles and (titles if needed is None else [titles[index] for index in needed])
        labels = Labels.of(titles) if titles and used and all(used) else None
        log.warning(f"Going on with {'the folders as' if labels else 'no'} classes: {error}.")
        return labels


def hold_out(shuffled: Indices) -> tuple[Indices, Indices]:
    """Four fifths, and the rest."""
    count = max(len(shuffled) // 5, 1)
    return shuffled[count:], shuffled[:count]


def sort_by_folders(names: Sequence[str]) -> tuple[list[str] | None, list[str] | None]:
    """Each picture's role and class, where the folders say so. One that is left out has ""."""
    paths = _split_into_folders(names)
    roles = _roles({path[0] for path in paths if len(path) > 1})
    used = [index for index, path in enumerate(paths) if not roles or path[0] in roles]
    below = [paths[index] for index in used]
    if roles:
        # Unpacking often gives train/train/.
        doubled = set(roles) - {x[0] for x in below if len(x) < 3 or not _split_of(x[1])}
        below = below_common_folders([x[1 + (x[0] in doubled) :] for x in below])
    # The shards of a lone split are no classes either.
    below = below_common_folders([[part for part in x if not is_shard(part)] for x in below])
    titles = None
    if all(len(x) > 1 and not _NUMBERED.fullmatch("/".join(x)) for x in below):
        found = {index: path[0] for index, path in zip(used, below, strict=True)}
        titles = [found.get(index, "") for index in range(len(paths))]
    return [roles.get(path[0], LEFT_OUT) for path in paths] if roles else None, titles


def splits_of(names: Sequence[str]) -> list[str | None]:
    """Each picture's split, train, val or test, by the highest level of folders that says so."""
    paths = _split_into_folders(names)
    for depth in range(max(map(len, paths)) - 1):
        level = [path[depth] if len(path) > depth + 1 else "" for path in paths]
        if splits := {folder: _split_of(folder) for folder in _roles(set(level) - {""})}:
            return [splits.get(folder) for folder in level]
    return [None] * len(names)


def lies_in_split(names: Sequence[str], split: str) -> bool:
    folders = {name.rpartition("/")[0] for name in names}
    return all(split in map(_split_of, folder.split("/")) for folder in folders)


def _split_into_folders(names: Sequence[str]) -> list[list[str]]:
    """Each name's parts. Shards cut a set anywhere, and count only if named after a split."""

    @functools.cache
    def folders(parent: str) -> list[str]:
        return [x for x in parent.split("/") if x and (not is_shard(x) or _split_of(x))]

    parts = (name.rpartition("/") for name in names)
    return below_common_folders([[*folders(parent), file] for parent, _, file in parts])


def _roles(folders: set[str]) -> dict[str, str]:
    """Each folder's role. Classes have none, though they may include bullet_train and test_tube."""
    splits = {folder: split for folder in folders if (split := _split_of(folder))}
    if len(set(splits.values())) < 2 or 2 * len(splits) < len(folders):
        return {}
    held_out = "test" if "test" in splits.values() else "val"
    return {x: HELD_OUT if split == held_out else TRAINING for x, split in splits.items()}


def _split_of(folder: str) -> str | None:
    words = set(re.findall("[a-z]+", folder.lower().replace("set", " ")))
    return next((split for split, known in _SPLIT_WORDS.items() if words & known), None)


def below_common_folders(paths: list[list[str]]) -> list[list[str]]:
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return paths
