"""A generator as an ONNX file, from latents to pictures of one size."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import with_flags
from qiren.dnnlib.media.pictures import reduction
from qiren.networks.gan.frontends import Frontend
from qiren.networks.gan.generator import GeneratorModule, build_generator, one_hot
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.rendering import View
from qiren.networks.gan.sampling import for_each_layer
from qiren.networks.storage import rebuild
from qiren.torch_utils.onnx_files import write_onnx
from qiren.torch_utils.pixels import to_uint8

_MAX_PIXELS = 2048**2
_MAX_FEATURES = 2**28  # An ONNX file holds 2 GiB.


def write_generator(
    path: Path, generator: GeneratorModule, view: View, trunc: float, metadata: Mapping[str, str]
) -> None:
    """Its input z is a seed's random numbers: the latent, and then any noise. It has no shots."""
    config = with_flags(generator.config, {"shots": 0})
    network = rebuild(lambda: build_generator(config), generator.state_dict())
    dense = view.as_dense_as(config.resolution)
    frontends, width = list[Frontend](), 1
    if isinstance(network, InrGenerator):
        frontends = network.all_frontends()
        width = 1 if network.has_lattices else network.config.frontend.width
    if dense.width * dense.height > (limit := min(_MAX_PIXELS, _MAX_FEATURES // width)):
        raise UserError(f"an ONNX file of this generator takes up to {limit:,} pixels")
    shrinking = [
        (axis, torch.tensor(reduction(side, smaller)))
        for axis, side, smaller in ((2, dense.width, view.width), (1, dense.height, view.height))
        if smaller < side
    ]

    def draw(z: Tensor, classes: Tensor | None = None) -> Tensor:
        c = None
        if classes is not None:  # Looking them up makes the runtime refuse a number out of range.
            c = one_hot(torch.arange(network.c_dim).index_select(0, classes), network.c_dim)
        w = network.mapping.style(z[:, : network.z_dim], c, trunc)
        noise = z[:, network.z_dim :] if config.noise_size else None
        ws = for_each_layer(network, w)
        pictures = to_uint8(network.synthesis(ws, (dense.width, dense.height), noise))
        for axis, matrix in shrinking:  # Rounded after each axis, as Pillow does.
            levels = pictures.movedim(axis, 3).float() @ matrix.T
            pictures = (levels + 0.5).clamp(0, 255).to(torch.uint8).movedim(3, axis)
        return pictures

    examples = {"z": torch.zeros(2, network.z_dim + config.noise_size)}
    examples |= {"class": torch.zeros(2, dtype=torch.int64)} if network.c_dim else {}
    for frontend in frontends:
        _remember_features(frontend)
    with torch.no_grad():
        draw(*(x[:1] for x in examples.values()))
    write_onnx(path, network, draw, examples, "pictures", metadata)


def _remember_features(frontend: Frontend) -> None:
    """Make it repeat its first answer, which is the same for every picture, as a constant."""
    compute, kept = frontend.forward, list[Tensor]()

    def forward(coordinates: Tensor) -> Tensor:
        if not kept:
            kept.append(compute(coordinates).contiguous())
        return kept[0]

    frontend.forward = forward  # type: ignore[method-assign]
