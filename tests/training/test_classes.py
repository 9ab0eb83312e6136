"""Class conditioning, from each kind of label to the pictures of each class."""

import io
import itertools
import json
import tarfile
import zipfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from PIL import Image

import qiren
from qiren.dnnlib.data.labels import usable_labels
from qiren.dnnlib.data.reading import Reading
from qiren.dnnlib.data.reference import DataReference
from qiren.dnnlib.data.selection import open_reader
from qiren.training.gan.scoring import generated

SMALL = {"device": "cpu", "resolution": 16, "circuits": 4, "hidden": (16,), "latent_size": 8}
SMALL |= {"discriminator_width": 16, "batch": 16, "cond": True}
FLAGS = ("--device=cpu", "--resolution=16", "--circuits=4", "--hidden=8", "--cond=1", "--batch=8")
FLAGS += ("--discriminator-width=8", "--kimg=0.008")
NAMES = ("red", "green", "blue")
LABELS = [0, 1, 0, 2, 0, 0, 1, 0]  # Each picture is of its class's colour.


def picture(label, shade=0):
    return np.full((16, 16, 3), 40 + shade, np.uint8) + np.uint8(160) * (np.arange(3) == label)


def png(label, shade):
    content = io.BytesIO()
    Image.fromarray(picture(label, shade)).save(content, "PNG")
    return content.getvalue()


def write(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    return path


def listed(path, labels=LABELS, top="", encoding="utf-8", **more):
    files = {f"00000/img{i:08d}.png": png(x, i) for i, x in enumerate(LABELS)}
    listing = {"labels": list(zip(files, labels, strict=False))[::-1], **more}
    files["dataset.json"] = json.dumps(listing).encode(encoding)
    return write(path, {top + name: content for name, content in files.items()})


def in_folders(path):
    return write(path, {f"{NAMES[x]}/{i}.png": png(x, i) for i, x in enumerate(LABELS)})


def in_parquet(path, labels, column="label", features=None):
    path.mkdir()
    for start in (0, 3):  # The first shard lacks a class.
        rows = range(start, 3 if start == 0 else 8)
        images = [{"bytes": png(LABELS[i], i), "path": None} for i in rows]
        table = pyarrow.table({"image": images, column: [labels[i] for i in rows]})
        about = features and {"huggingface": json.dumps({"info": {"features": features}})}
        pyarrow.parquet.write_table(table.replace_schema_metadata(about), path / f"{start}.parquet")
    return path


def loaded(path, **reading):
    return DataReference.of(path, Reading(**reading)).load(16, labelled=True)


CLASS_LABEL = {"image": {"_type": "Image"}, "hue": {"names": NAMES, "_type": "ClassLabel"}}
SOURCES = {
    "listed folder": (lambda x: listed(x), "012"),
    "listed zip": (lambda x: listed(x.with_suffix(".zip"), top="set/"), "012"),
    "listed tar": (lambda x: listed(x.with_suffix(".tar"), class_names=NAMES), NAMES),
    "listed in UTF-16": (lambda x: listed(x, [NAMES[i] for i in LABELS], encoding="utf-16"), NAMES),
    "folders": (in_folders, NAMES),
    "numbers in Parquet": (lambda x: in_parquet(x, LABELS), "012"),
    "names in Parquet": (lambda x: in_parquet(x, [NAMES[i] for i in LABELS]), NAMES),
    "Hugging Face": (lambda x: in_parquet(x, LABELS, "hue", CLASS_LABEL), NAMES),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_picture_has_its_class_and_keeps_it_in_a_data_set_zip(cli, tmp_path, kind):
    make, names = SOURCES[kind]
    source, packed = make(tmp_path / "set"), tmp_path / "packed.zip"
    assert cli("dataset", "--source", source, "--dest", packed, "--resolution=16")[0] == 0
    for dataset in (loaded(source), loaded(packed)):
        found = [dataset.labels.names[index] for index in dataset.labels.indices]
        assert found == [names[colour] for colour in dataset.pixels[:, 0, 0].argmax(1)]
        assert len(found) == len(LABELS)
    assert loaded(source).labels.names == loaded(packed).labels.names
    with zipfile.ZipFile(packed) as archive:  # As StyleGAN reads it.
        pairs = json.loads(archive.read("dataset.json"))["labels"]
        assert dict(pairs).keys() == set(archive.namelist()) - {"dataset.json"}


def test_labels_stay_with_their_pictures_when_one_is_skipped(tmp_path):
    source = listed(tmp_path / "set")
    (source / "00000" / "img00000001.png").write_text("cut")
    for _ in ("prepared", "from the cache"):
        dataset = loaded(source, skip_bad=True)
        assert dataset.labels.indices.tolist() == [LABELS[0], *LABELS[2:]]


@pytest.mark.parametrize("other", [[{"file": "a.png"}], {"name": "Mine"}, {"labels": ["a", "b"]}])
def test_another_programs_dataset_json_does_not_hide_the_folders(tmp_path, other):
    source = write(in_folders(tmp_path), {"dataset.json": json.dumps(other).encode()})
    with open_reader(source, Reading()) as reader:
        assert usable_labels(reader).names == ("blue", "green", "red")


def test_mnist_has_its_published_counts(real_data):
    labels = loaded(real_data / "mnist").labels
    assert labels.counts == (980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda x: listed(x, LABELS[:-1]), "1 picture(s) have none, such as 00000/img00000007"),
        (lambda x: listed(x, [[0.5, 1]] * 8), "one class's name or number"),
        (lambda x: listed(x, class_names=["a", "b"]), "numbers of classes"),
        (lambda x: listed(x, [0] * 8), "at least two classes"),
        (lambda x: listed(x, []), "at least two classes"),
        (lambda x: write(listed(x), {"dataset.json": b'{"labels": [['}), "dataset.json must hold"),
        (lambda x: in_parquet(x, [-1, *LABELS[1:]]), "have none"),
    ],
)
def test_unusable_labels_stop_training_and_not_packing(cli, tmp_path, make, cause):
    source = make(tmp_path / "set")
    status, _, log = cli("train", *FLAGS, "--data", source, "--outdir", tmp_path / "run")
    assert status == 1 and cause in log and not (tmp_path / "run").exists()
    packing = ("dataset", "--source", source, "--dest", tmp_path / "a.zip", "--resolution=16")
    assert cli(*packing)[0] == 0


