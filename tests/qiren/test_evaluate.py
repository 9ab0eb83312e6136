"""`qiren evaluate`, with a tiny network in the place of each real one."""

import json
import os
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from qiren.dnnlib.cache import file_sha256
from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.errors import UserError
from qiren.metrics import picture_sets
from qiren.metrics.features.spaces import FEATURES
from qiren.networks.gan.model_file import load_generator, save_generator
from qiren.training.gan.scoring import generated

MODEL = "--network generator.safetensors --data photos --samples 12"
ALL = "--metrics fid50k_full,clean_fid50k_full,kid50k_full,pr50k_full"


@pytest.fixture(autouse=True)
def workplace(tiny_features, photos, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def report(cli):
    def run(flags):
        status, output, log = cli("evaluate", "--json", "--device=cpu", *shlex.split(flags))
        assert status == 0, log
        return json.loads(output)

    return run


@pytest.fixture
def results(report):
    return lambda flags: report(flags)["results"]


def details(report):
    return next(iter(report["details"].values()))


def test_the_table_the_json_and_the_log_agree(cli, report, make_generator, load_pictures):
    Path("run").mkdir()
    save_generator(Path("run/generator.safetensors"), make_generator(), {"kimg": 7.5})
    flags = f"{MODEL} {ALL} --network run --seed 3"
    table, printed = cli("evaluate", *flags.split())[1], report(flags)
    measures = ("fid", "clean_fid", "kid", "precision", "recall")
    assert list(printed["results"]) == [f"{measure}12_full_inception" for measure in measures]

    for name, value in printed["results"].items():
        assert [name, f"{value:.6g}"] in [line.split()[:2] for line in table.splitlines()]
        lines = Path(f"run/metric-{name}.jsonl").read_text().splitlines()
        first, second = map(json.loads, lines)
        assert first["results"] == second["results"] == {name: value}
        assert second.items() >= printed["details"][name].items()
        expected = {
            "metric": name,
            "kimg": 7.5,
            "seed": 3,
            "samples": 12,
            "real_pictures": 10,
            "resolution": 32,
            "resizing": "clean-bicubic-299" if "clean" in name else "tensorflow1-bilinear-299",
            "weights_sha256": file_sha256(FEATURES["inception"].weights.fetch()),
            "data_sha256": picture_sets.in_memory(load_pictures(Path("photos"), 32)).sha256,
        }
        assert second.items() >= expected.items()


def test_a_model_outside_a_run_folder_gets_no_log(results, tmp_path):
    before = set(tmp_path.iterdir())
    results(MODEL)
    assert set(tmp_path.iterdir()) == before


def test_a_model_scores_as_its_generated_files_do(cli, results):
    cli("generate", "--network=generator.safetensors", "--seeds=0-9", "--outdir=out")
    from_files = results(f"--images out --data photos {ALL}")
    assert from_files == pytest.approx(results(f"{MODEL} {ALL} --samples 10"), rel=1e-4)


def test_each_seed_has_samples_of_its_own(results, model_file):
    assert results(f"{MODEL} --seed 1") == results(f"{MODEL} --seed 1") != results(MODEL)
    generator = load_generator(model_file)
    sets = [generated(generator, 300, seed) for seed in (0, 1, 2**32 - 1)]
    pictures = {picture.tobytes() for one in sets for batch in one.batches(0) for picture in batch}
    assert len(pictures) == 900


def test_features_are_extracted_once_and_real_ones_are_cached(results, tiny_features):
    results(MODEL)
    assert sum(tiny_features) == 10 + 12
    tiny_features.clear()
    results(f"{MODEL} --metrics fid,kid,pr")
    assert sum(tiny_features) == 12


def test_the_cache_follows_content_not_names(report, tiny_features):
    first = report(f"{MODEL} {ALL}")
    for index in range(10):
        os.renames(f"photos/{index}.png", f"moved/{9 - index}.PNG")
    shutil.make_archive("faces", "zip", "moved")
    tiny_features.clear()
    second = report(f"{MODEL} {ALL} --data faces.zip")
    assert sum(tiny_features) == 2 * 12
    assert first["results"] == second["results"]
    assert details(first)["data_sha256"] == details(second)["data_sha256"]


def test_other_pixels_under_the_same_names_change_the_result(report):
    first, times = report(MODEL), Path("photos/3.png").stat()
    with Image.open("photos/3.png") as image:
        image.point(lambda level: level // 2).save("photos/3.png")
    os.utime("photos/3.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    second = report(MODEL)
    assert first["results"] != second["results"]
    assert details(first)["data_sha256"] != details(second)["data_sha256"]


def test_a_picture_that_changes_midway_is_not_cached_under_its_old_hash(photos):
    with open_pictures(photos) as files:
        pictures = picture_sets.in_files(PictureReader(files), 16)
        shutil.copy("photos/0.png", "photos/1.png")
        with pytest.raises(UserError, match="changed while"):
            list(pictures.batches(0))


def test_the_cache_keeps_protocols_apart(results, private_cache):
    tensors = {"2.weight": np.eye(6, 27, dtype="f"), "2.bias": np.zeros(6, "f")}
    safetensors.numpy.save_file(tensors, "mine.safetensors")
    variants = [
        MODEL,
        f"{MODEL} --metrics clean_fid",
        f"{MODEL} --features dinov2-small",
        f"{MODEL} --weights mine.safetensors",
        "--images photos --data photos --resolution 16 --samples 5",
    ]
    shared = [results(flags) for flags in variants]
    assert list(shared[3]) == [
        f"fd12_full_inception-custom-{file_sha256(Path('mine.safetensors'))[:8]}"
    ]
    for flags, expected in zip(variants, shared, strict=True):
        shutil.rmtree(private_cache / "statistics")
        assert results(flags) == expected


def test_a_damaged_or_unwritable_cache_costs_only_time(results, private_cache):
    expected = results(MODEL)
    (entry,) = (private_cache / "statistics").iterdir()
    entry.write_bytes(entry.read_bytes()[:-5])
    assert results(MODEL) == expected
    shutil.rmtree(entry.parent)
    entry.parent.write_text("not a folder")
    assert results(MODEL) == expected


def test_identical_and_constant_sets_stay_finite(results):
    same = results(f"--images photos --data photos --resolution 20 {ALL}")
    fid, clean_fid, _, precision, recall = same.values()
    assert 0 <= fid < 1e-12 and 0 <= clean_fid < 1e-12 and precision == recall == 1

    Path("grey").mkdir()
    for index in range(5):
        Image.new("L", (8, 8), 90).save(f"grey/{index}.png")
    assert list(results(f"--images grey --data grey {ALL}").values()) == pytest.approx(
        [0, 0, 0, 1, 1], abs=1e-9
    )
    assert 0 < results("--images grey --data photos")["fid5_full_inception"] < np.inf


def test_images_are_compared_at_their_own_size_and_sampled_by_seed(cli, report):
    cli("generate", "--network=generator.safetensors", "--seeds=0-9", "--size=24", "--outdir=out")
    assert details(report("--images out --data photos"))["resolution"] == 24
    choices = [report(f"--images out --data photos --samples 5 --seed {s}") for s in (0, 0, 1)]
    assert choices[0]["results"] == choices[1]["results"] != choices[2]["results"]


def test_saved_statistics_give_the_same_result(report, results):
    assert results("--data photos --resolution 32 --save-stats new/real.npz") == {}
    direct, saved = report(MODEL), report(f"{MODEL} --data new/real.npz")
    assert direct["results"] == saved["results"]
    assert details(direct)["data_sha256"] == details(saved)["data_sha256"]

    with np.load("new/real.npz") as arrays:  # As pytorch-fid and clean-fid read and write them.
        np.savez_compressed("theirs.npz", mu=arrays["mu"].astype("f"), sigma=arrays["sigma"])
    expected = {"fd12_given_inception": direct["results"]["fid12_full_inception"]}
    assert results(f"{MODEL} --data theirs.npz") == pytest.approx(expected, rel=1e-5)


def test_statistics_of_earlier_features_are_not_used(cli, results, tiny_features, monkeypatch):
    results(f"{MODEL} --save-stats real.npz")
    with np.load("real.npz") as arrays:  # As the releases before this field wrote them.
        record = json.loads(str(arrays["qiren"]))
        del record["features_version"]
        np.savez("old.npz", mu=arrays["mu"], sigma=arrays["sigma"], qiren=json.dumps(record))
    assert results(f"{MODEL} --data old.npz")

    monkeypatch.setitem(FEATURES, "inception", replace(FEATURES["inception"], version=2))
    assert "make it again" in cli("evaluate", *MODEL.split(), "--data=old.npz")[2]
    tiny_features.clear()
    results(MODEL)
    assert sum(tiny_features) == 10 + 12


def test_weights_from_a_file_need_no_server(results, server):
    Path("copy.safetensors").write_bytes(server.files["inception.safetensors"])
    assert list(results(f"{MODEL} --weights copy.safetensors")) == ["fid12_full_inception"]
    assert not server.requests


@pytest.mark.parametrize("command", [f"evaluate {MODEL}", "train --metrics fid --outdir run"])
def test_missing_weights_are_named_before_any_work(cli, server, private_cache, command):
    server.files.clear()
    Path("photos/0.png").write_text("This would be refused, had it been read.")
    status, output, log = cli(*command.split(), "--data=photos")
    (line,) = (output + log).splitlines()
    download = FEATURES["inception"].weights
    assert status == 1 and download.url in line and "--weights" in line
    assert str(private_cache / "weights" / download.name) in line
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"{MODEL} --images photos", "not both"),
        ("--images photos", "--data"),
        ("--network generator.safetensors", "give the real pictures with --data"),
        (f"{MODEL} --metrics is50k", "fid50k_full, clean_fid50k_full"),
        (f"{MODEL} --features vgg", "inception, inception-imagenet"),
        (f"{MODEL} --features dinov2-small --metrics clean_fid", "defined for Inception"),
        (f"{MODEL} --samples 1", "samples must be"),
        (f"{MODEL} --samples 0", "samples must be"),
        (f"{MODEL} --samples 3 --metrics pr", "at least 4"),
        (f"{MODEL} --seed -1", "seed must be"),
        (f"{MODEL} --resolution 64", "its own 32 px"),
        (f"{MODEL} --data missing", "no folder or file"),
        (f"{MODEL} --data one", "at least 2 pictures"),
        ("--images . --data real.npz", "score it with --network"),
        ("--images one --data photos", "at least 2 pictures"),
        ("--images photos --data photos", "most have 32 px and 0.png has 20"),
        ("--images photos --data photos --samples 11", "holds 10"),
        (f"{MODEL} --weights missing.pth", "no weights file"),
        (f"{MODEL} --weights photos/0.png", "not a plain file of tensors"),
        ("--data photos --save-stats out.npz", "--resolution"),
        (f"{MODEL} --save-stats generator.safetensors", ".npz"),
        (f"{MODEL} --save-stats out.npz --metrics fid,clean_fid", "one resizing"),
        (f"{MODEL} --save-stats real.npz", "exists already"),
        (f"{MODEL} --data real.npz --save-stats out.npz", "needs pictures"),
        ("--images photos/more --data photos", "lies in the other"),
        (f"{MODEL} --data missing.npz", "no statistics file"),
        (f"{MODEL} --data real.npz --metrics kid", "need the real pictures"),
        (f"{MODEL} --data real.npz --metrics clean_fid", "made with inception and tensorflow1"),
        (f"{MODEL} --data real.npz --features inception-imagenet", "made with inception and"),
        (f"{MODEL} --data real.npz", "made at 16 px"),
    ],
)
def test_a_mistake_gets_one_line(cli, results, tiny_features, tmp_path, flags, cause):
    FEATURES["inception-imagenet"].weights.fetch()
    results("--data photos --resolution 16 --save-stats real.npz")
    Path("photos/more").mkdir()
    Path("one").mkdir()
    shutil.copy("photos/5.png", "one")
    tiny_features.clear()
    before = set(tmp_path.rglob("*"))
    status, output, log = cli("evaluate", *flags.split())
    (line,) = (output + log).splitlines()
    assert status != 0 and line.startswith("Error: ") and cause in line
    assert not tiny_features and set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"feats": np.ones((9, 6))}, "mu and sigma"),
        ({"mu": np.zeros(5), "sigma": np.eye(5)}, "has 6 features"),
        ({"mu": np.full(6, np.nan), "sigma": np.eye(6)}, "not finite"),
        ({"mu": np.zeros(6), "sigma": np.diag([1, 1, 1, 1, 1, -1])}, "not a covariance"),
        ({"mu": np.zeros(6), "sigma": np.tri(6).T}, "not a covariance"),
        ({"mu": np.array([{}]), "sigma": np.eye(6)}, "plain arrays"),
        ({"mu": np.zeros(6), "sigma": np.broadcast_to(0.0, (3000, 3000))}, "larger than"),
    ],
)
def test_unusable_statistics_are_refused(cli, arrays, cause):
    np.savez_compressed("bad.npz", **arrays)
    status, _, log = cli("evaluate", *MODEL.split(), "--data=bad.npz")
    assert status == 1 and "cannot use bad.npz" in log and cause in log


@pytest.mark.parametrize(
    "scored", ["--network generator.safetensors --samples 12", "--images copy"]
)
def test_skipped_pictures_count_as_if_they_were_not_there(cli, results, scored):
    shutil.copytree("photos", "copy")
    flags = f"{scored} --data photos --resolution 32"
    expected = results(flags)
    for folder in ("photos", "copy"):
        Path(folder, "00.png").write_text("cut")
    assert "cannot read 00.png" in cli("evaluate", *flags.split())[2]
    assert "Skipped 00.png in photos" in cli("evaluate", *flags.split(), "--skip-bad")[2]
    assert results(f"{flags} --skip-bad") == expected


def test_bf16_has_its_own_name_cache_and_statistics(cli, results, tiny_features):
    exact = results(f"{MODEL} --save-stats exact.npz")["fid12_full_inception"]
    tiny_features.clear()
    rough = results(f"{MODEL} --precision bf16")["fd12_full_inception-bf16"]
    assert rough != exact and rough == pytest.approx(exact, rel=0.05)
    assert sum(tiny_features) == 10 + 12
    said = cli("evaluate", *MODEL.split(), "--data=exact.npz", "--precision=bf16")[2]
    assert "this score uses inception-bf16" in said
