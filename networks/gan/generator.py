"""The interface of generators, and the mapping network that they all share."""

import hashlib
import json
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_integer
from qiren.networks.gan.config import GENERATORS, GeneratorConfig
from qiren.networks.layers import Dense
from qiren.torch_utils.devices import check_shape
from qiren.torch_utils.grids import pixel_grid

Seed = int | tuple[int, int]  # A pair has latents that no single number has.

MAX_SIDE = 16384
_LATENTS_FOR_W_AVG = 8192

register_generator = GENERATORS.register


class MappingNetwork(nn.Sequential):
    """The network from a latent z to a style w. `w_avg` is the centre of truncation."""

    w_avg: Tensor

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config, size = config, config.latent_size
        for _ in range(config.mapping_layers):
            self.append(Dense(size, size, activate=True, lr_scale=config.mapping_lr_scale))
        self.register_buffer("w_avg", torch.zeros(size))

    def forward(self, z: Tensor, truncation_psi: float = 1) -> Tensor:
        """Styles for every layer, (N, num_ws, w_dim), from latents, (N, z_dim)."""
        check_shape("z", z, None, self.config.latent_size)
        w = self.style(z.to(self.w_avg), truncation_psi)
        return w[:, None].repeat(1, self.config.num_ws, 1)

    def style(self, z: Tensor, truncation_psi: float = 1) -> Tensor:
        """The one style of each latent: (N, w_dim)."""
        w = _unit_variance(z)
        for layer in self:
            w = layer(w)
        return w if truncation_psi == 1 else self.w_avg.lerp(w, truncation_psi)

    @torch.no_grad()
    def update_w_avg(self) -> None:
        """Measure the centre of truncation for the present weights."""
        shape = (_LATENTS_FOR_W_AVG, self.config.latent_size)
        z = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
        self.w_avg.copy_(self.style(z.to(self.w_avg)).mean(0))


class GeneratorModule(nn.Module):
    """The base of generators, in StyleGAN's manner: `mapping` gives styles to `synthesis`.

    A subclass defines `colours` if it is a function of coordinates, and otherwise `images`.
    Either must depend on its arguments alone: not on the batch, on chance or on train/eval mode.
    """

    Config: ClassVar[type[GeneratorConfig]] = GeneratorConfig

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config = config
        self.z_dim = self.w_dim = config.latent_size
        self.num_ws = config.num_ws
        self.img_resolution, self.img_channels = config.resolution, config.channels
        self.mapping = MappingNetwork(config)
        self.register_state_dict_post_hook(_store_w_avg)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_restore_w_avg)  # type: ignore[no-untyped-call]

    def forward(self, z: Tensor, truncation_psi: float = 1) -> Tensor:
        return self.synthesis(self.mapping(z, truncation_psi))

    def synthesis(
        self, ws: Tensor, size: int | tuple[int, int] | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """Images, (N, channels, height, width), from styles, (N, num_ws, w_dim).

        Black is -1 and white is 1, and nothing is clipped. `size` is a side or (width, height).
        `noise` is (N, noise_size), and by default that of seed 0.
        """
        check_shape("ws", ws, None, self.num_ws, self.w_dim)
        size = self.img_resolution if size is None else size
        width, height = size if isinstance(size, tuple | list) else (size, size)
        if noise is None and self.config.noise_size:
            noise = self.noise([0]).to(ws).expand(len(ws), -1)
        if (width, height) != (self.img_resolution,) * 2:
            self.check_takes_coordinates("another size")
            for side in (width, height):
                check_integer("size", side, 1, MAX_SIDE)
        if not self.takes_coordinates:
            return self.images(ws, noise)
        grid = pixel_grid(width, height, ws.device).to(ws.dtype)
        return self.colours(ws, grid, noise).unflatten(2, (height, width))

    def colours(self, ws: Tensor, coordinates: Tensor, noise: Tensor | None = None) -> Tensor:
        """Each picture at the same (points, 2) coordinates: (N, channels, points)."""
        raise UserError(f"the {self.config.name} generator takes no coordinates")

    def images(self, ws: Tensor, noise: Tensor | None) -> Tensor:
        """Whole pictures at the training size: (N, channels, side, side)."""
        raise UserError(f"the {self.config.name} generator must define colours or images")

    def lr_scales(self) -> dict[str, float]:
        """Factors of the learning rate, by the names of submodules. SOAP leaves those to Adam."""
        return {}

    def after_update(self) -> None:
        """Change the weights in place after each step of training, as to keep them in a range."""

    @property
    def takes_coordinates(self) -> bool:
        return type(self).colours is not GeneratorModule.colours

    def check_takes_coordinates(self, purpose: str) -> None:
        if not self.takes_coordinates:
            raise UserError(
                f"{purpose} needs a generator that takes coordinates, and this one "
                f"({self.config.name}) draws whole pictures of {self.img_resolution} px"
            )

    def noise(self, seeds: Sequence[Seed]) -> Tensor:
        """The numbers that follow each seed's z: (seeds, noise_size)."""
        return latents(seeds, self.z_dim + self.config.noise_size)[:, self.z_dim :].to(self.device)

    @property
    def device(self) -> torch.device:
        return self.mapping.w_avg.device

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def sha256(self) -> str:
        """The hash of its settings and tensors."""
        digest = hashlib.sha256(json.dumps(self.config.to_json(shortest=True)).encode())
        for _, tensor in sorted(self.state_dict().items()):
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def is_copy_of(self, other: "GeneratorModule") -> bool:
        if self is other or self.config != other.config:
            return self is other
        pairs = zip(self.state_dict().values(), other.state_dict().values(), strict=True)
        return all(torch.equal(own, others.to(own)) for own, others in pairs)


def build_generator(config: GeneratorConfig) -> GeneratorModule:
    return GENERATORS.find(config.architecture)(config)


def latents(seeds: Sequence[Seed], latent_size: int) -> Tensor:
    """Each seed's z, by StyleGAN's convention: (seeds, latent_size)."""
    rows = np.empty((len(seeds), latent_size), np.float32)
    random = np.random.RandomState()  # Making one takes far longer than seeding it again.
    for row, seed in zip(rows, seeds, strict=True):
        random.seed(seed)
        row[:] = random.randn(latent_size)
    return torch.from_numpy(rows)


def _unit_variance(x: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


def _store_w_avg(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Rename `mapping.w_avg` to what files have always called it."""
    state[f"{prefix}mean_style"] = state.pop(f"{prefix}mapping.w_avg")


def _restore_w_avg(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if f"{prefix}mean_style" in state:
        state[f"{prefix}mapping.w_avg"] = state.pop(f"{prefix}mean_style")
