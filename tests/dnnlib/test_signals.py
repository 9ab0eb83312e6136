import os

import numpy as np
import pytest
import skimage.data
import soundfile
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image
from skimage.color import rgb2gray
from torchvision import transforms

from qiren import UserError
from qiren.dnnlib.media import sounds
from qiren.dnnlib.media.layout import Selection
from qiren.dnnlib.media.signal_files import write_signal
from qiren.dnnlib.media.signal_sources import builtin_picture, read_signal

PUBLISHED_NEAREST = {"astronaut": 26.6, "camera": 10.4, "coffee": 13.6}


def read(path, **selection):
    return read_signal(path, Selection(**selection))


def tone(seconds, hertz=50):
    return np.sin(2 * np.pi * hertz * seconds)


@pytest.mark.parametrize("name", PUBLISHED_NEAREST)
@pytest.mark.parametrize(("size", "colour"), [(None, None), (45, None), (256, True)])
def test_named_pictures_are_prepared_as_torchvision_does(name, size, colour):
    pixels = getattr(skimage.data, name)()
    image = Image.fromarray(pixels if colour or pixels.ndim == 2 else rgb2gray(pixels))
    steps = transforms.Resize(size or 32), transforms.CenterCrop(size or 32), transforms.ToTensor()
    expected = 2 * transforms.Compose(steps)(image).movedim(0, -1).numpy() - 1
    found = builtin_picture(name, Selection(size=size, colour=colour)).values
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("name", "published"), PUBLISHED_NEAREST.items())
def test_they_give_the_papers_error_of_nearest_upscaling(name, published):
    small, large = (builtin_picture(name, Selection(size=side)).values for side in (32, 64))
    upscaled = F.interpolate(torch.from_numpy(small)[None, None, ..., 0], 64)[0, 0].numpy()
    assert round(1000 * float(np.square(upscaled - large[..., 0]).mean()), 1) == published


