"""What all generators share: the mapping network, from a latent z to a style w."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_integer, check_number
from qiren.networks.layers import Dense

_LATENTS_FOR_MEAN_STYLE = 8192


@dataclass(frozen=True, kw_only=True)
class MappedConfig:
    resolution: int = 32
    channels: int = 3
    latent_size: int = 256
    mapping_layers: int = 8
    mapping_rate: float = 0.01

    def __post_init__(self) -> None:
        check_integer("resolution", self.resolution, 16, 256)
        if self.channels not in (1, 3):
            raise UserError(f"channels must be 1 or 3, not {self.channels!r}")
        check_integer("latent-size", self.latent_size, 1, 1024)
        check_integer("mapping-layers", self.mapping_layers, 1, 16)
        check_number("mapping-rate", self.mapping_rate, 1e-4, 10)


class MappedGenerator(nn.Module):
    """Each of its `layers` takes a style."""

    config: MappedConfig
    layers: nn.ModuleList
    mean_style: Tensor

    def __init__(self, config: MappedConfig) -> None:
        super().__init__()
        self.config, size = config, config.latent_size
        self.mapping = nn.Sequential()
        for _ in range(config.mapping_layers):
            self.mapping.append(Dense(size, size, activate=True, rate=config.mapping_rate))
        self.register_buffer("mean_style", torch.zeros(size))

    @property
    def device(self) -> torch.device:
        return self.mean_style.device

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def is_copy_of(self, other: "MappedGenerator") -> bool:
        if self is other or self.config != other.config:
            return self is other
        pairs = zip(self.state_dict().values(), other.state_dict().values(), strict=True)
        return all(torch.equal(own, others.to(own)) for own, others in pairs)

    def style(self, z: Tensor) -> Tensor:
        """(pictures, latent_size) to w of the same shape."""
        return self.mapping(z * (z.square().mean(1, keepdim=True) + 1e-8).rsqrt())

    def truncated_style(self, z: Tensor, trunc: float) -> Tensor:
        return self.mean_style.lerp(self.style(z), trunc)

    @torch.no_grad()
    def update_mean_style(self) -> None:
        """Measure the centre of truncation for the present weights."""
        shape = (_LATENTS_FOR_MEAN_STYLE, self.config.latent_size)
        z = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
        self.mean_style.copy_(self.style(z.to(self.device)).mean(0))
