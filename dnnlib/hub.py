"""Models on the Hugging Face hub, which are named hf://owner/name."""

import os
import re
from pathlib import Path

from qiren.dnnlib.errors import UserError

_SCHEME = "hf://"
_ADDRESS = re.compile(r"([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.+\.safetensors))?/?")


def is_on_hub(address: object) -> bool:
    return isinstance(address, str) and address.startswith(_SCHEME)


def model_path(address: str | os.PathLike[str], usual_name: str) -> Path:
    """The path itself or, for hf://owner/name[@revision][/file], a copy in the hub's cache."""
    if not is_on_hub(address):
        return Path(address).expanduser()
    if not (found := _ADDRESS.fullmatch(str(address).removeprefix(_SCHEME))):
        raise UserError(
            f"{address} is not of the form hf://owner/name[@revision][/FILE.safetensors]"
        )
    from huggingface_hub import hf_hub_download

    model, revision, file = found[1], found[2], found[3] or usual_name
    try:
        return Path(hf_hub_download(model, file, revision=revision))
    except Exception as error:  # The library, and each transport below it, has its own kinds.
        cause = " ".join(str(error).split())
        raise UserError(f"cannot fetch {file} from {address}: {cause}") from error
