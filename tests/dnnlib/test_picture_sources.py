import os
import shutil
import zipfile

import numpy as np
import pytest

from qiren.dnnlib.data import sources as picture_sources
from qiren.dnnlib.errors import UserError

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)


@pytest.mark.parametrize("folder", ["00000/", "./", "Füße [1]\\"])
def test_a_zip_reads_like_the_folder_despite_clutter(
    load_pictures, tmp_path, photos, private_cache, folder
):
    with zipfile.ZipFile(tmp_path / "fäces [v2].ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(photos.iterdir(), reverse=True):
            archive.writestr(f"{folder}img{file.stem:0>8}.PNG", file.read_bytes())
        archive.writestr("dataset.json", '{"labels": null}')
        for clutter in ("__MACOSX/00000/a.png", f"{folder}._a.png", "Thumbs.db", "folder.png/"):
            archive.writestr(clutter, "")
    pictures = load_pictures(tmp_path / "fäces [v2].ZIP").copy()
    assert pictures.shape == (10, 16, 16, 3)
    shutil.rmtree(private_cache)
    np.testing.assert_array_equal(pictures, load_pictures(photos))


def test_nested_and_linked_folders_are_read_once(load_pictures, tmp_path, photos):
    top = tmp_path / ".cache" / "my fötos [2024]"
    shutil.copytree(photos, top / "a" / "b")
    shutil.copytree(photos, top / ".ipynb_checkpoints")
    (top / "linked").symlink_to(photos)
    (top / "a" / "loop").symlink_to(top)
    for clutter in ("._0.png", "Thumbs.db", "notes.txt"):
        (top / clutter).write_text("no picture")
    assert len(load_pictures(top)) == 20


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (COLOUR, COLOUR),
        (np.asfortranarray(COLOUR), COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), COLOUR),
        (COLOUR[..., 0], COLOUR[..., :1]),
        (COLOUR[..., :1], COLOUR[..., :1]),
        (COLOUR[:, None, ..., 0], COLOUR[..., :1]),
        (np.pad(COLOUR, ((0, 0), (0, 0), (3, 3), (0, 0))), COLOUR),
        (np.concatenate([COLOUR, 0 * COLOUR[..., :1]], 3), np.full((6, 16, 16, 1), 255)),
    ],
)
def test_arrays_in_every_usual_layout(load_pictures, tmp_path, array, expected):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(load_pictures(tmp_path / "a.npy"), expected)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (COLOUR / 255, "holds float64"),
        (COLOUR[0], "has the shape"),
        (COLOUR[0].transpose(2, 0, 1), "has the shape"),
        (COLOUR.reshape(6, -1), "has the shape"),
        (COLOUR[:0], "has the shape"),
        (np.array([{}]), "not an array of numbers"),
    ],
)
def test_other_arrays_are_refused(load_pictures, tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(UserError, match=cause):
        load_pictures(tmp_path / "a.npy")


def test_sources_without_pictures_say_what_they_are(load_pictures, tmp_path, photos):
    whole = shutil.make_archive(tmp_path / "cut", "zip", photos)
    np.save(tmp_path / "cut.npy", COLOUR)
    for file in (whole, tmp_path / "cut.npy"):
        os.truncate(file, 2000)
    for name in ("page.zip", "page.npy"):
        (tmp_path / name).write_text("\n<!DOCTYPE html><html>Quota exceeded</html>")
    (tmp_path / "nothing.zip").touch()
    zipfile.ZipFile(tmp_path / "bare.zip", "w").close()
    (tmp_path / "bare").mkdir()
    (tmp_path / "packed").mkdir()
    (tmp_path / "packed" / "faces.tar").touch()
    for name, cause in {
        "bare": "it is empty",
        "bare.zip": "it is empty",
        "packed": "only files such as faces.tar",
        "page.zip": "is a web page",
        "page.npy": "is a web page",
        "nothing.zip": "is an empty file",
        "cut.zip": "is cut short",
        "cut.npy": "is cut short",
        "x": "no folder",
    }.items():
        with pytest.raises(UserError, match=cause):
            load_pictures(tmp_path / name)


def test_a_file_past_the_limit_is_not_read(load_pictures, tmp_path, photos, monkeypatch):
    os.truncate(photos / "3.png", 20_000)
    monkeypatch.setattr(picture_sources, "MAX_FILE_BYTES", 19_999)
    shutil.make_archive(tmp_path / "photos", "zip", photos)
    for path in (photos, tmp_path / "photos.zip"):
        with pytest.raises(UserError, match=r"3\.png .* is larger than"):
            load_pictures(path)


def test_a_damaged_member_and_a_dead_link_are_named(load_pictures, tmp_path, photos):
    shutil.make_archive(tmp_path / "photos", "zip", photos)
    with zipfile.ZipFile(tmp_path / "photos.zip") as archive:
        start = archive.getinfo("4.png").header_offset
    with (tmp_path / "photos.zip").open("r+b") as file:
        file.seek(start + 500)
        file.write(b"rot")
    with pytest.raises(UserError, match=r"cannot read 4\.png"):
        load_pictures(tmp_path / "photos.zip")
    (photos / "link.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"cannot read link\.png .* No such file"):
        load_pictures(photos)


def test_members_of_one_name_are_all_read(load_pictures, tmp_path, photos):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive, pytest.warns(match="Duplicate"):
        for file in sorted(photos.iterdir()):
            archive.write(file, "same.png")
    assert len(np.unique(load_pictures(tmp_path / "a.zip"), axis=0)) == 10


@pytest.mark.parametrize(("offset", "cause"), [(8, "needs a password"), (34, "split zip")])
def test_a_zip_that_cannot_be_read_whole_is_refused(load_pictures, tmp_path, photos, offset, cause):
    shutil.make_archive(tmp_path / "a", "zip", photos)
    content = bytearray((tmp_path / "a.zip").read_bytes())
    content[content.rindex(b"PK\1\2") + offset] = 1  # A member's flags, or its disk.
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        load_pictures(tmp_path / "a.zip", skip_bad=True)
