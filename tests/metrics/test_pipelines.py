"""From files to a score with the real architectures, against each one's library.

The weights are random and shared. test_pretrained.py has the tests that need real ones.
"""

import dataclasses
import io
import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from cleanfid import inception_pytorch
from cleanfid.resize import build_resizer
from PIL import Image
from skimage import data
from torch import nn
from torch.nn import functional
from torch_fidelity import FeatureExtractorInceptionV3
from torch_fidelity.interpolate_compat_tensorflow import interpolate_bilinear_2d_like_tensorflow1x
from torchvision import transforms

from qiren.dnnlib.cache import file_sha256
from qiren.metrics import crosscheck
from qiren.metrics.features.spaces import FEATURES


def randomised(network):
    """Weights that keep the signal alive to the last layer, and norms that are not the identity."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                tensor.data += 0.05 * torch.randn_like(tensor)
    return network.eval()


class LikeNvidiasFile(nn.Module):
    """The interface that clean-fid expects of the TorchScript file, around its own PyTorch port."""

    def __init__(self, tensors):
        super().__init__()
        with mock.patch.object(inception_pytorch, "load_state_dict_from_url", return_value=tensors):
            blocks = nn.Sequential(*inception_pytorch.InceptionV3().blocks).eval()
        self.layers = torch.jit.trace(blocks, torch.zeros(1, 3, 299, 299), check_trace=False)

    def forward(self, images, return_features: bool = False):
        # In TensorFlow 1, output pixel i reads the input at i * side / 299.
        side = images.shape[2]
        places = torch.arange(299) * side / 299 * 2 / (side - 1) - 1
        grid = torch.stack(torch.meshgrid(places, places, indexing="xy"), -1)
        grid = grid.expand(len(images), -1, -1, -1)
        resized = functional.grid_sample(images, grid, padding_mode="border", align_corners=True)
        return self.layers((resized - 128) / 128)


@pytest.mark.filterwarnings("ignore:.*(torch.jit|pretrained|weights).*")
@pytest.mark.slow
def test_fid_kid_and_clean_fid_equal_the_libraries(cli, server, tmp_path, monkeypatch):
    with mock.patch("torch.load"), mock.patch.object(nn.Module, "load_state_dict"):
        tensors = randomised(FeatureExtractorInceptionV3("fid", ["2048"], "unread")).state_dict()
    torch.save(tensors, file := io.BytesIO())
    weights = server.publish(FEATURES["inception"].weights.name, file.getvalue())
    monkeypatch.setitem(
        FEATURES, "inception", dataclasses.replace(FEATURES["inception"], weights=weights)
    )
    torch.jit.script(LikeNvidiasFile(tensors)).save(program := tmp_path / "program.pt")

    status, _, log = cli("verify-fid", "--torchscript", program)
    assert status == 1 and "no other TorchScript file is run" in log

    monkeypatch.setattr(crosscheck, "TORCHSCRIPT_SHA256", file_sha256(program))
    status, output, log = cli("verify-fid", "--torchscript", program, "--samples=8")
    assert status == 0, output + log
    *rows, verdict = output.splitlines()
    assert [row.split()[0] for row in rows] == ["fid", "kid", "clean_fid", "fid", "clean_fid"]
    assert "All agree to 0.0001" in verdict
    fid, _, clean_fid, *_ = (float(row.split()[2]) for row in rows)
    assert abs(fid / clean_fid - 1) > 1e-3  # So these weights do tell two resizings apart.
    assert len(server.requests) == 1


@pytest.mark.parametrize("ours", [10.002, float("nan")])
def test_a_disagreement_fails_the_check(cli, tiny_features, monkeypatch, ours):
    rows = [crosscheck.Comparison("fid", "a library", value, 10.0) for value in (ours, 10.0)]
    monkeypatch.setattr(crosscheck, "crosscheck", lambda *_: rows)
    status, output, log = cli("verify-fid")
    assert status == 1 and "differ by more than" in log and "agree" not in output


@pytest.fixture
def two_sets(tmp_path):
    """The folders `reals` and `images` of six 32 px pictures each, as two lists of PIL images."""
    sets = []
    for name, photo in (("reals", data.astronaut()), ("images", data.coffee())):
        (tmp_path / name).mkdir()
        sets.append(
            [Image.fromarray(photo[::4, ::4][n : n + 32, n : n + 32]) for n in range(0, 60, 10)]
        )
        for index, image in enumerate(sets[-1]):
            image.save(tmp_path / name / f"{index}.png")
    return sets


def scores(cli, folder, features, weights, metrics):
    status, output, log = cli(
        *("evaluate", "--data", folder / "reals", "--images", folder / "images", "--json"),
        *("--features", features, "--weights", weights, "--metrics", metrics),
    )
    assert status == 0, log
    return list(json.loads(output)["results"].values())


def frechet(first, second):
    """From the rows themselves, with no covariance matrix."""
    first, second = first.double(), second.double()
    x, y = ((rows - rows.mean(0)) / (len(rows) - 1) ** 0.5 for rows in (first, second))
    spread = x.square().sum() + y.square().sum() - 2 * torch.linalg.matrix_norm(x @ y.T, "nuc")
    return float((first.mean(0) - second.mean(0)).square().sum() + spread)


@torch.no_grad()
@pytest.mark.slow
def test_inception_imagenet_equals_timms(cli, two_sets, tmp_path):
    network = randomised(timm.create_model("inception_v3.tv_in1k"))
    safetensors.torch.save_file(network.state_dict(), weights := tmp_path / "net.safetensors")
    network.reset_classifier(0)
    normalise = transforms.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])

    def tensorflow(image):
        pixels = transforms.PILToTensor()(image)[None].float()
        return interpolate_bilinear_2d_like_tensorflow1x(pixels, (299, 299), align_corners=False)[0]

    def clean(image):
        return transforms.ToTensor()(build_resizer("clean")(np.asarray(image)))

    expected = [
        frechet(*(network(normalise(torch.stack(list(map(resize, s))) / 255)) for s in two_sets))
        for resize in (tensorflow, clean)
    ]
    found = scores(cli, tmp_path, "inception-imagenet", weights, "fid,clean_fid")
    assert found == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
@pytest.mark.slow
@pytest.mark.parametrize("features", ["dinov2-small", "dinov2-small-112"])
def test_dinov2_equals_hugging_faces(cli, two_sets, tmp_path, features):
    from transformers import Dinov2Config, Dinov2Model

    network = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518))
    for parameter in network.eval().parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    network.save_pretrained(tmp_path / "model")

    def prepare(image):
        if features == "dinov2-small":
            x = transforms.ToTensor()(image.resize((224, 224), Image.Resampling.BICUBIC))
        else:
            x = transforms.ToTensor()(image)[None]
            x = torch.nn.functional.interpolate(x, 112, mode="bicubic")[0].clamp(0, 1)
        mean, deviation = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
        return transforms.Normalize(mean, deviation)(x)

    rows = (network(torch.stack(list(map(prepare, s)))).pooler_output for s in two_sets)
    found = scores(cli, tmp_path, features, tmp_path / "model" / "model.safetensors", "fid")
    assert found == pytest.approx([frechet(*rows)], rel=1e-4)


def test_dinov2_large_resamples_its_positions_by_the_published_factor(monkeypatch):
    loaded = {}
    network = SimpleNamespace(load_state_dict=lambda tensors, assign: loaded.update(tensors))
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: network)
    positions = torch.randn(1, 1 + 37 * 37, 4)
    FEATURES["dinov2-large"].build({"pos_embed": positions, "mask_token": torch.zeros(4)})

    centres = 2 * (torch.arange(16) + 0.5) / 16.1 - 1
    grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), 2)[None]
    plane = positions[:, 1:].mT.unflatten(2, (37, 37))
    expected = torch.nn.functional.grid_sample(plane, grid, "bicubic", "border", False)
    torch.testing.assert_close(
        loaded["pos_embed"][:, 1:], expected.flatten(2).mT, atol=1e-4, rtol=0
    )
