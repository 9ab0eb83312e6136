import os
import shutil
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from skimage.data import lfw_subset

from qiren.dnnlib.data import datasets
from qiren.dnnlib.data import reader as picture_reader
from qiren.dnnlib.data import sources as picture_sources
from qiren.dnnlib.errors import UserError


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each picture that is decoded in this process."""
    calls, decode = [], picture_reader._decode
    monkeypatch.setattr(picture_reader, "_decode", lambda *x: calls.append(1) or decode(*x))
    return calls


def test_the_builtin_faces_are_the_first_hundred():
    faces = datasets.builtin_faces(25).pixels
    assert faces.shape == (100, 25, 25, 1)
    np.testing.assert_allclose(faces[..., 0], lfw_subset()[:100] * 255, atol=0.5001)


def test_pixels_are_decoded_once_wherever_the_files_go(load_pictures, photos, tmp_path, decoded):
    first = load_pictures(photos)
    assert isinstance(first.base, np.memmap)
    moved = photos.rename(tmp_path / "moved")
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "moved")
    for path in (moved, tmp_path / "packed.zip"):
        np.testing.assert_array_equal(load_pictures(path), first)
    assert len(decoded) == 10
    assert load_pictures(moved, 17).shape == (10, 17, 17, 3)


def test_untouched_files_are_not_read_again_and_an_edit_is_seen(
    load_pictures, tmp_path, monkeypatch
):
    monkeypatch.setattr(datasets, "_COARSEST_FILE_CLOCK_NS", 0)
    file = tmp_path / "a.bmp"
    Image.new("L", (16, 16), 10).save(file)
    assert load_pictures(tmp_path).max() == 10
    with monkeypatch.context() as patch:
        patch.setattr(picture_sources.Folder, "fingerprint", None)
        assert load_pictures(tmp_path).max() == 10

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # Same name, size and date.
        Image.new("L", (16, 16), 20).save(file)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_pictures(tmp_path).max() == 20


def test_files_that_change_while_they_are_read_are_not_cached(load_pictures, photos, monkeypatch):
    expected, decode = (photos / "9.png").read_bytes(), picture_reader._decode
    with monkeypatch.context() as patch:
        edit = lambda: shutil.copy(photos / "0.png", photos / "9.png")  # noqa: E731
        patch.setattr(picture_reader, "_decode", lambda *x: edit() and decode(*x))
        with pytest.raises(UserError, match="changed while"):
            load_pictures(photos)
    (photos / "9.png").write_bytes(expected)
    pictures = load_pictures(photos)
    assert (pictures[0] != pictures[9]).any()


@pytest.mark.parametrize("name", ["pixels.rgb", "contents.json"])
def test_a_damaged_cache_is_made_anew(load_pictures, photos, private_cache, name):
    expected = load_pictures(photos).copy()
    (file,) = private_cache.rglob(name)
    os.truncate(file, 50)
    leftover = file.with_name(".qiren-0123.partial")
    leftover.touch()
    np.testing.assert_array_equal(load_pictures(photos), expected)
    assert not leftover.exists()


def test_without_a_cache_it_still_works(load_pictures, photos, monkeypatch):
    expected = load_pictures(photos)
    monkeypatch.setenv("QIREN_CACHE_DIR", str(photos / "0.png" / "cache"))
    np.testing.assert_array_equal(load_pictures(photos), expected)


def test_too_small_a_disk_is_found_before_decoding(load_pictures, photos, monkeypatch, decoded):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=7679))
    with pytest.raises(UserError, match="QIREN_CACHE_DIR"):
        load_pictures(photos)
    assert not decoded


def test_skipping_is_not_inherited_through_the_cache(load_pictures, photos):
    expected = np.delete(load_pictures(photos), 3, axis=0)
    os.truncate(photos / "3.png", 100)
    for _ in range(2):
        np.testing.assert_array_equal(load_pictures(photos, skip_bad=True), expected)
        with pytest.raises(UserError, match=r"cannot read 3\.png .* --skip-bad"):
            load_pictures(photos)


def test_a_source_of_only_bad_files_is_refused(load_pictures, tmp_path):
    (tmp_path / "a.jpg").write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=r"no picture .* can be read; a\.jpg"):
        load_pictures(tmp_path, skip_bad=True)


def test_files_with_one_size_and_crc_are_told_apart(load_pictures, tmp_path):
    for level in (10, 20):
        Image.new("L", (16, 16), level).save(tmp_path / "a.bmp")
        content = (tmp_path / "a.bmp").read_bytes()
        # Whatever ends in its own CRC has the same CRC.
        (tmp_path / "a.bmp").write_bytes(content + zlib.crc32(content).to_bytes(4, "little"))
        assert load_pictures(tmp_path).max() == level


def test_a_file_so_new_that_an_edit_might_keep_its_time_is_read_again(
    load_pictures, tmp_path, monkeypatch
):
    monkeypatch.setattr(datasets, "_COARSEST_FILE_CLOCK_NS", 10**12)
    Image.new("L", (16, 16)).save(tmp_path / "a.bmp")
    frozen = (tmp_path / "a.bmp").stat()
    monkeypatch.setattr(datasets, "os", SimpleNamespace(**vars(os) | {"stat": lambda _: frozen}))
    for level in (10, 20):
        Image.new("L", (16, 16), level).save(tmp_path / "a.bmp")
        assert load_pictures(tmp_path).max() == level


def test_touching_a_file_midway_does_no_harm(load_pictures, photos, monkeypatch):
    decode = picture_reader._decode
    monkeypatch.setattr(picture_reader, "_decode", lambda *x: os.utime(x[0], (0, 0)) or decode(*x))
    assert len(load_pictures(photos)) == 10
