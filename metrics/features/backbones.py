"""The libraries' networks, filled with given tensors and cut off at their features."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from qiren.dnnlib.errors import needing_extra

Tensors = dict[str, Tensor]

# From the names in Hugging Face's file to timm's.
_DINOV2_NAMES = {
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


class MisfitError(Exception):
    """The error for tensors that are not this network's."""


@contextmanager
def _fitting() -> Iterator[None]:
    # Imports stay outside: a broken torchvision raises RuntimeError too.
    try:
        yield
    except (RuntimeError, KeyError, IndexError) as error:
        raise MisfitError from error


def fid_inception(tensors: Tensors) -> nn.Module:
    """torch-fidelity's port of the 2015-12-05 TensorFlow graph."""
    from torch_fidelity import FeatureExtractorInceptionV3

    # It unpickles whatever it is given, so it gets a copy that holds only tensors.
    copy = io.BytesIO()
    torch.save(tensors, copy)
    copy.seek(0)
    with _fitting():
        return _pooled(FeatureExtractorInceptionV3("fid", ["2048"], copy))


def imagenet_inception(tensors: Tensors) -> nn.Module:
    from torchvision.models import Inception3

    network = Inception3(aux_logits=False, init_weights=False)
    with _fitting():
        network.load_state_dict(tensors)
    return _pooled(network.eval())


def _pooled(inception: nn.Module) -> nn.Module:
    """The layers before the classifier, without the library's resizing."""
    for block in list(inception.modules()):
        conv, norm = getattr(block, "conv", None), getattr(block, "bn", None)
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            block.conv, block.bn = nn.utils.fuse_conv_bn_eval(conv, norm), nn.Identity()
    layers = [layer for name, layer in inception.named_children() if name != "fc"]
    return nn.Sequential(*layers, nn.Flatten())


def resnet18(tensors: Tensors) -> nn.Module:
    from torchvision.models import resnet18

    network = resnet18()
    with _fitting():
        network.load_state_dict(tensors)
    network.fc = nn.Identity()
    return network


def dinov2(architecture: str, side: int, tensors: Tensors, offset: float = 0.0) -> nn.Module:
    """timm's transformer at `side` px. It gives the class token after the last LayerNorm.

    The positions are resampled as if there were `offset` more patches along a side.
    """
    with needing_extra("dinov2", "DINOv2"):
        import timm

    with torch.device("meta"):
        network = timm.create_model(architecture, img_size=side, num_classes=0)
    with _fitting():
        network.load_state_dict(_dinov2_for_timm(tensors, side // 14, offset), assign=True)
    return network


def _dinov2_for_timm(tensors: Tensors, across: int, offset: float) -> Tensors:
    names = re.compile("|".join(map(re.escape, _DINOV2_NAMES)))
    renamed = {
        names.sub(lambda match: _DINOV2_NAMES[match[0]], name): tensor
        for name, tensor in tensors.items()
    }
    del renamed["mask_token"]
    for query in [name for name in renamed if ".query." in name]:
        parts = [renamed.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        renamed[query.replace("query", "qkv")] = torch.cat(parts)

    # The position embedding was learned for 37 x 37 patches. timm's resampling would antialias it.
    token, patches = renamed["pos_embed"].split([1, 37 * 37], dim=1)
    size, factor = (None, (across + offset) / 37) if offset else (across, None)
    resampled = functional.interpolate(patches.mT.unflatten(2, (37, 37)), size, factor, "bicubic")
    renamed["pos_embed"] = torch.cat([token, resampled.flatten(2).mT], dim=1)
    return renamed
