import subprocess
import sys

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
        ({"seeds": 0, "trunc": float("nan")}, "trunc"),
    ],
)
def test_python_callers_get_user_errors(model_file, arguments, cause):
    with pytest.raises(qiren.UserError, match=cause):
        qiren.load(model_file).generate(**arguments)


def test_a_released_model_file_still_gives_its_pictures(cli, repository, tmp_path):
    """Trained for 3 kimg on the built-in faces. Never regenerate these two files."""
    fixtures = repository / "tests" / "fixtures"
    flags = ["--seeds=0-3", "--size=24", "--trunc=0.8", "--grid", "--outdir", tmp_path]
    assert cli("generate", "--network", fixtures / "format1.safetensors", *flags)[0] == 0
    assert_shows(tmp_path / "grid.png", np.asarray(Image.open(fixtures / "format1.png"), int))
