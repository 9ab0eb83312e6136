"""Hash-checked files of weights, from the caches of Hugging Face and torch.hub or through them."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError

import torch

from qiren.dnnlib.cache import cache_folder, file_sha256
from qiren.dnnlib.errors import UserError

_SECONDS_OF_SILENCE = 10.0


@dataclass(frozen=True, kw_only=True)
class Download:
    """A file at a plain address, which torch.hub fetches and keeps under its `name`."""

    name: str
    url: str
    sha256: str

    def fetch(self) -> Path:
        """A copy with the right hash. One that the user has put into our cache comes first."""
        by_hand = cache_folder() / "weights" / self.name
        if self._is_at(by_hand):
            return by_hand
        try:
            for again in (False, True):  # A cache may hold a damaged copy.
                if self._is_at(path := self._get(again)):
                    return path
            raise UserError(f"what arrived does not have the SHA-256 {self.sha256[:8]}...")
        except Exception as error:  # Each library, and each transport below it, has its own kinds.
            if isinstance(error, HTTPError):  # It holds its connection open.
                error.close()
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"{self.name} is needed, and downloading it failed ({cause}). "
                f"Get it from {self.url} and save it as {by_hand}"
            ) from error

    def _get(self, again: bool) -> Path:
        from huggingface_hub import constants

        path = Path(torch.hub.get_dir(), "checkpoints", self.name)
        if again or not path.is_file():
            if constants.HF_HUB_OFFLINE:
                raise UserError("HF_HUB_OFFLINE is set")
            path.parent.mkdir(parents=True, exist_ok=True)
            with _timing_out():
                torch.hub.download_url_to_file(self.url, str(path), self.sha256)
        return path

    def _is_at(self, path: Path) -> bool:
        return path.is_file() and file_sha256(path) == self.sha256


@dataclass(frozen=True, kw_only=True)
class HubDownload(Download):
    """The weights of a model on the Hugging Face hub, at one commit."""

    model: str
    commit: str

    @classmethod
    def of(cls, model: str, commit: str, sha256: str) -> "HubDownload":
        url = f"https://huggingface.co/{model}/resolve/{commit}/model.safetensors"
        name = f"{model.split('/')[1]}.safetensors"
        return cls(name=name, url=url, sha256=sha256, model=model, commit=commit)

    def _get(self, again: bool) -> Path:
        from huggingface_hub import hf_hub_download

        file = "model.safetensors"
        return Path(hf_hub_download(self.model, file, revision=self.commit, force_download=again))


@contextmanager
def _timing_out() -> Iterator[None]:
    """Give new sockets a timeout within the block.

    torch.hub sets no limit, and would wait for ever on a server that falls silent.
    """
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SECONDS_OF_SILENCE)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
