import hashlib
import threading

import pytest

from qiren.dnnlib import cache
from qiren.dnnlib.errors import UserError

CONTENT = bytes(range(256)) * 1000


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_file_is_downloaded_once(server, private_cache, capsys):
    download = server.publish("net.pth", CONTENT)
    assert download.fetch() == download.fetch() == hashlib.sha256(CONTENT).hexdigest()
    assert download.path.read_bytes() == CONTENT
    assert files_in(private_cache) == [download.path]
    assert server.requests == ["/net.pth"]
    assert "Downloading net.pth: 100%" in capsys.readouterr().err


def test_a_redirect_is_followed(server):
    def redirect(request):
        request.send_response(302)
        request.send_header("Location", "/storage")
        request.end_headers()

    download = server.publish("net.pth", CONTENT)
    server.files |= {"net.pth": redirect, "storage": CONTENT}
    download.fetch()
    assert download.path.read_bytes() == CONTENT


def test_a_damaged_copy_is_replaced_or_named(server):
    download = server.publish("net.pth", CONTENT)
    download.fetch()
    download.path.write_bytes(CONTENT[:-1])
    download.fetch()
    assert download.path.read_bytes() == CONTENT

    download.path.write_bytes(CONTENT[:-1])
    server.files.clear()
    with pytest.raises(UserError, match=r"net\.pth is damaged"):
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
        (b"<html>Sign in to this network</html>", "SHA-256"),
        (cut_short, "SHA-256"),
        (lambda request: None, "closed connection"),
    ],
)
def test_a_failure_leaves_nothing_and_says_what_to_do(server, private_cache, answer, cause):
    download = server.publish("net.pth", CONTENT)
    server.files["net.pth"] = answer
    with pytest.raises(UserError, match=cause) as failure:
        download.fetch()
    assert download.url in str(failure.value) and str(download.path) in str(failure.value)
    assert not files_in(private_cache)


def test_a_silent_server_is_given_up_on(server, monkeypatch):
    download, released = server.publish("net.pth", CONTENT), threading.Event()
    server.files["net.pth"] = lambda request: released.wait(20)
    monkeypatch.setattr(cache, "_SECONDS_TO_ANSWER", 0.1)
    with pytest.raises(UserError, match="no answer"):
        download.fetch()
    released.set()