def test_a_run_continues_exactly_and_only_with_its_own_labels(cli, tmp_path):
    source = listed(tmp_path / "set")
    train = ("train", *FLAGS, "--mixing=0.5", "--data", source, "--outdir")
    for name, kimg in (("a", 0.016), ("a", 0.04), ("b", 0.04)):
        assert cli(*train, tmp_path / name, "--kimg", kimg)[0] == 0
    first, second = ((tmp_path / x / "generator.safetensors").read_bytes() for x in "ab")
    assert first == second
    listed(source, LABELS[::-1])
    assert "in other classes" in cli("train", "--outdir", tmp_path / "a")[2]
    resume = ("train", "--resume", tmp_path / "a", "-n", "--data")
    assert cli(*resume, source)[0] == 0
    assert "has other classes" in cli(*resume, in_folders(tmp_path / "folders"))[2]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pictures = [picture(label, shade) for shade in range(0, 40, 4) for label in LABELS]
    labels = [NAMES[label] for label in LABELS] * 10
    settings = SMALL | {"kimg": 10, "mapping_lr_scale": 0.3, "gamma": 0.3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QIREN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return qiren.train(pictures, tmp_path_factory.mktemp("run"), labels=labels, **settings)


def colours(pictures):
    return [NAMES[index] for index in np.mean(pictures, (1, 2)).argmax(1)]


def test_it_draws_the_class_that_is_asked_for(run):
    generator = qiren.load(run.path)
    assert generator.classes == ("blue", "green", "red")
    for number, name in enumerate(generator.classes):
        pictures = generator.generate(range(20), classes=name)
        assert colours(pictures) == [name] * 20
        assert (generator.generate(range(20), classes=number) == pictures).all()
        assert colours(generator.generate(range(3), classes=name, trunc=0)) == [name] * 3
    assert colours(generator.generate(z=np.ones(8), classes=NAMES)) == list(NAMES)


def test_each_class_is_truncated_towards_its_own_mean(run):
    mapping = run.generator.module.mapping
    for label in range(3):
        c = torch.full((20_000,), label)
        mean = mapping(torch.randn(20_000, 8), c).mean((0, 1))
        torch.testing.assert_close(
            mapping(torch.randn(1, 8), c[:1], 0)[0, 0], mean, atol=0.06, rtol=0
        )
    assert (mapping.w_avg[0] - mapping.w_avg[1]).abs().max() > 0.3


@pytest.mark.parametrize("space", ["params", "w", "z"])
def test_an_interpolation_goes_from_class_to_class(run, within_a_level, space):
    frames = run.generator.interpolate(1, 5, classes=NAMES, space=space, trunc=0.8)
    within_a_level(frames[::4], run.generator.generate(1, classes=NAMES, trunc=0.8))
    assert all((a != b).any() for a, b in itertools.pairwise(frames))


def test_samples_have_the_frequencies_of_the_data(run, tiny_features, tmp_path, monkeypatch):
    def shares(samples):
        found = colours(np.concatenate(list(samples.batches(0))))
        return [found.count(name) / len(found) for name in NAMES]

    assert shares(generated(run.generator.module, 2000, 0)) == pytest.approx(
        [5 / 8, 2 / 8, 1 / 8], abs=0.03
    )
    scored = []
    monkeypatch.setattr(
        "qiren.metrics.evaluator.Evaluator.score", lambda _, x: scored.append(x) or []
    )
    files = {f"{NAMES[x]}/{i}.png": png(x, i) for i, x in enumerate([1, 2, 2, 2])}
    qiren.evaluate(run.generator, write(tmp_path / "other", files), samples=2000)
    assert shares(scored[0]) == pytest.approx([0, 1 / 4, 3 / 4], abs=0.03)


def test_the_commands_take_names_numbers_and_lists(cli, run, tmp_path):
    network, out = ("--network", run.path), tmp_path / "out"
    assert (
        cli("generate", *network, "--seeds=0,1", "--class=red,1", "--grid", "--outdir", out)[0] == 0
    )
    assert colours([Image.open(out / f"seed0001-class{x}.png") for x in (2, 1)]) == ["red", "green"]
    assert colours(np.split(np.asarray(Image.open(out / "grid.png")), 2)) == ["red", "green"]
    assert cli("interpolate", *network, "--seeds=0", "--class=all", "--out", out / "a.png")[0] == 0
    frames = np.split(np.asarray(Image.open(out / "a.png")), 17, axis=1)
    assert colours(frames[::8]) == ["blue", "green", "red"]
    for flags, cause in (
        ((*network, "--class=3"), "none of this generator's classes: 'blue'"),
        (("--class=0",), "has no classes"),
    ):
        assert cause in cli("generate", *flags, "--seeds=0", "--outdir", out)[2]
    assert json.loads(cli("info", run.path, "--json")[1])["format_version"] == 7


def test_a_projection_finds_a_picture_of_any_class(run, tmp_path):
    run.generator.project(run.generator.generate(7, classes="blue"), steps=20).save(tmp_path)
    found = qiren.load_projection(tmp_path)
    assert found.psnr > 30
    assert colours(found.generator.interpolate([found, 0], 2, space="z")[:1]) == ["blue"]


def test_numerals_are_names_and_never_places(tmp_path):
    labels = [("10", "2", "1")[x] for x in LABELS]
    run = qiren.train(list(map(picture, LABELS)), tmp_path, labels=labels, kimg=0.016, **SMALL)
    assert run.generator.classes == ("1", "2", "10")
    assert (run.generator.generate(0, classes=10) == run.generator.generate(0, classes="10")).all()
    with pytest.raises(qiren.UserError, match="none of"):
        run.generator.generate(0, classes=0)
