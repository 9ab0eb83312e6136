"""Which of a source's pictures a command uses, and when it stops to ask."""

import json
import shutil
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image


def photo(seed, size):
    noise = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    return Image.fromarray(noise).resize(size if isinstance(size, tuple) else (size, size))


def fill(folder, images):
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        image.save(folder / f"{index}.png")


def masks(count, side):
    return [
        photo(seed, side).convert("L").point(lambda x: 255 * (x > 128)) for seed in range(count)
    ]


@pytest.fixture
def planned(cli):
    """The settings of a dry run, or its error."""

    def plan(data, *flags):
        status, printed, said = cli("train", "-n", "--device=cpu", "--data", data, *flags)
        return said if status else json.loads(printed)

    return plan


def test_masks_beside_photos_are_listed_and_one_folder_can_be_named(planned, cli, tmp_path):
    fill(tmp_path / "set" / "top" / "img", [photo(seed, 64) for seed in range(5)])
    for part in "01":
        fill(tmp_path / "set" / "top" / "anno" / part, masks(6, 48))
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    assert "anno (12 pictures of 48 px), img (5 pictures of 64 px)" in planned(archive)
    assert planned(archive, "--subset=top/img/")["pictures"] == 5
    assert planned(archive, "--subset=all")["pictures"] == 17
    assert "a folder such as anno, img" in planned(archive, "--subset=im")
    assert "masks" in cli("autoencode", "--data", archive, "--outdir", tmp_path / "out")[2]


def test_masks_are_found_below_the_splits(planned, tmp_path):
    for split in ("train", "test"):
        fill(tmp_path / split / "images", [photo(len(split) + 9 * x, 40) for x in range(5)])
        fill(tmp_path / split / "masks", masks(5, 40))
    assert "masks beside photos" in planned(tmp_path)
    assert planned(tmp_path, "--subset=images")["pictures"] == 5


@pytest.mark.parametrize(
    ("side", "first_seed", "cause"),
    [(50, 0, "the same pictures twice"), (128, 9, "different sizes")],
)
def test_two_sizes_of_a_set_are_not_added_up(planned, tmp_path, side, first_seed, cause):
    fill(tmp_path / "small", [photo(seed, 40) for seed in range(5)])
    fill(tmp_path / "large", [photo(first_seed + seed, side) for seed in range(5)])
    assert cause in planned(tmp_path)


def test_class_folders_from_different_cameras_just_work(planned, tmp_path):
    fill(tmp_path / "cats", [photo(seed, (200, 150)) for seed in range(5)])
    fill(tmp_path / "dogs", [photo(seed, (64, 48)) for seed in range(5, 10)])
    masks(1, 16)[0].save(tmp_path / "logo.png")
    assert planned(tmp_path)["pictures"] == 11


def test_a_stray_icon_does_not_set_the_autoencoders_resolution(cli, tmp_path):
    fill(tmp_path / "data", [photo(seed, 28 if seed else 8) for seed in range(10)])
    flags = ("--data", tmp_path / "data", "--outdir", tmp_path / "out", "--epochs=1")
    assert "at 28 px" in cli("autoencode", *flags)[2]


def test_the_training_split_is_the_default_and_a_run_remembers_its_own(
    planned, cli, tiny_features, tmp_path
):
    digits = np.random.default_rng(0).integers(0, 256, (13, 28, 28), np.uint8)
    data, run = tmp_path / "mnist.npz", tmp_path / "run"
    np.savez(data, x_test=digits[8:], x_train=digits[:8], y_train=np.arange(8))
    counts = [planned(data, *x)["pictures"] for x in ([], ["--split=test"], ["--split=all"])]
    assert counts == [8, 5, 13] and "no val split" in planned(data, "--split=val")

    train = ("train", "--device=cpu", "--batch=4", "--outdir", run)
    assert cli(*train, "--data", data, "--split=test", "--kimg=0.004")[0] == 0
    assert "5 grey pictures" in cli(*train, "--kimg=0.008")[2]
    score = ("evaluate", "--network", run, "--samples=4")
    assert "against 5 real" in cli(*score)[1] and "against 8 real" in cli(*score, "--data", data)[1]


