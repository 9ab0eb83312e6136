"""Finding and framing a photo's face, and super-resolution."""

import math

import numpy as np
import pytest
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import qiren
from qiren.api.framing import framed
from qiren.dnnlib.media.pictures import resize
from qiren.torch_utils.faces import FaceFinder, Frame, cut

ASTRONAUT = Image.fromarray(data.astronaut())
EYES = complex(204, 101), complex(247, 104)  # Her pupils, in pixels.


@pytest.fixture(scope="module")
def builtin():
    return qiren.load(device="cpu")


@pytest.fixture(scope="module")
def finder(builtin):
    return FaceFinder(builtin.generate(range(64), size=64, trunc=0.7))


@pytest.mark.slow
@pytest.mark.parametrize(("zoom", "tilt"), [(1, 0), (3, 22), (0.6, -15)])
def test_the_eyes_land_where_those_of_the_data_set_are(finder, zoom, tilt):
    side = round(512 * zoom)
    photo = ASTRONAUT.resize((side, side)).rotate(-tilt, Image.BICUBIC, fillcolor="grey")
    (frame,) = finder.frames(photo)
    turn = zoom * np.exp(1j * math.radians(tilt))
    eyes = (np.array(EYES) - complex(256, 256)) * turn + complex(side, side) / 2
    within = (eyes - complex(frame.x, frame.y)) / (frame.side * np.exp(1j * frame.angle))
    # CelebA-HQ's squares are four eye distances wide, with the eyes just above the middle.
    np.testing.assert_allclose(within, [-0.125 - 0.03j, 0.125 - 0.03j], atol=0.035)


@pytest.mark.slow
def test_a_framed_face_is_left_alone_and_no_face_is_named(builtin, caplog):
    face = Image.fromarray(builtin.generate(1, trunc=0.5)[0])
    assert framed(face, "face", builtin.module) is face and not caplog.text
    for picture in (data.coffee(), data.rocket(), np.zeros((3, 900, 3), np.uint8)):
        photo = Image.fromarray(picture)
        caplog.clear()
        assert framed(photo, "face", builtin.module) is photo and "Found no face" in caplog.text


@pytest.mark.slow
def test_a_small_face_in_a_large_photo_is_found(finder):
    photo = Image.new("RGB", (3000, 1000), "grey")
    photo.paste(ASTRONAUT, (2000, 300))
    (frame,) = finder.frames(photo)
    assert frame.is_near(Frame(2225, 407, 160))


def test_a_generator_of_other_things_looks_for_no_face(make_generator):
    assert framed(ASTRONAUT, "face", make_generator()) is ASTRONAUT


def test_a_cut_equals_pillows_and_mirrors_past_the_edge():
    turned = ASTRONAUT.rotate(30, Image.BICUBIC, center=(250, 200)).crop((200, 150, 300, 250))
    found = cut(ASTRONAUT, Frame(250, 200, 100, math.radians(30)))
    assert peak_signal_noise_ratio(np.asarray(turned), np.asarray(found)) > 35
    mirrored = np.pad(data.astronaut(), [(30, 0), (40, 0), (0, 0)], "symmetric")[:100, :100]
    np.testing.assert_allclose(cut(ASTRONAUT, Frame(10, 20, 100)), mirrored, atol=1)


def test_a_crop_names_its_pixels(make_generator):
    found = qiren.Generator(make_generator()).project(ASTRONAUT, crop=(10, 20, 50, 60), steps=1)
    np.testing.assert_array_equal(found.target, data.astronaut()[20:60, 10:50])


@pytest.mark.slow
@pytest.mark.parametrize("side", [20, 32, 45])
def test_an_upscaled_face_reduces_to_the_given_one_and_is_sharper(builtin, side):
    small = resize(data.astronaut()[28:184, 147:303], side, side)
    large, plain = builtin.upscale(small, 160, crop="center", steps=10), resize(small, 160, 160)
    assert peak_signal_noise_ratio(small, resize(large, side, side)) > 38
    steepest = [np.quantile(np.abs(np.diff(x / 1.0, axis=0)), 0.99) for x in (large, plain)]
    assert steepest[0] > 1.1 * steepest[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--size=20"], "above the 20 px"),
        (["--size=64", "--crop=middle"], "crop must be face, center"),
        (["--size=64", "--crop=0,0,30,21"], "30x20 picture"),
        (["--size=64", "--crop=9,0,5,20"], "X0 below X1"),
        (["--size=64", "--out=small.png"], "--overwrite"),
        (["--size=64", "--steps=2"], None),
    ],
)
def test_the_command_writes_one_picture_or_names_the_mistake(
    cli, model_file, tmp_path, monkeypatch, flags, cause
):
    monkeypatch.chdir(tmp_path)
    ASTRONAUT.resize((30, 20)).save("small.png")
    status, _, log = cli("upscale", "--network", model_file, "--target=small.png", *flags)
    sizes = {}
    for path in tmp_path.glob("*.png"):
        with Image.open(path) as image:
            sizes[path.name] = image.size
    assert sizes == {"small.png": (30, 20)} | ({} if cause else {"small-64.png": (64, 64)})
    assert (status, (cause or "") in log) == (bool(cause), True)
