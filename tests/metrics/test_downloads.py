"""Fetching weights, from a server on loopback that stands in for GitHub and for the hub."""

import hashlib
import threading
from pathlib import Path

import huggingface_hub
import pytest
import torch

from qiren.dnnlib.errors import UserError
from qiren.metrics.features import downloads
from qiren.metrics.features.spaces import FEATURES

CONTENT = bytes(range(256)) * 1000
SHA256, COMMIT = hashlib.sha256(CONTENT).hexdigest(), "c" * 40


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def on_mirror(server, monkeypatch):
    """What setting HF_ENDPOINT does, and a model that is there."""

    def answer(request):
        request.send_response(200)
        headers = {"Content-Length": len(CONTENT), "ETag": SHA256, "X-Repo-Commit": COMMIT}
        for header in headers.items():
            request.send_header(*header)
        request.end_headers()
        if request.command == "GET":
            request.wfile.write(CONTENT)

    endpoint = server.publish("", b"").url.rstrip("/")
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    for revision in (COMMIT, "main"):
        server.files[f"owner/net/resolve/{revision}/model.safetensors"] = answer
    return downloads.HubDownload.of("owner/net", COMMIT, SHA256)


def test_every_file_is_pinned_by_its_whole_hash():
    assert {len(space.weights.sha256) for space in FEATURES.values()} == {64}


def test_a_file_is_downloaded_once_to_where_torch_fidelity_keeps_it(server, private_cache):
    download = server.publish("net.pth", CONTENT)
    path = Path(torch.hub.get_dir(), "checkpoints", "net.pth")
    assert download.fetch() == download.fetch() == path
    assert path.read_bytes() == CONTENT
    assert (files_in(private_cache), server.requests) == ([path], ["/net.pth"])


def test_a_copy_in_our_cache_needs_no_network(server, private_cache):
    download, path = server.publish("net.pth", CONTENT), private_cache / "weights" / "net.pth"
    path.parent.mkdir()
    path.write_bytes(CONTENT)
    assert download.fetch() == path and not server.requests


def test_a_mirror_of_the_hub_serves_and_a_damaged_copy_is_replaced(on_mirror):
    path = on_mirror.fetch()
    assert path.read_bytes() == CONTENT
    path.resolve().chmod(0o644)
    path.write_bytes(CONTENT[::-1])
    assert on_mirror.fetch().read_bytes() == CONTENT


def test_offline_only_what_other_programs_have_fetched_is_used(on_mirror, server, monkeypatch):
    theirs = huggingface_hub.hf_hub_download("owner/net", "model.safetensors")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    server.requests.clear()
    assert on_mirror.fetch().samefile(theirs)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        server.publish("net.pth", CONTENT).fetch()
    assert not server.requests


def test_a_redirect_is_followed(server):
    def redirect(request):
        request.send_response(302)
        request.send_header("Location", "/storage")
        request.end_headers()

    download = server.publish("net.pth", CONTENT)
    server.files |= {"net.pth": redirect, "storage": CONTENT}
    assert download.fetch().read_bytes() == CONTENT


def test_a_damaged_copy_is_replaced_or_never_used(server):
    download = server.publish("net.pth", CONTENT)
    download.fetch().write_bytes(CONTENT[:-1])
    assert download.fetch().read_bytes() == CONTENT

    download.fetch().write_bytes(CONTENT[:-1])
    server.files.clear()
    with pytest.raises(UserError, match=r"net\.pth is needed"):
        download.fetch()


def cut_short(request):
    request.send_response(200)
    request.send_header("Content-Length", len(CONTENT))
    request.end_headers()
    request.wfile.write(CONTENT[:100_000])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "404"),
        (b"<html>Sign in to this network</html>", "invalid hash"),
        (cut_short, "invalid hash"),
        (lambda request: None, "closed connection"),
    ],
)
def test_a_failure_leaves_nothing_and_says_what_to_do(server, private_cache, answer, cause):
    download = server.publish("net.pth", CONTENT)
    server.files["net.pth"] = answer
    with pytest.raises(UserError, match=cause) as failure:
        download.fetch()
    assert download.url in str(failure.value)
    assert str(private_cache / "weights" / "net.pth") in str(failure.value)
    assert not files_in(private_cache)


def test_a_silent_server_is_given_up_on(server, monkeypatch):
    download, released = server.publish("net.pth", CONTENT), threading.Event()
    server.files["net.pth"] = lambda request: released.wait(20)
    monkeypatch.setattr(downloads, "_SECONDS_OF_SILENCE", 0.1)
    with pytest.raises(UserError, match="timed out"):
        download.fetch()
    released.set()
