import json
import os
import zipfile

import numpy as np
from PIL import Image

from qiren.dnnlib.locks import claim


def test_the_zip_has_stylegans_layout_and_the_pixels_of_its_source(cli, tmp_path, load_pictures):
    pictures = np.random.default_rng(0).integers(0, 256, (1003, 5, 5, 3), np.uint8)
    np.save(tmp_path / "a.npy", pictures)
    dest = tmp_path / "new" / "a.zip"
    status, output, _ = cli(
        "dataset", "--source", tmp_path / "a.npy", "--dest", dest, "--resolution=5"
    )
    assert status == 0 and "1,003 pictures" in output
    with zipfile.ZipFile(dest) as archive:
        *names, labels = archive.namelist()
        assert (labels, json.loads(archive.read(labels))) == ("dataset.json", {"labels": None})
        assert names[999:1001] == ["00000/img00000999.png", "00001/img00001000.png"]
        found = [np.asarray(Image.open(archive.open(name))) for name in names]
    np.testing.assert_array_equal(found, pictures)
    np.testing.assert_array_equal(load_pictures(dest, 5), pictures)


def test_a_bad_picture_stops_it_unless_it_is_skipped(cli, photos, tmp_path, load_pictures):
    for name in ("0.png", "7.png"):
        os.truncate(photos / name, 100)
    dest = tmp_path / "out" / "a.zip"
    command = ("dataset", "--source", photos, "--dest", dest, "--resolution=16")
    status, _, log = cli(*command)
    assert status == 1 and "cannot read 0.png" in log and not list(tmp_path.glob("out/*"))
    status, _, log = cli(*command, "--skip-bad")
    assert status == 0 and [line.split()[1] for line in log.splitlines()] == ["0.png", "7.png"]
    np.testing.assert_array_equal(load_pictures(dest), load_pictures(photos, skip_bad=True))

    written = dest.read_bytes()
    assert "exists already" in cli(*command, "--resolution=8", "--skip-bad")[2]
    assert dest.read_bytes() == written


def test_one_job_writes_a_zip_at_a_time_and_clears_what_a_killed_one_left(cli, photos, tmp_path):
    out = tmp_path / "out"
    command = ("dataset", "--source", photos, "--dest", out / "a.zip", "--resolution=16")
    with claim(out / ".a.zip.lock", ""):
        (out / ".a.zip.partial").write_text("half")
        assert "another job is writing" in cli(*command)[2]
    assert cli(*command)[0] == 0
    assert [path.name for path in out.iterdir()] == ["a.zip"]


def test_files_that_might_have_been_meant_as_pictures_are_mentioned(cli, photos, tmp_path):
    for name in ("a.CR2", "b.psd", "notes.txt", "Thumbs.db", "._0.png"):
        (photos / name).touch()
    log = cli("dataset", "--source", photos, "--dest", tmp_path / "a.zip", "--resolution=16")[2]
    assert log == f"Passed over 2 other file(s) in {photos}, such as a.CR2\n"
