import gzip
import os
import shutil
import struct

import numpy as np
import pytest
import torchvision.datasets

from qiren.dnnlib.data import packed_sets
from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.data.labels import load_labelled, sort_by_folders
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.errors import UserError

RANDOM = np.random.default_rng(0)
DIGITS, COLOUR = (RANDOM.integers(0, 256, (12, *x), np.uint8) for x in ((28, 28), (3, 32, 32)))
LABELS = RANDOM.integers(0, 3, 12, np.uint8)
TITLES = ["plane", "car", "bird"]
BATCHES = {f"data_batch_{i + 1}": slice(2 * i, 2 * i + 2) for i in range(5)}
BATCHES["test_batch"] = slice(10, 12)


def load(path, resolution, skip_bad=False):
    with open_pictures(path) as source:
        return load_labelled(PictureReader(source, skip_bad), resolution)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def mnist(tmp_path):
    folder = tmp_path / "data" / "MNIST" / "raw"
    folder.mkdir(parents=True)
    for prefix, part in (("train", slice(9)), ("t10k", slice(9, 12))):
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(idx(DIGITS[part]))
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(idx(LABELS[part]))
    return folder


def string(text):
    text = text if isinstance(text, bytes) else text.encode()
    return (b"U%c" % len(text) if len(text) < 256 else b"T" + struct.pack("<I", len(text))) + text


def python2_pickle(**fields):
    items = (string(key) + b"q\x07" + value for key, value in fields.items())
    return b"\x80\x02}q\x01(" + b"".join(items) + b"u."


def python2_array(array):
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    uint8 = b"cnumpy\ndtype\nU\x02u1\x89\x88\x87R(K\x03U\x01|NNN" + b"J\xff\xff\xff\xff" * 2
    shape = b"K%cM\x00\x0c\x86" % len(array)
    return empty + b"(K\x01" + shape + uint8 + b"K\x00tb\x89" + string(array.tobytes()) + b"tb"


@pytest.fixture
def cifar(tmp_path):
    python, binary = (tmp_path / x / f"cifar-10-batches-{x}" for x in ("py", "bin"))
    for folder in (python, binary):
        folder.mkdir(parents=True)
        (folder / "readme.html").write_text("<meta>")
    for name, part in BATCHES.items():
        labels = b"](" + b"".join(b"K%c" % label for label in LABELS[part]) + b"e"
        fields = {"labels": labels, "data": python2_array(COLOUR[part]), "filenames": b"]"}
        (python / name).write_bytes(python2_pickle(batch_label=string(name), **fields))
        records = np.column_stack([LABELS[part], COLOUR[part].reshape(2, -1)])
        (binary / f"{name}.bin").write_bytes(records.tobytes())
    titles = b"](" + b"".join(map(string, TITLES)) + b"e"
    meta = python2_pickle(num_cases_per_batch=b"K\x02", label_names=titles, num_vis=b"M\x00\x0c")
    (python / "batches.meta").write_bytes(meta)
    (binary / "batches.meta.txt").write_text("\n".join(TITLES) + "\n\n")
    return tmp_path


def assert_like_torchvision(data, training, test, titles):
    for indices, theirs in ((np.sort(data.training), training), (np.sort(data.held_out), test)):
        np.testing.assert_array_equal(data.pixels[indices].squeeze(), theirs.data)
        assert [data.classes[x] for x in data.labels[indices]] == [
            titles[x] for x in theirs.targets
        ]


@pytest.mark.parametrize("form", ["plain", "gzipped", "both", "dotted", "zip"])
def test_idx_files_read_as_in_torchvision(mnist, tmp_path, form):
    path = tmp_path / "data"
    theirs = [torchvision.datasets.MNIST(path, train) for train in (True, False)]
    for file in list(mnist.iterdir()):
        if form in ("gzipped", "both"):
            file.with_suffix(".gz").write_bytes(gzip.compress(file.read_bytes()))
        if form == "gzipped":
            file.unlink()
        if form == "dotted":
            file.rename(mnist / file.name.replace("-idx", ".idx"))
    if form == "zip":
        path = tmp_path / shutil.make_archive(tmp_path / "archive", "zip", mnist)
    assert_like_torchvision(load(path, 28), *theirs, "012")


def test_one_idx_file_finds_its_labels_and_is_split_at_random(mnist):
    data = load(mnist / "train-images-idx3-ubyte", 28)
    assert [int(data.classes[x]) for x in data.labels] == LABELS[:9].tolist()
    assert sorted([*data.training, *data.held_out]) == list(range(9)) and not data.own_split
    (mnist / "train-labels-idx1-ubyte").unlink()
    assert load(mnist / "train-images-idx3-ubyte", 28).labels is None


