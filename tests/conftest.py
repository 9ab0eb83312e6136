import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import qiren
from qiren.networks.frontends import FRONTENDS, FrontendConfig
from qiren.networks.generator import GeneratorConfig, InrGenerator
from qiren.networks.model_file import save_generator


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def builtin_frontends_only():
    before = dict(FRONTENDS)
    yield
    FRONTENDS.clear()
    FRONTENDS.update(before)


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def real_data():
    """A folder with formats/ (pictures in many formats) and ffhq5k-128.zip."""
    if not os.environ.get("QIREN_TEST_DATA"):
        pytest.skip("QIREN_TEST_DATA is not set")
    return Path(os.environ["QIREN_TEST_DATA"])


@pytest.fixture
def make_generator():
    """Small generators whose biases are not zero, as after training."""

    def make(frontend="qiren", **changes):
        small = {"latent_size": 16, "mapping_layers": 2, "hidden": (12, 8), "rank": 3}
        block = FrontendConfig(name=frontend, width=6, bandwidth=2.0)
        generator = InrGenerator(GeneratorConfig(**small | changes, frontend=block))
        with torch.no_grad():
            for parameter in generator.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
            generator.layers[-1].weight *= 0.3  # Keeps most pixels from clipping.
        generator.update_mean_style()
        return generator

    return make


@pytest.fixture
def model_file(tmp_path, make_generator):
    path = tmp_path / "generator.safetensors"
    save_generator(path, make_generator(), {})
    return path


@pytest.fixture
def photos(tmp_path):
    """A folder of ten colour pictures, each of another size."""
    folder = tmp_path / "photos"
    folder.mkdir()
    random = np.random.default_rng(0)
    for index in range(10):
        pixels = random.integers(0, 256, (20 + 3 * index, 50 - 2 * index, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


@pytest.fixture
def cli(capsys):
    """Runs `qiren ARGS` in this process: (exit status, standard output, standard error)."""

    def run(*args):
        try:
            qiren.main([str(arg) for arg in args])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
