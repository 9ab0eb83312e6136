"""Style mixing, moves along principal directions, and the grids of `generate`."""

import numpy as np
import pytest
import torch
from PIL import Image

import qiren


@pytest.fixture
def generator(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return qiren.load(model_file)


def cells(path, side=32):
    """A grid's pictures: (rows, columns, side, side, 3)."""
    with Image.open(path) as image:
        return np.asarray(image).reshape(image.height // side, side, -1, side, 3).swapaxes(1, 2)


def styles(generator, seeds, trunc=1):
    z = np.stack([np.random.RandomState(seed).randn(16) for seed in seeds])
    return generator.module.mapping(torch.tensor(z), truncation_psi=trunc)


def test_a_mixture_has_the_donors_styles_in_the_chosen_layers(
    generator, cli, model_file, within_a_level
):
    flags = ["--seeds=1,2", "--donors=5-7", "--layers=0,2", "--trunc=0.8", "--out=mix.png"]
    assert cli("mix", "--network", model_file, *flags)[0] == 0
    grid = cells("mix.png")
    assert grid.shape[:2] == (3, 4)
    within_a_level(grid[0, 1:], generator.generate([5, 6, 7], trunc=0.8))
    within_a_level(grid[1:, 0], generator.generate([1, 2], trunc=0.8))
    own, donor = styles(generator, [2, 6], 0.8)
    expected = generator.generate(w=torch.stack([donor[0], own[1], donor[2]])[None])
    within_a_level(grid[2, 2], expected[0])


def test_the_directions_are_the_principal_components_of_w(generator):
    w = generator.module.mapping(torch.randn(40_000, 16))[:, 0].numpy()
    _, lengths, axes = np.linalg.svd((w - w.mean(0)) / len(w) ** 0.5, full_matrices=False)
    found = generator.directions().numpy()
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), lengths, rtol=0.05)
    assert (np.abs((found * axes).sum(1))[:3] > 0.95 * lengths[:3]).all()


def test_an_edit_moves_w_by_so_many_deviations(generator, cli, model_file, within_a_level):
    flags = ["--seeds=3,4", "--directions=0,2", "--amounts=-1.5,0,1", "--out=edit.png"]
    assert cli("edit", "--network", model_file, *flags)[0] == 0
    grid = cells("edit.png")
    assert grid.shape[:2] == (4, 3)
    within_a_level(grid[:, 1], generator.generate([3, 3, 4, 4]))
    ws, direction = styles(generator, [4]), generator.directions()[2]
    within_a_level(grid[3, :1], generator.generate(w=ws - 1.5 * direction))
    ws[:, 1] += direction
    within_a_level(generator.edit(4, 2, 1, layers=1)[0, 0], generator.generate(w=ws))


def test_an_edit_keeps_what_fine_tuning_added(generator, within_a_level):
    me = generator.project(generator.generate(1)[0, ::-1], crop="center", finetune=True, steps=4)
    within_a_level(generator.edit(me, amounts=0)[0, 0], generator.generate(me))


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        (["--grid"], (2, 3)),
        (["--rows=3"], (3, 2)),
        (["--columns=4"], (2, 4)),
        (["--rows=3", "--columns=4"], (3, 4)),
    ],
)
def test_each_truncation_is_drawn(generator, cli, model_file, within_a_level, flags, shape):
    command = ["generate", "--network", model_file, "--seeds=0-2", "--trunc=0.5,1", "--outdir=."]
    assert cli(*command, *flags)[0] == 0
    grid = cells("grid.png")
    assert grid.shape[:2] == shape
    expected = np.concatenate([generator.generate(range(3), trunc=x) for x in (0.5, 1)])
    within_a_level(grid.reshape(-1, 32, 32, 3)[:6], expected)
    within_a_level(cells("seed0001-trunc0.5.png")[0, 0], expected[1])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("mix --donors=2 --layers=3 --out=x.png", "layers must be"),
        ("mix --donors=2 --out=x.jpg", "a .png file"),
        ("mix --donors=0-999 --size=4096 --out=x.png", "exceed"),
        ("edit --directions=16 --out=x.png", "directions must be"),
        ("edit --amounts=1,nan --out=x.png", "amount must be"),
        ("edit --amounts=much --out=x.png", "not a number"),
        ("generate --trunc=0.5,0.7,1 --rows=1 --columns=2 --outdir=x", "cannot hold 3"),
        ("generate --trunc=0.5,99 --outdir=x", "trunc must be"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(
    generator, cli, model_file, tmp_path, command, cause
):
    status, _, log = cli(*command.split(), "--seeds=1", "--network", model_file)
    assert status and cause in log
    assert list(tmp_path.iterdir()) == [model_file]