@pytest.mark.parametrize("preset", ["paper", "quick", "quality"])
def test_no_preset_mirrors(planned, photos, preset):
    assert planned(photos, "--preset", preset)["mirror"] is False


def test_enlarging_stops_every_command_until_it_is_asked_for(cli, tiny_features, tmp_path):
    small, large = tmp_path / "small", tmp_path / "large"
    fill(small, [photo(seed, 32) for seed in range(6)])
    fill(large, [photo(seed, 64) for seed in range(6)])
    for command in (
        ("train", "-n", "--data", small, "--resolution=128"),
        ("evaluate", "--images", large, "--data", small),
        ("evaluate", "--images", small, "--data", large, "--resolution=64"),
        ("dataset", "--source", small, "--dest", tmp_path / "a.zip", "--resolution=64"),
        (
            "autoencode",
            "--data",
            small,
            "--outdir",
            tmp_path / "a",
            "--resolution=64",
            "--epochs=1",
        ),
    ):
        status, _, said = cli(*command)
        assert status == 1 and "about 32 px" in said and "--enlarge" in said
        assert cli(*command, "--enlarge")[0] == 0


def test_generated_pictures_are_no_real_ones_and_a_grid_is_no_sample(
    planned, cli, tiny_features, photos, model_file, tmp_path
):
    score = ("evaluate", "--network", model_file, "--samples=8", "--data", photos)
    clean, out = cli(*score)[1], photos / "out"
    cli("generate", "--network", model_file, "--seeds=0-7", "--grid", "--outdir", out)
    (out / "seed0000.png").rename(photos / "renamed.png")
    for _ in range(2):  # The second time, through the cache.
        _, table, said = cli(*score)
        assert table == clean and "Left out 9 picture(s)" in said
    assert planned(photos)["pictures"] == 10

    out = out.rename(tmp_path / "out")
    assert "7 samples against 10" in cli("evaluate", "--images", out, "--data", photos)[1]
    assert planned(out)["pictures"] == 7  # Named by themselves, they are what was meant.


def write_part(path, names, side=32):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            with archive.open(name, "w") as file:
                photo(list(f"{path.name}{name}".encode()), side).save(file, "PNG")


@pytest.mark.parametrize("layout", ["mnist", "parts", "folders"])
def test_samples_change_nothing_beside_any_layout(planned, cli, model_file, tmp_path, layout):
    data, names = (
        tmp_path / "data",
        [f"set/{x}/{i}.png" for x in ("train", "test") for i in range(3)],
    )
    if layout == "mnist":
        data.mkdir()
        (data / "t10k-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, 6, 28, 28) + np.random.default_rng(0).bytes(6 * 28 * 28)
        )
    for number in range(2 * (layout != "mnist")):
        write_part(data / f"{number}.zip", [name.replace(".", f"{number}.") for name in names])
        if layout == "folders":
            shutil.unpack_archive(data / f"{number}.zip", data)
            (data / f"{number}.zip").unlink()
    before = planned(data)
    cli("generate", "--network", model_file, "--seeds=0-11", "--outdir", data / "out")
    after = planned(data)
    assert (after["pictures"], after["data_sha256"]) == (6, before["data_sha256"])
    assert planned(data, "--split=test")["pictures"] == 6


def test_loose_pictures_beside_a_far_larger_archive_need_a_choice(planned, tmp_path):
    fill(tmp_path / "data", [photo(seed, 32) for seed in range(9)])
    write_part(tmp_path / "data" / "originals.zip", [f"{i}.png" for i in range(20)], 200)
    assert "9 loose pictures" in planned(tmp_path / "data")
    assert planned(tmp_path / "data", "--subset=all")["pictures"] == 9


def test_the_look_reaches_all_shards(planned, tmp_path):
    for number in range(18):
        names = [f"{i}.png" for i in range(16 if number == 0 else 4)]
        write_part(tmp_path / f"{number:02d}.zip", names, 64 if number < 3 else 32)
    assert "different sizes" in planned(tmp_path)
    assert "about 32 px" in planned(tmp_path, "--subset=all", "--resolution=64")
