import shutil
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from skimage.data import lfw_subset

from qiren.dnnlib.datasets import builtin_faces, load_pictures
from qiren.dnnlib.errors import UserError

COLOUR = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
GREY = COLOUR[..., 0]


def read_back(folder, image, name, **options):
    image.save(folder / name, **options)
    (picture,) = load_pictures(folder, 16)
    return picture


@pytest.mark.parametrize("padding", [((0, 0), (9, 9), (0, 0)), ((4, 5), (0, 0), (0, 0))])
def test_the_centre_is_cropped_and_then_resized_with_lanczos(tmp_path, padding):
    centre = np.random.default_rng(1).integers(0, 256, (40, 40, 3), np.uint8)
    expected = Image.fromarray(centre).resize((16, 16), Image.Resampling.LANCZOS)
    found = read_back(tmp_path, Image.fromarray(np.pad(centre, padding)), "a.png")
    np.testing.assert_array_equal(found, expected)


def test_a_stylegan_zip_reads_like_the_folder_despite_clutter(tmp_path, photos):
    with zipfile.ZipFile(tmp_path / "fäces [v2].zip", "w") as archive:
        for file in sorted(photos.iterdir(), reverse=True):
            archive.write(file, f"00000/img{file.stem:0>8}.PNG")
        archive.writestr("dataset.json", '{"labels": null}')
        for clutter in ("__MACOSX/00000/a.png", "00000/._a.png", "Thumbs.db", "folder.png/"):
            archive.writestr(clutter, "")
    pictures = load_pictures(tmp_path / "fäces [v2].zip", 16)
    assert pictures.shape == (10, 16, 16, 3)
    np.testing.assert_array_equal(pictures, load_pictures(photos, 16))


def test_nested_and_linked_folders_are_read_once(tmp_path, photos):
    top = tmp_path / ".cache" / "top"
    shutil.copytree(photos, top / "a" / "b")
    shutil.copytree(photos, top / ".ipynb_checkpoints")
    (top / "linked").symlink_to(photos)
    (top / "a" / "loop").symlink_to(top)
    assert len(load_pictures(top, 16)) == 20


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (Image.fromarray(GREY), "a.png"),
        (Image.fromarray(GREY).convert("RGB"), "a.png"),
        (Image.fromarray(GREY).convert("LA"), "a.png"),
        (Image.fromarray(GREY).convert("P"), "a.gif"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "a.png"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "a.tiff"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "a.pgm"),
    ],
)
def test_grey_in_any_form_gives_one_channel(tmp_path, image, name):
    np.testing.assert_array_equal(read_back(tmp_path, image, name), GREY[..., None])


@pytest.mark.parametrize(
    ("mode", "name"), [("RGB", "a.bmp"), ("RGB", "a.webp"), ("RGBA", "a.png"), ("CMYK", "a.tif")]
)
def test_colour_in_any_form_gives_the_same_pixels(tmp_path, mode, name):
    image = Image.fromarray(COLOUR).convert(mode)
    np.testing.assert_array_equal(read_back(tmp_path, image, name, lossless=True), COLOUR)


def test_a_palette_gives_colours_not_indices(tmp_path):
    image = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16))
    image.putpalette(COLOUR.tobytes())
    np.testing.assert_array_equal(read_back(tmp_path, image, "a.png"), COLOUR)


def test_transparency_is_shown_over_white(tmp_path):
    alpha = np.where(GREY < 128, 0, 255).astype(np.uint8)
    found = read_back(tmp_path, Image.fromarray(np.dstack([COLOUR, alpha])), "a.png")
    np.testing.assert_array_equal(found, np.where(alpha[..., None], COLOUR, 255))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # "Turn clockwise to view."
    found = read_back(tmp_path, Image.fromarray(np.rot90(COLOUR)), name, exif=exif, lossless=True)
    np.testing.assert_array_equal(found, COLOUR)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    found = read_back(tmp_path, Image.fromarray(COLOUR), "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(found, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("junk", [b"not exif at all", b"II*\0", b"II*\0\x08\0\0\0\x05\0\x12"])
def test_broken_exif_is_ignored(tmp_path, junk):
    found = read_back(tmp_path, Image.fromarray(COLOUR), "a.png", exif=b"Exif\0\0" + junk)
    np.testing.assert_array_equal(found, COLOUR)


def test_a_16_bit_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ~(GREY.astype(np.uint16) * 257), photometric="miniswhite")
    np.testing.assert_array_equal(load_pictures(tmp_path, 16)[0, ..., 0], GREY)


def test_grey_among_colour_stays_grey(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    Image.fromarray(COLOUR).save(tmp_path / "b.png")
    np.testing.assert_array_equal(load_pictures(tmp_path, 16), [np.dstack([GREY] * 3), COLOUR])


@pytest.mark.parametrize("name", ["cut.png", "empty.jpg", "phone.HEIC", "float.tif"])
def test_an_unreadable_picture_is_named(photos, name):
    if name == "float.tif":
        Image.fromarray(GREY.astype(np.float32)).save(photos / name)
    else:
        (photos / name).write_bytes((photos / "0.png").read_bytes()[: 200 * (name == "cut.png")])
    with pytest.raises(UserError, match=f"cannot read {name} in"):
        load_pictures(photos, 16)


def test_sources_without_pictures_say_what_they_are(tmp_path):
    (tmp_path / "page.zip").write_text("<html>Quota exceeded</html>")
    for name, cause in (("", "no pictures"), ("page.zip", "nor a whole zip"), ("x", "no folder")):
        with pytest.raises(UserError, match=cause):
            load_pictures(tmp_path / name, 16)


def test_the_builtin_faces_are_the_first_hundred():
    faces = builtin_faces(25)
    assert faces.shape == (100, 25, 25, 1)
    np.testing.assert_allclose(faces[..., 0], lfw_subset()[:100] * 255, atol=0.5001)


def test_real_files_of_every_format_open(real_data):
    folders = ("bmp", "gif", "jpeg", "jpeg_exif", "png", "tiff", "webp")
    count = sum(len(list((real_data / "formats" / name).iterdir())) for name in folders)
    assert load_pictures(real_data / "formats", 16).shape == (count, 16, 16, 3)


def test_real_photographs_come_out_upright(real_data):
    upright, *turned = load_pictures(real_data / "formats" / "jpeg_exif", 16)[:4].astype(float)
    assert all(np.abs(picture - upright).mean() < 3 for picture in turned)
