"""The feature spaces that pictures can be compared in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import nn

from qiren.metrics.features import backbones, resizing
from qiren.metrics.features.downloads import Download, HubDownload
from qiren.metrics.protocol import FID_FEATURES

Colour = tuple[float, float, float]

_IMAGENET_CENTRE = (255 * 0.485, 255 * 0.456, 255 * 0.406)
_IMAGENET_SPREAD = (255 * 0.229, 255 * 0.224, 255 * 0.225)


@dataclass(frozen=True, kw_only=True)
class FeatureSpace:
    """A feature network, with its weights and the preparation of its input.

    Pixels in 0..255 enter the network as (pixel - centre) / spread, and `size` numbers leave.
    `version` rises when the same pictures and weights come to give other features.
    """

    weights: Download
    build: Callable[[backbones.Tensors], nn.Module]
    size: int
    resizing: str
    centre: Colour
    spread: Colour
    version: int = 1


def _dinov2(
    variant: str, size: int, commit: str, sha256: str, offset: float = 0.0, version: int = 1
) -> FeatureSpace:
    return FeatureSpace(
        weights=HubDownload.of(f"facebook/dinov2-{variant}", commit, sha256),
        build=partial(backbones.dinov2, f"vit_{variant}_patch14_dinov2", 224, offset=offset),
        size=size,
        version=version,
        resizing=resizing.PILLOW,
        centre=_IMAGENET_CENTRE,
        spread=_IMAGENET_SPREAD,
    )


_SMALL_DINOV2 = _dinov2(
    "small",
    size=384,
    commit="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
_FID_FILE = "weights-inception-2015-12-05-6726825d.pth"

FEATURES = {
    FID_FEATURES: FeatureSpace(
        weights=Download(
            name=_FID_FILE,
            url=f"https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/{_FID_FILE}",
            sha256="6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
        ),
        build=backbones.fid_inception,
        size=2048,
        resizing=resizing.TENSORFLOW,
        centre=(128, 128, 128),
        spread=(128, 128, 128),
    ),
    "inception-imagenet": FeatureSpace(
        weights=HubDownload.of(
            "timm/inception_v3.tv_in1k",
            commit="393d84cc85c467d8fbc0dc81a65c04e87a32572c",
            sha256="9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
        ),
        build=backbones.imagenet_inception,
        size=2048,
        resizing=resizing.TENSORFLOW,
        centre=(127.5, 127.5, 127.5),
        spread=(127.5, 127.5, 127.5),
    ),
    "resnet18": FeatureSpace(
        weights=HubDownload.of(
            "timm/resnet18.a1_in1k",
            commit="491b427b45c94c7fb0e78b5474cc919aff584bbf",
            sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        ),
        build=backbones.resnet18,
        size=512,
        resizing=resizing.TORCH,
        centre=_IMAGENET_CENTRE,
        spread=_IMAGENET_SPREAD,
    ),
    "dinov2-small": _SMALL_DINOV2,
    "dinov2-small-112": replace(
        _SMALL_DINOV2,
        build=partial(backbones.dinov2, "vit_small_patch14_dinov2", 112),
        resizing=resizing.TORCH_112,
    ),
    "dinov2-large": _dinov2(
        "large",
        size=1024,
        commit="47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
        sha256="399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23",
        offset=0.1,  # As in the published FD-DINOv2, whose code is dgm-eval.
        version=2,
    ),
}