@pytest.mark.filterwarnings("ignore:numpy.core is deprecated")
@pytest.mark.parametrize("version", ["py", "bin"])
@pytest.mark.parametrize("packed", [False, True])
def test_cifar_reads_as_in_torchvision(cifar, monkeypatch, version, packed):
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    theirs = [torchvision.datasets.CIFAR10(cifar / "py", train) for train in (True, False)]
    path = cifar / version
    if packed:
        path = cifar / shutil.make_archive(cifar / "cifar-10", "gztar", path)
    assert_like_torchvision(load(path, 32), *theirs, theirs[0].classes)


def test_a_pickle_is_never_run(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(f"cos\nmkdir\n(V{tmp_path}/ran\ntR.".encode())
    with pytest.raises(UserError, match="data_batch_1: it is not a batch"):
        load(tmp_path, 32)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train-images-idx3-ubyte", idx(DIGITS)[:-5], "has 9,403 of its 9,408 values"),
        ("train-images-idx3-ubyte", b"<html>", "not an IDX file"),
        ("train-images-idx3-ubyte", idx(LABELS), "not pictures"),
        ("train-images-idx3-ubyte.gz", gzip.compress(idx(DIGITS))[:-99], "ended before"),
        ("train-labels-idx1-ubyte", idx(LABELS), "12 labels for 9 pictures"),
        ("fashion-images-idx3-ubyte", idx(DIGITS), "different data sets"),
        ("test_batch.bin", bytes(3073), "different shapes"),
        ("test_batch.bin", bytes(3000), "cut short"),
    ],
    ids=range(8),
)
def test_damaged_files_are_named(mnist, name, content, cause):
    (mnist / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        load(mnist, 28)


def test_damaged_and_oversized_archives_are_refused(cifar, mnist, monkeypatch):
    archive = cifar / shutil.make_archive(cifar / "cifar", "gztar", cifar / "bin")
    os.truncate(archive, archive.stat().st_size - 4)
    with pytest.raises(UserError, match="cut short"):
        load(archive, 32)
    monkeypatch.setattr(packed_sets, "MAX_BYTES", 5000)
    with pytest.raises(UserError, match="is larger than"):
        load(mnist, 28)


@pytest.mark.parametrize(
    ("names", "roles", "classes"),
    [
        ("a.png b.png", None, None),
        ("set/cat/1.png set/dog/old/1.png", None, ["cat", "dog"]),
        ("cat/1.png dog/1.png cover.png", None, None),
        ("bus/1.png train/1.png", None, ["bus", "train"]),
        ("test/cat/1.png test/dog/1.png", None, ["cat", "dog"]),
        ("x/Train/cat/1.png x/val/dog/1.png", "th", ["cat", "dog"]),
        ("training_set/cat/1.png TestSet/dog/1.png", "th", ["cat", "dog"]),
        ("seg_train/seg_train/cat/1.png seg_test/seg_test/dog/1.png", "th", ["cat", "dog"]),
        ("train/bus/1.png train/train/1.png dev/bus/1.png", "tth", ["bus", "train", "bus"]),
        ("cover.png pred/1.png train/cat/1.png test/dog/1.png", "llth", ["", "", "cat", "dog"]),
        ("a/1 b/1 c/1 bullet_train/1 test_tube/1", None, [*"abc", "bullet_train", "test_tube"]),
        ("test/1.png train/1.png val/1.png", "htt", None),
        ("00000/img00000999.png 00001/img00001000.png", None, None),
        ("00000/00999.png 01000/01000.png", None, None),
        ("00000/00000_00001.ppm 00001/00000_00001.ppm", None, ["00000", "00001"]),
    ],
)
def test_folders_give_split_and_classes(names, roles, classes):
    found = sort_by_folders(names.split())
    assert (found[0] and "".join(role[0] for role in found[0]), found[1]) == (roles, classes)


def test_labels_stay_with_their_pictures_when_one_is_skipped(photos):
    for index in range(10):
        (photos / "ab"[index // 5]).mkdir(exist_ok=True)
        (photos / f"{index}.png").rename(photos / "ab"[index // 5] / f"{index}.png")
    (photos / "a" / "1.png").write_bytes(b"damaged")
    for _ in ("decoded", "from the cache"):
        assert load(photos, 8, skip_bad=True).labels.tolist() == [0] * 4 + [1] * 5


def test_the_real_mnist_reads_as_in_torchvision(real_data, tmp_path):
    with open_pictures(real_data / "mnist") as source:
        names, last = source.names, source.fetch(9999)
    for file in (real_data / "mnist").iterdir():
        (tmp_path / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    labels = torchvision.datasets.mnist.read_label_file(tmp_path / "t10k-labels-idx1-ubyte")
    digits = torchvision.datasets.mnist.read_image_file(tmp_path / "t10k-images-idx3-ubyte")
    assert sort_by_folders(names)[1] == [str(label) for label in labels.tolist()]
    np.testing.assert_array_equal(last[..., 0], digits[-1])