def test_a_picture_keeps_its_shape_colours_and_orientation(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (10, 30, 3), np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = tmp_path / "picture without a suffix"
    Image.fromarray(np.rot90(pixels)).save(path, format="PNG", exif=exif)
    signal = read(path)
    np.testing.assert_allclose(signal.values, pixels / 127.5 - 1, atol=1e-6)
    assert read(path, size=5).values.shape == (5, 15, 3)
    np.testing.assert_array_equal(read(path, size=(10, 10)).values, signal.values[:, 10:20])
    grey = read(path, colour=False).values[..., 0]
    np.testing.assert_allclose(grey, 2 * rgb2gray(pixels) - 1, atol=1e-6)

    write_signal(tmp_path / "again.png", signal, "fit")
    with Image.open(tmp_path / "again.png") as again:
        np.testing.assert_array_equal(again, pixels)


def test_grey_stored_as_colour_has_one_channel(tmp_path):
    Image.linear_gradient("L").convert("RGB").save(tmp_path / "grey.png")
    assert read(tmp_path / "grey.png", size=8).values.shape == (8, 8, 1)


@pytest.mark.parametrize(
    ("name", "subtype", "tolerance"),
    [
        ("a.wav", "PCM_U8", 0.03),
        ("a.WAV", "PCM_16", 1e-3),
        ("a.wav", "PCM_24", 1e-5),
        ("a.wav", "PCM_32", 1e-5),
        ("a.wav", "DOUBLE", 1e-5),
        ("é [1].wav", "FLOAT", 1e-6),
        ("a.flac", "PCM_16", 1e-3),
        ("a.ogg", "VORBIS", 0.1),
        ("a.mp3", "MPEG_LAYER_III", 0.1),
    ],
)
@pytest.mark.parametrize("channels", [1, 2])
def test_a_stretch_of_sound_is_the_same_in_any_format(tmp_path, name, subtype, tolerance, channels):
    wave = 0.5 * tone(np.arange(320_000) / 16000, 210)
    soundfile.write(tmp_path / name, np.tile(wave[:, None], channels), 16000, subtype)
    signal = read(tmp_path / name, start=19.51, duration=0.25)
    assert (signal.layout.sample_rate, signal.values.shape) == (16000, (4000, 1))
    np.testing.assert_allclose(signal.values[:, 0], wave[312_160:316_160] / 0.5, atol=tolerance)


def test_a_sounds_name_does_not_matter(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.ones(9), 8000)
    path = (tmp_path / "a.wav").rename(tmp_path / os.fsdecode(b"caf\xe9.raw"))
    assert read(path).values.shape == (9, 1)


@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
def test_an_mp3_that_states_no_length_is_read_whole_or_refused(tmp_path, mode):
    path, wave = tmp_path / "a.mp3", 0.3 * tone(np.arange(5 * 44100) / 44100, 210)
    wave[:3000] = np.random.default_rng(0).uniform(-0.3, 0.3, 3000)  # Its first frames are large.
    soundfile.write(path, wave, 44100, bitrate_mode=mode, compression_level=0.5)
    content = path.read_bytes()
    path.write_bytes(
        content[content.index(content[:2], 100) :]
    )  # Without the frame that states it.
    if mode == "CONSTANT":
        assert read(path).layout.points == pytest.approx(len(wave), rel=0.02)
    else:
        with pytest.raises(UserError, match="does not state its length"):
            read(path)


def test_a_stereo_sound_is_written_back_as_it_came(tmp_path):
    stereo = np.random.default_rng(0).uniform(-0.01, 0.01, (50, 2)).astype(np.float32)
    soundfile.write(tmp_path / "in.wav", stereo, 22050, "FLOAT")
    signal = read(tmp_path / "in.wav")
    assert np.abs(signal.values).max() == 1
    write_signal(tmp_path / "out.wav", signal, "fit")
    again, rate = soundfile.read(tmp_path / "out.wav")
    np.testing.assert_allclose(again, stereo, rtol=1e-6)
    assert rate == 22050


def test_resampling_keeps_time_and_does_not_alias(tmp_path):
    def centres(count):
        return (np.arange(count) + 0.5) / count

    wave = 0.4 * tone(centres(8000)) + 0.4 * tone(centres(8000), 1100)
    soundfile.write(tmp_path / "a.wav", wave, 8000, "FLOAT")
    signal = read(tmp_path / "a.wav", size=1000)
    assert signal.layout.sample_rate == 1000
    inner = slice(50, -50)
    found = signal.values[inner, 0] * signal.layout.peak
    np.testing.assert_allclose(found, 0.4 * tone(centres(1000))[inner], atol=0.005)


@pytest.mark.parametrize(
    ("samples", "selection", "cause"),
    [
        ([], {}, "lasts 0 s"),
        ([0, 0, 0], {}, "silent"),
        ([0, np.nan], {}, "not finite"),
        ([1] * 10, {"start": 1}, "lasts 1 s, so it has nothing at 1 s"),
        ([1] * 10, {"start": 0.5, "duration": 0.7}, "nothing at 1.2 s"),
        ([1] * 10, {"duration": 0}, "holds no sample"),
        ([1] * 10, {"start": -1}, "start must be"),
        ([1] * 10, {"duration": np.nan}, "duration must be"),
        ([1] * 10, {"size": (4, 4)}, "one number"),
        ([1] * 10, {"colour": False}, "for pictures"),
        ([1] * 101, {}, "more than the 10 s"),
    ],
)
def test_a_sound_that_cannot_be_fitted_names_the_cause(
    tmp_path, monkeypatch, samples, selection, cause
):
    monkeypatch.setattr(sounds, "MAX_POINTS", 100)
    soundfile.write(tmp_path / "a.wav", np.array(samples, np.float32), 10, "FLOAT")
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "a.wav", **selection)


def test_real_sound_files_are_read_whole_and_from_any_start(real_data):
    kinds = ("wav", "flac", "ogg", "mp3")
    paths = [path for kind in kinds for path in (real_data / "formats" / kind).iterdir()]
    assert len(paths) >= len(kinds)
    for path in paths:
        whole = read(path)
        first = whole.layout.points // 2
        later = read(path, start=first / whole.layout.sample_rate)
        expected = whole.values[first:] * whole.layout.peak
        np.testing.assert_allclose(
            later.values * later.layout.peak, expected, atol=1e-4, err_msg=path.name
        )
