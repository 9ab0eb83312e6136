"""The interface of generators, and the mapping network that they all share."""

import hashlib
import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_integer
from qiren.dnnlib.flags import flag_values, with_flags
from qiren.networks.gan.config import GENERATORS, GeneratorConfig
from qiren.networks.layers import Dense, copy_matching
from qiren.quantum.circuit import Noise
from qiren.torch_utils.devices import check_shape, check_tensor
from qiren.torch_utils.grids import pixel_grid

Seed = int | tuple[int, int]  # A pair has latents that no single number has.

MAX_SIDE = 16384
_LATENTS_FOR_W_AVG, _FEWEST_LATENTS_FOR_A_CLASS = 8192, 128

_W_AVG, _STORED_W_AVG = "mapping.w_avg", "mean_style"

register_generator = GENERATORS.register


class MappingNetwork(nn.Sequential):
    """The network from a latent z, and a class, to a style w.

    `w_avg` is the centre of truncation. With classes, it has a row for each.
    """

    w_avg: Tensor

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config, size, classes = config, config.latent_size, len(config.classes)
        scale = config.mapping_lr_scale
        for index in range(config.mapping_layers):
            inputs = 2 * size if classes and not index else size
            self.append(Dense(inputs, size, activate=True, lr_scale=scale))
        if classes:  # It is normalised when used, so its size only sets how fast it learns.
            self.embedding = nn.Parameter(torch.randn(classes, size) / scale)
        self.register_buffer("w_avg", torch.zeros(classes, size) if classes else torch.zeros(size))

    def forward(self, z: Tensor, c: Tensor | None = None, truncation_psi: float = 1) -> Tensor:
        """Styles for every layer, (N, num_ws, w_dim), from latents, (N, z_dim).

        `c` is the classes' weights, (N, c_dim), or their numbers, (N,).
        """
        classes = len(self.config.classes)
        check_shape("z", z, None, self.config.latent_size)
        if classes:
            if c is None:
                raise UserError(f"this generator has {classes} classes, and needs c")
            check_tensor("c", c)
            if c.ndim == 1 and not c.is_floating_point():
                for label in c.tolist():
                    check_integer("a class's number", label, 0, classes - 1)
                c = one_hot(c, classes)
            check_shape("c", c, len(z), classes)
        elif c is not None and torch.as_tensor(c).numel():
            raise UserError("this generator has no classes, so c must be None")
        weights = c.to(self.w_avg) if classes and c is not None else None
        w = self.style(z.to(self.w_avg), weights, truncation_psi)
        return w[:, None].repeat(1, self.config.num_ws, 1)

    def style(self, z: Tensor, c: Tensor | None = None, truncation_psi: float = 1) -> Tensor:
        """The one style of each latent, (N, w_dim), without checks. `c` is (N, c_dim)."""
        w = _unit_variance(z)
        if c is not None:
            w = torch.cat([w, _unit_variance(c @ self.embedding)], dim=1)
        w = self._layers(w)
        if truncation_psi == 1:
            return w
        return (self.w_avg if c is None else c @ self.w_avg).lerp(w, truncation_psi)

    @torch.no_grad()
    def update_w_avg(self) -> None:
        """Measure the centres of truncation for the present weights."""
        classes = len(self.config.classes)
        count = max(_LATENTS_FOR_W_AVG // (classes // 16 + 1), _FEWEST_LATENTS_FOR_A_CLASS)
        random = torch.Generator().manual_seed(0)
        z = torch.randn(count, self.config.latent_size, generator=random, device="cpu")
        z = z.to(self.w_avg)
        if not classes:
            self.w_avg.copy_(self.style(z).mean(0))
        for label in range(classes):
            embedded = _unit_variance(self.embedding[label, None]).expand_as(z)
            self.w_avg[label] = self._layers(torch.cat([_unit_variance(z), embedded], dim=1)).mean(
                0
            )

    def __getitem__(self, index: Any) -> Any:
        """A layer, or a plain Sequential of some."""
        return nn.Sequential(*self)[index]

    def _layers(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x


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
        self.c_dim, self.num_ws = len(config.classes), config.num_ws
        self.img_resolution, self.img_channels = config.resolution, config.channels
        self.mapping = MappingNetwork(config)

    def forward(self, z: Tensor, c: Tensor | None = None, truncation_psi: float = 1) -> Tensor:
        return self.synthesis(self.mapping(z, c, truncation_psi))

    def synthesis(
        self, ws: Tensor, size: int | tuple[int, int] | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """Images, (N, channels, height, width), from styles, (N, num_ws, w_dim).

        Black is -1 and white is 1, and nothing is clipped. `size` is a side or (width, height).
        `noise` is (N, noise_size), and by default that of seed 0.
        """
        check_shape("ws", ws, None, self.num_ws, self.w_dim)
        ws = ws.to(self.mapping.w_avg)
        size = self.img_resolution if size is None else size
        width, height = size if isinstance(size, tuple | list) else (size, size)
        noise = self.noise_for(ws, noise) if self.config.noise_size else noise
        if (width, height) != (self.img_resolution,) * 2:
            self.check_takes_coordinates("another size")
            for side in (width, height):
                check_integer("size", side, 1, MAX_SIDE)
        if not self.takes_coordinates:
            return self.images(ws, noise)
        grid = pixel_grid(width, height, ws.device).to(ws.dtype)
        return self.colours_on_grid(ws, grid, noise, width).unflatten(2, (height, width))

    def colours(self, ws: Tensor, coordinates: Tensor, noise: Tensor | None = None) -> Tensor:
        """Each picture at the same (points, 2) coordinates: (N, channels, points)."""
        raise UserError(f"the {self.config.name} generator takes no coordinates")

    def colours_on_grid(
        self, ws: Tensor, coordinates: Tensor, noise: Tensor | None, columns: int
    ) -> Tensor:
        """`colours` for whole rows of a grid, on which a generator may be faster."""
        return self.colours(ws, coordinates, noise)

    def images(self, ws: Tensor, noise: Tensor | None) -> Tensor:
        """Whole pictures at the training size: (N, channels, side, side)."""
        raise UserError(f"the {self.config.name} generator must define colours or images")

    def fakes(self, ws: Tensor, noise: Tensor | None) -> Tensor:
        """The images that a step of training shows to the discriminator."""
        return self.synthesis(ws, noise=noise)

    def lr_scales(self) -> dict[str, float]:
        """Factors of the learning rate, by the names of submodules. SOAP leaves those to Adam."""
        return {}

    def after_update(self) -> None:
        """Change the weights in place after each step of training, as to keep them in a range."""

    def grow_from(self, smaller: Mapping[str, Tensor]) -> None:
        """Take over the state of a generator with these settings at a lower resolution.

        Whatever that one lacks, or has in another shape, stays as it is.
        """
        copy_matching(self, smaller)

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

    def noise_for(self, ws: Tensor, noise: Tensor | None) -> Tensor:
        """The given noise, or that of seed 0 for each row of ws."""
        if not self.config.noise_size:
            return ws.new_empty(ws.shape[0], 0)
        if noise is None:
            return self.noise([0]).to(ws).expand(len(ws), -1)
        check_shape("noise", noise, ws.shape[0], self.config.noise_size)
        return noise.to(ws)

    @property
    def device(self) -> torch.device:
        return self.mapping.w_avg.device

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def stored_tensors(self, prefix: str = "") -> dict[str, Tensor]:
        """Its state_dict, under the names that files have always had."""
        state = _renamed(self.state_dict(), _W_AVG, _STORED_W_AVG)
        return {prefix + name: tensor for name, tensor in state.items()}

    def sha256(self) -> str:
        """The hash of its settings and tensors."""
        digest = hashlib.sha256(json.dumps(self.config.to_json(shortest=True)).encode())
        for _, tensor in sorted(self.stored_tensors().items()):
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def is_copy_of(self, other: "GeneratorModule") -> bool:
        """Whether it is a copy of the other, but for any noise in its circuits."""
        ideal = (with_flags(x.config, flag_values(Noise())) for x in (self, other))
        if self is other or operator.ne(*ideal):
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


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Weights, (N, classes), from numbers. torch's own reads them, which cannot be compiled."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def _unit_variance(x: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


def _renamed(tensors: Mapping[str, Tensor], old: str, new: str) -> dict[str, Tensor]:
    return {new if name == old else name: tensor for name, tensor in tensors.items()}


def from_stored(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state_dict of a generator's `stored_tensors`."""
    return _renamed(tensors, _STORED_W_AVG, _W_AVG)
