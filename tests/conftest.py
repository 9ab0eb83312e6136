import dataclasses
import hashlib
import http.server
import multiprocessing
import os
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn

import qiren
from qiren.dnnlib.data.datasets import load_dataset
from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.data.reader import PictureReader
from qiren.metrics.features.downloads import Download
from qiren.metrics.features.spaces import FEATURES
from qiren.networks.gan.config import (
    DISCRIMINATORS,
    FRONTENDS,
    GENERATORS,
    FrontendConfig,
    InrConfig,
)
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.model_file import save_generator
from qiren.training.gan.config import LOSSES


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def builtin_parts_only():
    yield
    for registry in (FRONTENDS, GENERATORS, DISCRIMINATORS, LOSSES):
        for name, part in list(registry.items()):
            if not part.__module__.startswith("qiren."):
                del registry[name]


@pytest.fixture(scope="session")
def built_kernels(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch, built_kernels):
    """No test touches the user's cache, or downloads from beyond this machine."""
    folder = tmp_path_factory.mktemp("cache")
    (folder / "kernels").symlink_to(built_kernels)  # Or every new process would build them again.
    monkeypatch.setenv("QIREN_CACHE_DIR", str(folder))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TORCH_HOME", str(folder / "torch"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)  # Not the user's own.
    open_url, download = torch.hub.urlopen, huggingface_hub.hf_hub_download

    def check(url):
        if urlsplit(url).hostname != "127.0.0.1":
            pytest.fail(f"a test asks for {url}")

    def from_hub(*args, **kwargs):
        check(huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE)
        return download(*args, **kwargs)

    monkeypatch.setattr(torch.hub, "urlopen", lambda x: check(x.full_url) or open_url(x))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", from_hub)
    return folder


@pytest.fixture
def server():
    """Serves `files` on loopback. One may be a function that writes the answer itself."""
    files, requests = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            answer = files.get(self.path[1:])
            if answer is None:
                self.send_error(404)
            elif callable(answer):
                answer(self)
            else:
                self.send_response(200)
                self.send_header("Content-Length", len(answer))
                self.end_headers()
                self.wfile.write(answer)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def publish(name, content):
        files[name] = content
        sha256 = hashlib.sha256(content).hexdigest()
        url = f"http://127.0.0.1:{listener.server_port}/{name}"
        return Download(name=name, url=url, sha256=sha256)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(files=files, requests=requests, publish=publish)
        listener.shutdown()


@pytest.fixture
def tiny_features(server, monkeypatch):
    """Puts a network of 6 features in the place of each real one. Lists its batches' sizes."""
    seen = []

    def build(tensors=None):
        pool = nn.Sequential(nn.AvgPool2d(100, ceil_mode=True), nn.AdaptiveAvgPool2d(3))
        network = nn.Sequential(pool, nn.Flatten(), nn.Linear(27, 6), nn.Tanh())
        if tensors is not None:
            network.load_state_dict(tensors)
        network.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
        return network

    for name, space in FEATURES.items():
        content = safetensors.torch.save(build().state_dict())
        weights = server.publish(f"{name}.safetensors", content)
        tiny = dataclasses.replace(space, weights=weights, build=build, size=6)
        monkeypatch.setitem(FEATURES, name, tiny)
    return seen


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def real_data():
    """A folder with formats/ (pictures and sounds in many formats) and ffhq5k-128.zip."""
    if not os.environ.get("QIREN_TEST_DATA"):
        pytest.skip("QIREN_TEST_DATA is not set")
    return Path(os.environ["QIREN_TEST_DATA"])


@pytest.fixture
def make_generator():
    """Small generators whose biases are not zero, as after training."""

    def make(frontend="qiren", **changes):
        small = {"latent_size": 16, "mapping_layers": 2, "hidden": (12, 8), "rank": 3}
        block = FrontendConfig(name=frontend, width=2 if frontend == "none" else 6, bandwidth=2.0)
        generator = InrGenerator(InrConfig(**small | changes, frontend=block))
        with torch.no_grad():
            for parameter in generator.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
            generator.layers[-1].weight *= 0.3  # Keeps most pixels from clipping.
        generator.mapping.update_w_avg()
        return generator

    return make


@pytest.fixture
def within_a_level():
    def check(found, expected):
        found, expected = np.asarray(found).astype(float), np.asarray(expected).astype(float)
        assert expected.std() > 10, "flat pictures would agree whatever the code did"
        np.testing.assert_allclose(found, expected, atol=1, rtol=0, strict=True)

    return check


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
def load_pictures():
    """The pixels that training gets from a folder, zip or array."""

    def load(path, resolution=16, skip_bad=False):
        with open_pictures(path) as source:
            return load_dataset(PictureReader(source, skip_bad), resolution).pixels

    return load


# Test files cannot be imported by name: one of our dependencies installs a package called `tests`.
CALL_FROM_FILE = """
import os, runpy
os.environ["QIREN_CACHE_DIR"] = cache
runpy.run_path(file)[name](*args)
"""


@pytest.fixture
def start_process(private_cache):
    """Runs a function in a process that can be killed, and that has already imported torch."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs POSIX processes")
    context, started = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(
        ["qiren.training.gan.launch", "torch._dynamo", "matplotlib.figure", "pytest"]
    )

    def start(target, *args):
        call = {"file": target.__code__.co_filename, "name": target.__name__, "args": args}
        process = context.Process(
            target=exec, args=(CALL_FROM_FILE, call | {"cache": str(private_cache)})
        )
        process.start()
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.join()


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.002)

    return wait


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
