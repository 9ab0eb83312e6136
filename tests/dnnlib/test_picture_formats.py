"""Pictures and sounds in the containers that people have them in."""

import io
import os
import shutil
import struct
import sys
import tarfile
import zipfile
import zlib

import av
import numpy as np
import pillow_heif
import pyarrow
import pyarrow.parquet
import pytest
import skimage.data
import tifffile
from PIL import Image, ImageCms, JpegImagePlugin, PngImagePlugin

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.layout import Selection
from qiren.dnnlib.media.signal_sources import read_signal

PICTURES = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)
SMOOTH = np.asarray(Image.fromarray(skimage.data.astronaut()).resize((64, 64)))


def png(picture):
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "PNG")
    return content.getvalue()


def write_tar(path, numbers):
    with tarfile.open(path, "w:" + {".gz": "gz", ".xz": "xz"}.get(path.suffix, "")) as archive:
        for number in numbers:
            for suffix, content in (("png", png(PICTURES[number])), ("cls", b"1"), ("json", b"{}")):
                member = tarfile.TarInfo(f"./{number:03d}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def write_zip(path, numbers):
    with zipfile.ZipFile(path, "w") as archive:
        for number in numbers:
            archive.writestr(f"faces/{number:03d}.png", png(PICTURES[number]))


def write_parquet(path, numbers):
    cells = [{"bytes": png(PICTURES[number]), "path": None} for number in numbers]
    table = pyarrow.table({"text": ["a face"] * len(cells), "image": cells, "label": numbers})
    pyarrow.parquet.write_table(table, path, row_group_size=18)


WRITERS = {
    ".tar": write_tar,
    ".tar.gz": write_tar,
    ".tar.xz": write_tar,
    ".zip": write_zip,
    ".parquet": write_parquet,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_archive_and_a_folder_of_shards_give_their_pictures(load_pictures, tmp_path, suffix):
    WRITERS[suffix](tmp_path / f"whole{suffix}", range(39))
    np.testing.assert_array_equal(load_pictures(tmp_path / f"whole{suffix}"), PICTURES[:39])

    (shards := tmp_path / "set" / "data").mkdir(parents=True)
    for name, numbers in (("a", range(25)), ("b", range(25, 40))):
        WRITERS[suffix](shards / f"{name}{suffix}", numbers)
    Image.new("L", (8, 8)).save(shards.parent / "preview.png")
    pyarrow.parquet.write_table(pyarrow.table({"age": [3]}), shards.parent / "labels.parquet")
    np.testing.assert_array_equal(load_pictures(shards.parent), PICTURES)


def test_an_archive_beside_its_unpacked_copy_is_not_counted_too(load_pictures, photos, tmp_path):
    shutil.move(shutil.make_archive(tmp_path / "photos", "zip", photos), photos)
    assert len(load_pictures(photos)) == 10


def test_tars_that_were_joined_give_all_and_a_damaged_header_stops(load_pictures, tmp_path):
    write_tar(tmp_path / "a.tar", range(5))
    write_tar(tmp_path / "b.tar", range(5, 9))
    joined = bytearray((tmp_path / "a.tar").read_bytes() + (tmp_path / "b.tar").read_bytes())
    (tmp_path / "all.tar").write_bytes(joined)
    np.testing.assert_array_equal(load_pictures(tmp_path / "all.tar"), PICTURES[:9])
    joined[joined.index(b"./007.png")] ^= 1
    (tmp_path / "all.tar").write_bytes(joined)
    with pytest.raises(UserError, match="damaged"):
        load_pictures(tmp_path / "all.tar")


@pytest.mark.parametrize("length", [700, 5120, 5220])  # In a file, between two, and in a header.
def test_a_shard_that_is_cut_short_stops_the_job(load_pictures, tmp_path, length):
    write_tar(tmp_path / "a.tar", range(5))
    write_tar(tmp_path / "b.tar", range(5))
    os.truncate(tmp_path / "b.tar", length)
    with pytest.raises(UserError, match=r"b\.tar is cut short"):
        load_pictures(tmp_path, skip_bad=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_gives_its_pictures_and_not_its_labels(load_pictures, tmp_path, save):
    save(
        tmp_path / "samples.npz",
        PICTURES.transpose(0, 3, 1, 2),
        np.arange(40),
        np.zeros((40, 68, 2)),
    )
    np.testing.assert_array_equal(load_pictures(tmp_path / "samples.npz"), PICTURES)


def test_a_score_does_not_depend_on_the_container(cli, tiny_features, tmp_path):
    np.save(tmp_path / "a.npy", PICTURES[:20])
    np.save(tmp_path / "b.npy", PICTURES[20:])
    np.savez(tmp_path / "a.npz", PICTURES[:20])
    np.savez(tmp_path / "b.npz", PICTURES[20:])
    write_parquet(tmp_path / "b.parquet", range(20, 40))
    tables = []
    for images, data in (("a.npy", "b.npy"), ("a.npz", "b.parquet"), ("a.npz", "b.npz")):
        flags = ("--images", tmp_path / images, "--data", tmp_path / data, "--samples=15")
        status, table, _ = cli("evaluate", *flags, "--metrics=fid,kid,pr")
        assert status == 0
        tables.append([float(line.split()[1]) for line in table.splitlines()[1:5]])
    assert tables[1:] == [pytest.approx(tables[0], rel=1e-4)] * 2


def test_pictures_from_phones_cameras_and_editors(load_pictures, tmp_path):
    image, history = Image.fromarray(SMOOTH), PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    image.save(tmp_path / "edited.png", pnginfo=history)
    second = [image.rotate(90)]
    image.save(tmp_path / "DSC.MPO", save_all=True, append_images=second, quality=98, subsampling=0)
    pillow_heif.from_pillow(image).save(tmp_path / "IMG.HEIC", quality=98, chroma=444)
    limit, pictures = PngImagePlugin.MAX_TEXT_CHUNK, load_pictures(tmp_path, 64)
    assert len(pictures) == 3 and np.abs(pictures / 1 - SMOOTH).mean((1, 2, 3)).max() < 2
    assert limit == PngImagePlugin.MAX_TEXT_CHUNK


@pytest.mark.parametrize(("library", "extra"), [("pillow_heif", "heic"), ("pyarrow", "parquet")])
def test_a_missing_extra_is_named_and_skips_nothing(
    load_pictures, tmp_path, monkeypatch, library, extra
):
    if extra == "heic":
        pillow_heif.from_pillow(Image.fromarray(SMOOTH)).save(tmp_path / "a.heic")
        Image.fromarray(SMOOTH).save(tmp_path / "b.png")
    else:
        write_parquet(tmp_path / "a.parquet", range(3))
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=rf'pip install "\.\[{extra}\]"'):
        load_pictures(tmp_path, skip_bad=True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data.mdb", b"1", "LMDB .* export"),
        ("ffhq-r05.tfrecords", b"1", "TFRecords.* extract"),
        ("train.tfrecord-00000-of-00008", b"1", "TFRecords"),
        ("stats.pkl", b"1", "pickle.* numpy.savez"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.jxl", b"\xff\x0a\0\0", "JPEG XL"),
    ],
)
def test_other_formats_are_named_with_a_step(load_pictures, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path, tmp_path / name)[: 1 if "jxl" in name else 2]:
        with pytest.raises(UserError, match=cause) as refusal:
            load_pictures(path)
        assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")


def test_deflate64_is_named(load_pictures, tmp_path):
    write_zip(tmp_path / "a.zip", [0])
    content = bytearray((tmp_path / "a.zip").read_bytes())
    content[content.rindex(b"PK\1\2") + 10] = 9
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(UserError, match=r"Deflate64.*unzip"):
        load_pictures(tmp_path / "a.zip", skip_bad=True)


def display_p3():
    """Pillow's sRGB profile, which has the same curve, with the published primaries under D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.51512, 0.24120, -0.00105),
        b"gXYZ": (0.29198, 0.69225, 0.04189),
        b"bXYZ": (0.15710, 0.06657, 0.78407),
    }
    for tag, xyz in primaries.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(65536 * x) for x in xyz))
    return bytes(profile).replace("sRGB".encode("utf-16-be"), "wide".encode("utf-16-be"))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied_once(load_pictures, tmp_path, mode):
    image = Image.new("RGB", (16, 16), (200, 90, 70))
    image = image.quantize() if mode == "P" else image.convert(mode)
    image.save(tmp_path / "wide.png", icc_profile=display_p3())
    np.testing.assert_allclose(load_pictures(tmp_path)[0, 0, 0], (216, 81, 62), atol=1)


@pytest.mark.slow
def test_a_run_from_before_profiles_were_applied_goes_on(cli, photos, tmp_path, monkeypatch):
    for file in photos.iterdir():
        with Image.open(file) as image:
            image.save(file, icc_profile=display_p3())
    train = ("train", "--device=cpu", "--resolution=16", "--batch=4", "--outdir", tmp_path / "run")
    with monkeypatch.context() as earlier:
        earlier.setattr("qiren.dnnlib.media.decoding._through_profile", lambda image: image)
        earlier.setattr("qiren.dnnlib.data.datasets._PREPARATION", 1)
        assert cli(*train, "--data", photos, "--kimg=0.004")[0] == 0
    before = (tmp_path / "run" / "reals.png").read_bytes()
    assert cli(*train, "--kimg=0.008")[0] == 0
    assert (tmp_path / "run" / "reals.png").read_bytes() != before


def test_a_large_jpeg_is_decoded_reduced_to_the_same_picture(load_pictures, tmp_path, monkeypatch):
    Image.fromarray(skimage.data.astronaut()).resize((1024, 1024)).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        expected = np.asarray(image.resize((32, 32), Image.Resampling.LANCZOS))
    sizes, load = set(), JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile, "load", lambda x: sizes.add(x.size) or load(x)
    )
    assert np.abs(load_pictures(tmp_path, 32)[0] / 1 - expected).mean() < 1
    assert sizes == {(128, 128)}


def write_deep_png(path, levels):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels)
    header = struct.pack(">IIBBBBB", *levels.shape[1::-1], 16, 2 * (levels.ndim == 3), 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


@pytest.mark.parametrize("picture", [PICTURES[0], PICTURES[0, ..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize("kind", ["png", "tif", "zlib.tif"])
def test_12_bits_in_16_stop_every_command_until_they_are_named(
    cli, load_pictures, tmp_path, picture, kind
):
    (data := tmp_path / "data").mkdir()
    file, levels = data / f"a.{kind}", picture.astype(np.uint16) * 16 + 7
    if kind == "png":
        write_deep_png(file, levels)
    else:
        tifffile.imwrite(file, levels, compression="zlib" if "zlib" in kind else None)
    pack = ("dataset", "--source", data, "--dest", tmp_path / "a.zip", "--resolution=16")
    out = ("--outdir", tmp_path / "out")
    for command in (pack, ("train", "-n", "--data", data), ("fit", file, *out)):
        status, _, said = cli(*command)
        assert status == 1 and "only 12 bits" in said and "--bits" in said
    assert "--bits" in cli("project", "--target", file, *out)[2]
    assert cli(*pack, "--bits=12")[0] == 0
    np.testing.assert_array_equal(load_pictures(tmp_path / "a.zip").squeeze(), picture)


def test_a_voice_memo_gives_its_sound(tmp_path):
    tone = (np.sin(np.arange(16000) * np.linspace(0.1, 0.2, 16000)) / 2).astype(np.float32)
    with av.open(tmp_path / "memo.m4a", "w") as container:
        stream = container.add_stream("aac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
        frame.rate, frame.pts = 16000, 0
        container.mux(stream.encode(frame) + stream.encode())
    whole = read_signal(tmp_path / "memo.m4a", Selection())
    part = read_signal(tmp_path / "memo.m4a", Selection(start=0.25, duration=0.5))
    assert (whole.layout.sample_rate, whole.layout.points, part.layout.points) == (
        16000,
        16000,
        8000,
    )
    assert np.abs(part.values[:, 0] * part.layout.peak - tone[4000:12000]).mean() < 0.02


def test_a_cache_entry_of_the_right_length_is_not_trusted(load_pictures, photos, private_cache):
    expected = load_pictures(photos).copy()
    (file,) = private_cache.rglob("pixels.rgb")
    with file.open("r+b") as pixels:
        pixels.write(bytes(500))
    np.testing.assert_array_equal(load_pictures(photos), expected)
