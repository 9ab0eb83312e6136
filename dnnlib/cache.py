"""The user's cache, and hash-checked downloads into it."""

import hashlib
import os
import threading
import urllib.request
from concurrent.futures import Future
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError, URLError

import platformdirs

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write

_SECONDS_TO_ANSWER = 8.0
_SECONDS_OF_STALL = 30.0


def cache_folder() -> Path:
    chosen = os.environ.get("QIREN_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("qiren")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True, kw_only=True)
class Download:
    """`sha256` is the hash, or as much of its start as the publisher states."""

    name: str
    url: str
    sha256: str

    @property
    def path(self) -> Path:
        return cache_folder() / "weights" / self.name

    def matches(self, sha256: str) -> bool:
        return sha256.startswith(self.sha256)

    def fetch(self) -> str:
        """See that the right file is at `path`, and give its whole hash."""
        present = self.path.is_file()
        if present and self.matches(sha256 := file_sha256(self.path)):
            return sha256
        try:
            return self._download()
        except (OSError, HTTPException, UserError) as error:
            cause = error.reason if type(error) is URLError else error
            raise UserError(
                f"{self.name} is {'damaged' if present else 'needed'}, and downloading it failed "
                f"({cause}). Get it from {self.url} and save it as {self.path}"
            ) from error

    def _download(self) -> str:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        style = {"unit_scale": True, "delay": 0, "leave": True}  # No download goes unseen.
        with (
            _open(self.url) as response,
            progress_bar(f"Downloading {self.name}", response.length, "B", **style) as bar,
            atomic_write(self.path, durable=True) as file,
        ):
            while chunk := response.read(2**16):
                file.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
            if not self.matches(digest.hexdigest()):
                raise UserError(f"what arrived does not have the SHA-256 {self.sha256[:8]}...")
        return digest.hexdigest()


def _open(url: str) -> HTTPResponse:
    # urlopen's timeout starts anew for each of a host's addresses and does not cover the name
    # lookup, so behind a firewall that drops packets it would wait for minutes.
    response: Future[HTTPResponse] = Future()

    def connect() -> None:
        try:
            response.set_result(urllib.request.urlopen(url, timeout=_SECONDS_OF_STALL))
        except Exception as error:
            if isinstance(error, HTTPError):  # It holds its connection open.
                error.close()
            response.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    try:
        return response.result(_SECONDS_TO_ANSWER)
    except TimeoutError:
        raise UserError(f"no answer in {_SECONDS_TO_ANSWER:g} s") from None
