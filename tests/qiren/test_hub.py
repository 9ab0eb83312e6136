"""Folders for the hub, and models from a stand-in for it on loopback."""

import hashlib
import json

import huggingface_hub
import numpy as np
import pytest
from PIL import Image

import qiren
from qiren import pretrained
from qiren.networks.gan.model_file import save_generator


@pytest.fixture
def upload(server, monkeypatch):
    """Does what setting HF_ENDPOINT does, and puts a file into the repository owner/faces."""
    endpoint = server.publish("", b"").url.rstrip("/")
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    def put(file, name="generator.safetensors", revision="main"):
        content = file.read_bytes()
        digest = hashlib.sha256(content).hexdigest()

        def answer(request):
            request.send_response(200)
            headers = {"Content-Length": len(content), "ETag": digest, "X-Repo-Commit": digest[:40]}
            for header in headers.items():
                request.send_header(*header)
            request.end_headers()
            request.wfile.write(content * (request.command == "GET"))

        for place in (revision, digest[:40]):
            server.files[f"owner/faces/resolve/{place}/{name}"] = answer

    return put


def test_an_exported_run_comes_back_from_the_hub_with_its_scores_and_terms(
    cli, upload, tiny_features, tmp_path, photos
):
    tiny = {"latent_size": 8, "hidden": (8,), "discriminator_width": 8, "batch": 8}
    run, folder = (
        qiren.train(photos, tmp_path / "run", resolution=16, kimg=0.008, **tiny),
        tmp_path / "hub",
    )
    ((name, score),) = qiren.evaluate(run.path, features="resnet18", samples=8).items()
    flags = "--format=hub", "--license=cc-by-4.0", "--trained-on=Our photos", "--outdir", folder
    assert cli("export", "--network", run.path, *flags)[0] == 0
    assert "already holds" in cli("export", "--network", run.path, *flags)[2]

    card = huggingface_hub.ModelCard.load(folder / "README.md")
    assert (card.data.license, card.data.library_name) == ("cc-by-4.0", "qiren")
    assert f"| {name} | {score:.4g} |" in card.text.replace("\\", "") and "Our photos" in card.text
    assert not any(bytes(tmp_path) in file.read_bytes() for file in folder.iterdir())
    samples = np.asarray(Image.open(folder / "samples.png"))
    np.testing.assert_allclose(
        samples[:128, 128:256], run.generator.generate(1, size=128)[0], atol=1
    )

    upload(folder / "generator.safetensors")
    assert qiren.load("hf://owner/faces").module.is_copy_of(run.generator.module)
    info = json.loads(cli("info", "--network=hf://owner/faces", "--json")[1])
    assert (info["scores"], info["training"]["licence"]) == ({name: score}, "cc-by-4.0")
    again = qiren.evaluate("hf://owner/faces", photos, features="resnet18", samples=8)
    assert again == {name: pytest.approx(score)}


def test_a_revision_and_a_file_can_be_named_and_the_cache_serves_offline(
    upload, model_file, server, monkeypatch
):
    upload(model_file, "old/best.safetensors", "v1")
    address = "hf://owner/faces@v1/old/best.safetensors"
    assert qiren.load(address).module.is_copy_of(qiren.load(model_file).module)
    server.requests.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert qiren.load(address).resolution == 32 and not server.requests


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://faces", "not of the form"),
        ("hf://owner/faces/model.pkl", "not of the form"),
        ("hf://owner/other", "cannot fetch generator.safetensors from hf://owner/other"),
        ("hf://owner/faces", "not a safetensors file"),
    ],
)
def test_a_wrong_address_gets_one_line(cli, upload, photos, tmp_path, address, cause):
    upload(photos / "0.png")
    status, _, log = cli("generate", "--network", address, "--seeds=0", "--outdir", tmp_path / "o")
    assert status != 0 and cause in log.splitlines()[-1] and "Traceback" not in log


def test_the_built_in_generator_keeps_its_terms(cli, tmp_path):
    flags = "export", "--format=hub", "--outdir", tmp_path
    assert "has its terms already" in cli(*flags, "--license=mit")[2]
    assert cli(*flags)[0] == 0
    assert "non-commercial research only" in (tmp_path / "README.md").read_text()
    assert (tmp_path / "LICENSE").read_text() == pretrained.FILE.with_name("LICENSE").read_text()


def test_a_models_own_text_stays_text_in_its_card(cli, make_generator, tmp_path):
    classes = {"cond": True, "classes": ("<img src=x>", "a|b\n# c"), "class_counts": (1, 1)}
    save_generator(tmp_path / "g.safetensors", make_generator(**classes), {})
    flags = "--network", tmp_path / "g.safetensors", "--outdir", tmp_path / "hub"
    assert cli("export", "--format=hub", *flags)[0] == 0
    card = (tmp_path / "hub" / "README.md").read_text()
    assert r"| Classes | \<img src=x\>, a\|b \# c |" in card and "No licence is stated" in card
