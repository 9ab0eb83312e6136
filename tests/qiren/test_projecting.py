import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import qiren
from qiren.networks import storage
from qiren.networks.gan.model_file import save_generator
from qiren.torch_utils.devices import using_threads

FACE = data.astronaut()[20:200, 135:315]


def read(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.fixture
def project(cli, model_file, tmp_path, monkeypatch):
    """Projects the astronaut's face into a folder, briefly."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(FACE).save("face.png")

    def run(outdir, *flags):
        command = ["project", "--network", model_file, "--target=face.png", "--outdir", outdir]
        return cli(*command, "--steps=5", "--size=32", *flags)

    return run


@pytest.mark.slow
def test_the_builtin_generator_finds_its_own_sample(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("generate", "--seeds=0", "--outdir=.")[0] == 0
    with using_threads(2):  # Another count rounds otherwise, and the search may end elsewhere.
        status, output, _ = cli("project", "--target=seed0000.png", "--outdir=own")
    assert status == 0
    assert cli("generate", "--projection=own", "--outdir=.")[0] == 0
    psnr = peak_signal_noise_ratio(read("seed0000.png"), read("projection-own.png"))
    assert psnr >= 35
    assert output.startswith(f"{psnr:.1f} dB at 128 px")

    # It is the same face between the pixels too.
    assert cli("generate", "--projection=own", "--seeds=0", "--size=256", "--outdir=.")[0] == 0
    assert peak_signal_noise_ratio(read("seed0000.png"), read("projection-own.png")) >= 35


@pytest.mark.slow
def test_fine_tuning_comes_closer_and_leaves_the_generator_alone():
    generator = qiren.load(device="cpu")
    before = generator.generate(0)
    with torch.inference_mode():
        plain, tuned = (
            generator.project(FACE, crop="center", finetune=x, steps=30) for x in (0, 1)
        )
    assert tuned.psnr > plain.psnr + 3
    np.testing.assert_array_equal(generator.generate(0), before)
    shown = read(io.BytesIO(tuned._repr_png_()))
    np.testing.assert_array_equal(shown[:, 256:], generator.generate(tuned, size=256)[0])
    left = Image.fromarray(shown[:, :256]).resize((180, 180))
    assert peak_signal_noise_ratio(FACE, np.asarray(left)) > 20


@pytest.mark.slow
def test_a_projection_outlives_its_model_file(
    project, cli, model_file, make_generator, within_a_level
):
    assert project("me", "--finetune")[0] == 0
    loaded = qiren.load_projection("me")
    expected = qiren.load(model_file).project(FACE, finetune=True, steps=5, size=32)
    picture = qiren.load(model_file).generate(loaded, size=48)
    within_a_level(picture, expected.generator.generate(expected, size=48))
    assert (loaded.psnr, loaded.target) == (pytest.approx(expected.psnr), None)

    save_generator(model_file, make_generator(), {})  # As when its run goes on.
    assert cli("generate", "--projection=me", "--size=48", "--outdir=me")[0] == 0
    within_a_level(read("me/projection-me.png"), picture[0])
    status, _, log = cli("generate", "--projection=me", "--network", model_file, "--outdir=x")
    assert status == 1 and "generator that it was made with" in log


@pytest.mark.slow
def test_an_interpolation_keeps_the_order_of_its_flags(project, cli, within_a_level):
    project("me")
    flags = ["--seeds=3", "--projection", "me", "--seeds", "1,2", "--steps=2", "--trunc=0.5"]
    assert cli("interpolate", *flags, "--out=strip.png")[0] == 0
    me = qiren.load_projection("me")
    first, *last = me.generator.generate([3, 1, 2], trunc=0.5)
    within_a_level(read("strip.png"), np.hstack([first, me.generator.generate(me)[0], *last]))


@pytest.mark.slow
def test_a_projection_replaces_no_other_work(project, cli, model_file, tmp_path):
    project("a/me")
    project("b/me", "--finetune")
    before = (tmp_path / "a/me/projection.safetensors").read_bytes()
    assert "already holds" in project("a/me", "--finetune")[2]
    assert (tmp_path / "a/me/projection.safetensors").read_bytes() == before
    assert "rename" in cli("generate", "--projection=a/me", "--projection=b/me", "--outdir=x")[2]
    assert json.loads(cli("info", "b/me", "--json")[1])["projection"]["finetuned"]
    assert "use --projection" in cli("generate", "--network=a/me", "--seeds=0", "--outdir=x")[2]
    with pytest.raises(qiren.UserError, match="another name"):
        qiren.load_projection("a/me").save(model_file)


@pytest.mark.slow
def test_a_photo_is_the_same_as_a_file_an_image_or_an_array(model_file, tmp_path):
    wide = np.pad(FACE[::5, ::5], [(0, 0), (9, 9), (0, 0)])
    exif, path = Image.Exif(), tmp_path / "turned.png"
    exif[0x0112] = 6
    Image.fromarray(np.rot90(wide)).save(path, exif=exif)
    generator = qiren.load(model_file)
    with Image.open(path) as image:
        for target in (
            path,
            str(path),
            image,
            wide,
            wide[None],
            np.dstack([wide, 255 + 0 * wide[..., 0]]),
        ):
            np.testing.assert_array_equal(generator.project(target, steps=1).target, FACE[::5, ::5])
    with pytest.raises(qiren.UserError, match="float64"):
        generator.project(wide / 255)


@pytest.mark.slow
def test_the_command_turns_a_photo_once(project, cli, tmp_path):
    project("plain")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(FACE)).save("face.png", exif=exif)
    project("turned")
    np.testing.assert_array_equal(read("turned/comparison.png"), read("plain/comparison.png"))


def test_a_grey_generator_of_other_layers_takes_a_colour_photo(make_generator):
    generator = qiren.Generator(make_generator("siren", channels=1, activation="sine", rank=None))
    found = generator.project(FACE, finetune=True, steps=3, size=40)
    assert found.target.shape == (40, 40, 1)
    assert found.side_by_side().shape == (256, 512, 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"w": torch.zeros(3)}, "tensor w has shape"),
        ({"z": torch.full((16,), torch.nan)}, "not finite"),
        ({"offsets.0": torch.zeros(12, 6)}, "offsets.1 is missing"),
    ],
)
@pytest.mark.slow
def test_a_damaged_projection_is_named(project, tmp_path, changes, cause):
    project("me")
    file = tmp_path / "me" / "projection.safetensors"
    header, tensors = storage.read(file, "projection")
    file.write_bytes(storage.pack("projection", header, tensors | changes))
    with pytest.raises(qiren.UserError, match=cause):
        qiren.load_projection(file)


def test_a_released_projection_still_gives_its_picture(repository, within_a_level):
    """The astronaut's face, fine-tuned, in a small generator. Never regenerate these files."""
    folder = repository / "tests" / "fixtures" / "format1-projection"
    projection = qiren.load_projection(folder)
    (picture,) = projection.generator.generate(projection, size=48)
    within_a_level(picture, read(folder / "expected.png"))
