import json
import pickle  # noqa: TID251

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import qiren
from qiren.dnnlib.errors import UserError
from qiren.networks import storage
from qiren.networks.gan.config import FRONTENDS
from qiren.networks.gan.model_file import load_generator, save_generator


def read(path):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["qiren"])
    return header, safetensors.torch.load(path.read_bytes())


@pytest.mark.parametrize("frontend", FRONTENDS)
def test_a_saved_generator_comes_back_whole(tmp_path, make_generator, frontend):
    generator = make_generator(frontend, rank=None, channels=1, activation="sine", resolution=20)
    save_generator(tmp_path / "generator.safetensors", generator, {})
    loaded = load_generator(tmp_path)
    z = torch.randn(2, 16)
    assert loaded.config == generator.config
    assert torch.equal(loaded.mapping.w_avg, generator.mapping.w_avg)
    assert torch.equal(loaded(z), generator(z))


def test_the_header_states_version_kind_and_config(model_file):
    header, _ = read(model_file)
    assert (header["format_version"], header["kind"]) == (1, "inr-generator")
    assert header["config"]["frontend"]["circuit"]["qubits"] == 2


def test_loading_leaves_the_callers_random_numbers_alone(model_file):
    before = torch.get_rng_state()
    load_generator(model_file)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda header, _: header.update(format_version=8), "format 8 .* upgrade"),
        (lambda header, _: header.update(kind="signal"), "kind 'signal'"),
        (lambda header, _: header.pop("config"), "header is damaged"),
        (lambda header, _: header["config"].update(rank=10**9), "rank must be"),
        (lambda header, _: header["config"]["frontend"].update(name="gabor"), "not 'gabor'"),
        (lambda header, _: header["config"].update(latent_size=1024), "larger generator than"),
        (lambda header, _: header.update(config=[]), "header is damaged"),
        (lambda header, _: header.update(training=7), "header is damaged"),
        (lambda _, tensors: tensors.update(mean_style=torch.ones(16).int()), "holds torch.int32"),
        (lambda _, tensors: tensors.pop("layers.0.bias"), "layers.0.bias is missing"),
        (lambda _, tensors: tensors.update(extra=torch.ones(1)), "'extra' does not belong"),
        (lambda _, tensors: tensors.update(mean_style=torch.ones(1)), "w_avg has shape"),
        (lambda _, tensors: tensors["mean_style"].fill_(torch.nan), "w_avg .* not finite"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(model_file, damage, cause):
    header, tensors = read(model_file)
    damage(header, tensors)
    safetensors.torch.save_file(tensors, model_file, {"qiren": json.dumps(header)})
    with pytest.raises(UserError, match=f"generator.safetensors.*{cause}"):
        load_generator(model_file)


def test_cut_and_foreign_files_are_refused(model_file):
    for content, cause in (
        (model_file.read_bytes()[:-10], "cut short"),
        (b"", "cut short"),
        (safetensors.torch.save({"x": torch.ones(1)}), "not a QIREN model"),
    ):
        model_file.write_bytes(content)
        with pytest.raises(UserError, match=cause):
            load_generator(model_file)


@pytest.mark.parametrize(("name", "limit"), [("MAX_MODEL_BYTES", 999), ("MAX_CHECKPOINT_BYTES", 9)])
def test_a_file_past_the_limit_is_refused(model_file, monkeypatch, name, limit):
    monkeypatch.setattr(storage, name, limit)
    with pytest.raises(UserError, match="the limit is"):
        load_generator(model_file)


def test_a_pickle_is_not_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "network.pkl").write_bytes(pickle.dumps(MakesAFile()))
    with pytest.raises(UserError, match=r"pickles are never read.*StyleGAN"):
        load_generator(tmp_path / "network.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["stylegan2", "circuit-series"])
def test_the_controls_of_format_1_give_their_pictures(repository, within_a_level, name):
    file = repository / "tests" / "fixtures" / f"format1-{name}.safetensors"
    with Image.open(file.with_suffix(".png")) as expected:
        within_a_level(np.hstack(qiren.load(file).generate(range(3))), expected)
