"""The user's cache, whose entries are known by their hashes."""

import hashlib
import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    chosen = os.environ.get("QIREN_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("qiren")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
