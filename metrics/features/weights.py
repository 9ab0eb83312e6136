"""Finding a feature network's weights, and reading them without running any code in the file."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from qiren.dnnlib.cache import file_sha256
from qiren.dnnlib.errors import UserError
from qiren.metrics.features.backbones import Tensors
from qiren.metrics.features.spaces import FEATURES
from qiren.metrics.protocol import FID_FEATURES

# NVIDIA's inception-2015-12-05.pt, which StyleGAN and clean-fid use. It is a program.
TORCHSCRIPT_SHA256 = "f58cb9b6ec323ed63459aa4fb441fe750cfe39fafad6da5cb504a16f19e958f4"
_MAX_BYTES = 2**31


@dataclass(frozen=True, kw_only=True)
class Weights:
    """A feature network's file of weights, and the precision to run it in.

    With `bf16`, the network computes in bfloat16, which gives slightly other features.
    """

    features: str
    path: Path
    sha256: str
    bf16: bool = False

    @property
    def official(self) -> bool:
        return FEATURES[self.features].weights.sha256 == self.sha256

    @property
    def version(self) -> int:
        return FEATURES[self.features].version

    @property
    def label(self) -> str:
        """The label of these features in a result's name."""
        custom = "" if self.official else f"-custom-{self.sha256[:8]}"
        return self.features + custom + "-bf16" * self.bf16

    @property
    def key(self) -> str:
        """The cache key, which with `version` covers what decides the features."""
        return self.sha256 + "-bf16" * self.bf16

    def read(self) -> Tensors:
        # The official file is known by its hash, whatever it has been renamed to.
        name = FEATURES[self.features].weights.name if self.official else self.path.name
        try:
            if name.endswith(".safetensors"):
                stored = safetensors.torch.load_file(self.path)
            else:
                with self.path.open("rb") as file, warnings.catch_warnings(action="ignore"):
                    stored = torch.load(file, "cpu", weights_only=True)  # noqa: TID251
            return {str(key): tensor.detach().float() for key, tensor in stored.items()}
        except Exception as error:  # The unpickler raises many kinds on damaged bytes.
            raise self.refusal("it is cut short, or is not a plain file of tensors") from error

    def refusal(self, cause: str) -> UserError:
        url = FEATURES[self.features].weights.url
        return UserError(f"cannot use {self.path}: {cause}. --features {self.features} needs {url}")


def find_weights(features: str, file: Path | None) -> Weights:
    """The given file or else the official one, which is downloaded once."""
    if file is None:
        download = FEATURES[features].weights
        try:
            return Weights(features=features, path=download.fetch(), sha256=download.sha256)
        except UserError as error:
            raise UserError(f"{error}, or pass it with --weights") from error
    if not file.is_file():
        raise UserError(f"there is no weights file at {file}")
    if file.stat().st_size > _MAX_BYTES:
        raise UserError(f"{file} is larger than the 2 GiB that weights may have")

    weights = Weights(features=features, path=file, sha256=file_sha256(file))
    if weights.sha256 == TORCHSCRIPT_SHA256 and features == FID_FEATURES:
        raise weights.refusal("it is the TorchScript version, which holds code")
    for other, space in FEATURES.items():
        if not weights.official and space.weights.sha256 == weights.sha256:
            raise weights.refusal(f"these are the weights of --features {other}")
    return weights
