import subprocess
import sys

import av
import numpy as np
import pytest
import torch
from PIL import Image

import qiren


def assert_shows(path, expected):
    np.testing.assert_allclose(np.asarray(Image.open(path), int), expected, atol=1, rtol=0)


def test_generate_writes_each_seed_and_a_grid(cli, model_file, tmp_path):
    out = tmp_path / "a" / "b"
    flags = ["--seeds=0-1,12345", "--size=40x24", "--trunc=0.5", "--grid"]
    assert cli("generate", "--network", model_file.parent, "--outdir", out, *flags)[0] == 0
    names = ["seed0000.png", "seed0001.png", "seed12345.png"]
    assert sorted(path.name for path in out.iterdir()) == ["grid.png", *names]
    pictures = qiren.load(model_file).generate([0, 1, 12345], size=(40, 24), trunc=0.5)
    assert pictures.shape == (3, 24, 40, 3)
    for name, picture in zip(names, pictures, strict=True):
        assert_shows(out / name, picture)
    rows = np.hstack(pictures[:2]), np.hstack([pictures[2], 0 * pictures[2]])
    assert_shows(out / "grid.png", np.vstack(rows))


@pytest.mark.slow
def test_generate_py_is_the_same_command(repository, model_file, tmp_path):
    flags = ["--network", model_file, "--seeds=7", "--outdir=out"]
    subprocess.run([sys.executable, repository / "generate.py", *flags], cwd=tmp_path, check=True)
    assert_shows(tmp_path / "out" / "seed0007.png", qiren.load(model_file).generate(7)[0])


def test_interpolate_writes_a_strip(cli, model_file, tmp_path):
    out = tmp_path / "new" / "strip.png"
    assert cli("interpolate", "--network", model_file, "--seeds=1,2", "--out", out)[0] == 0
    frames = qiren.load(model_file).interpolate([1, 2], steps=9)
    assert frames.shape == (9, 32, 32, 3)
    assert_shows(out, np.hstack(frames))


def test_interpolate_writes_a_looped_comparison(cli, model_file, tmp_path):
    flags = ["--network", model_file, "--seeds=1-3", "--steps=3", "--space=z", "--size=40x34"]
    for name in ("a.png", "a.gif", "a.mp4"):
        assert cli("interpolate", *flags, "--loop", "--compare", "--out", tmp_path / name)[0] == 0
    frames = qiren.load(model_file).interpolate([1, 2, 3], 3, size=(40, 34), space="z", loop=True)
    stops = frames[::2].astype(int)
    fades = np.stack([stops, (stops + np.roll(stops, -1, 0)) / 2], 1).reshape(frames.shape)
    assert_shows(tmp_path / "a.png", np.vstack([np.hstack(frames), np.hstack(fades)]))
    with Image.open(tmp_path / "a.gif") as gif, av.open(tmp_path / "a.mp4") as video:
        assert (gif.n_frames, gif.size, gif.info["loop"]) == (6, (40, 68), 0)
        assert [(frame.width, frame.height) for frame in video.decode()] == [(40, 68)] * 6


def test_one_size_follows_the_windows_shape(cli, model_file, tmp_path):
    flags = ["--seeds=0", "--size=64", "--window", "-1,-0.5,0,0", "--outdir", tmp_path]
    assert cli("generate", "--network", model_file, *flags)[0] == 0
    assert_shows(
        tmp_path / "seed0000.png", qiren.load(model_file).generate(0, size=128)[0, 32:64, :64]
    )


def test_full_truncation_gives_one_picture(model_file):
    first, second = qiren.load(model_file).generate([1, 2], trunc=0)
    np.testing.assert_array_equal(first, second)


def test_seeds_come_in_any_container(model_file):
    generator = qiren.load(str(model_file), device="cpu")
    for seeds in (range(2), iter([0, 1]), np.arange(2), torch.arange(2), (np.int32(0), 1)):
        np.testing.assert_array_equal(generator.generate(seeds), generator.generate([0, 1]))
    assert generator.generate([]).shape == (0, 32, 32, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"seeds": -1}, "seed"),
        ({"seeds": [1.5]}, "seed"),
        ({"seeds": "0-3"}, "seed"),
        ({"seeds": 0, "size": 2.5}, "size"),
        ({"seeds": 0, "size": (1, 2, 3)}, "size"),
        ({"seeds": 0, "window": 3}, "window"),
        ({"seeds": 0, "window": "0011"}, "window"),
        ({"seeds": 0, "trunc": float("nan")}, "trunc"),
    ],
)
def test_python_callers_get_user_errors(model_file, arguments, cause):
    with pytest.raises(qiren.UserError, match=cause):
        qiren.load(model_file).generate(**arguments)


def test_a_released_model_file_still_gives_its_pictures(repository):
    """Trained for 3 kimg on the built-in faces. Never regenerate these two files."""
    fixtures = repository / "tests" / "fixtures"
    generator = qiren.load(fixtures / "format1.safetensors")
    pictures = generator.generate(range(4), size=72, trunc=0.8)[:, 1::3, 1::3, 0]  # A grid of 24.
    assert_shows(fixtures / "format1.png", np.block([[*pictures[:2]], [*pictures[2:]]]))
