import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from qiren.dnnlib.errors import UserError

COLOUR = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
GREY = COLOUR[..., 0]


@pytest.fixture
def read_back(tmp_path, load_pictures):
    def read(image, name, **options):
        image.save(tmp_path / name, **options)
        (picture,) = load_pictures(tmp_path)
        return picture

    return read


@pytest.mark.parametrize("padding", [((0, 0), (9, 9), (0, 0)), ((4, 5), (0, 0), (0, 0))])
def test_the_centre_is_cropped_and_then_resized_with_lanczos(read_back, padding):
    centre = np.random.default_rng(1).integers(0, 256, (40, 40, 3), np.uint8)
    expected = Image.fromarray(centre).resize((16, 16), Image.Resampling.LANCZOS)
    found = read_back(Image.fromarray(np.pad(centre, padding)), "a.png")
    np.testing.assert_array_equal(found, expected)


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
def test_grey_in_any_form_gives_one_channel(read_back, image, name):
    np.testing.assert_array_equal(read_back(image, name), GREY[..., None])


@pytest.mark.parametrize(
    ("mode", "name"), [("RGB", "a.bmp"), ("RGB", "a.webp"), ("RGBA", "a.png"), ("CMYK", "a.tif")]
)
def test_colour_in_any_form_gives_the_same_pixels(read_back, mode, name):
    image = Image.fromarray(COLOUR).convert(mode)
    np.testing.assert_array_equal(read_back(image, name, lossless=True), COLOUR)


def test_a_palette_gives_colours_not_indices(read_back):
    image = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16))
    image.putpalette(COLOUR.tobytes())
    np.testing.assert_array_equal(read_back(image, "a.png"), COLOUR)


def test_transparency_is_shown_over_white(read_back):
    found = read_back(Image.fromarray(np.dstack([COLOUR, GREY.T])), "a.png")
    opacity = GREY.T[..., None] / 255
    np.testing.assert_allclose(found, opacity * COLOUR + (1 - opacity) * 255, atol=1)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_applied(read_back, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # "Turn clockwise to view."
    found = read_back(Image.fromarray(np.rot90(COLOUR)), name, exif=exif, lossless=True)
    np.testing.assert_array_equal(found, COLOUR)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, read_back, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    found = read_back(Image.fromarray(COLOUR), "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(found, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("junk", [b"not exif at all", b"II*\0", b"II*\0\x08\0\0\0\x05\0\x12"])
def test_broken_exif_is_ignored(read_back, junk):
    found = read_back(Image.fromarray(COLOUR), "a.png", exif=b"Exif\0\0" + junk)
    np.testing.assert_array_equal(found, COLOUR)


def test_a_16_bit_tiff_in_which_zero_is_white(load_pictures, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ~(GREY.astype(np.uint16) * 257), photometric="miniswhite")
    np.testing.assert_array_equal(load_pictures(tmp_path, 16)[0, ..., 0], GREY)


def test_grey_among_colour_stays_grey(load_pictures, tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    Image.fromarray(COLOUR).save(tmp_path / "b.png")
    np.testing.assert_array_equal(load_pictures(tmp_path, 16), [np.dstack([GREY] * 3), COLOUR])


@pytest.mark.parametrize("name", ["cut.png", "empty.jpg", "phone.HEIC", "float.tif"])
def test_an_unreadable_picture_is_named(load_pictures, photos, name):
    if name == "float.tif":
        Image.fromarray(GREY.astype(np.float32)).save(photos / name)
    else:
        (photos / name).write_bytes((photos / "0.png").read_bytes()[: 200 * (name == "cut.png")])
    with pytest.raises(UserError, match=f"cannot read {name} in"):
        load_pictures(photos, 16)


def test_a_png_whose_tail_was_never_written_is_damaged(load_pictures, tmp_path):
    for seed in range(10):
        pixels = np.random.default_rng(seed).integers(100, 110, (64, 64, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{seed}.png")
        content = (tmp_path / f"{seed}.png").read_bytes()
        (tmp_path / f"{seed}.png").write_bytes(content[:2000].ljust(len(content), b"\0"))
    with pytest.raises(UserError, match="no picture in"):
        load_pictures(tmp_path, skip_bad=True)


def test_a_12_bit_tiff_has_its_own_white(load_pictures, tmp_path):
    bits = np.unpackbits(GREY[..., None], axis=-1)
    packed = np.packbits(np.concatenate([bits, bits[..., :4]], axis=-1))
    tifffile.imwrite(tmp_path / "a.tif", np.pad(packed, (0, 128)).view(np.uint16).reshape(16, 16))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)
    np.testing.assert_array_equal(load_pictures(tmp_path)[0, ..., 0], GREY)


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (GREY.view(np.int8), {}, "signed"),
        (np.moveaxis(COLOUR, 2, 0) * np.uint16(257), {"photometric": "rgb"}, "16-bit planes"),
    ],
)
def test_tiffs_that_pillow_misreads_are_refused(load_pictures, tmp_path, array, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", array, **options)
    with pytest.raises(UserError, match=cause):
        load_pictures(tmp_path)


def ink_profile():
    """An ICC profile for CMYK in which no ink is white and any full ink is black."""
    corners = bytes([255, 128, 128] + [0, 128, 128] * 15)  # Lab
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity
    table += bytes(range(256)) * 4 + corners + bytes(range(256)) * 3
    header = struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12)
    header = (header + b"acsp").ljust(128, b"\0")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize(
    ("profile", "cyan"),
    [(ink_profile(), [0, 0, 0]), (b"broken", [0, 255, 255])],
    ids=["own", "bad"],
)
def test_inks_mean_what_their_profile_says(read_back, profile, cyan):
    image = Image.new("CMYK", (16, 16))
    image.putpixel((0, 0), (255, 0, 0, 0))
    found = read_back(image, "a.tif", icc_profile=profile)
    np.testing.assert_allclose(np.broadcast_to(found[0, :2], (2, 3)), [cyan, [255] * 3], atol=1)


def test_a_picture_past_the_limit_is_refused_from_its_header(load_pictures, photos):
    png = bytearray((photos / "0.png").read_bytes())
    png[16:24] = struct.pack(">II", 2**20, 2**20)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (photos / "0.png").write_bytes(png)
    with pytest.raises(UserError, match=r"0\.png .* more than 178 million pixels"):
        load_pictures(photos)


def test_real_files_of_every_format_open(load_pictures, real_data):
    folders = ("bmp", "gif", "jpeg", "jpeg_exif", "png", "tiff", "webp")
    count = sum(len(list((real_data / "formats" / name).iterdir())) for name in folders)
    assert load_pictures(real_data / "formats", 16).shape == (count, 16, 16, 3)


def test_real_photographs_come_out_upright(load_pictures, real_data):
    upright, *turned = load_pictures(real_data / "formats" / "jpeg_exif", 16)[:4].astype(float)
    assert all(np.abs(picture - upright).mean() < 3 for picture in turned)
