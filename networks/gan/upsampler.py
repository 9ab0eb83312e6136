"""The levels that take a small picture to any size, after INR-GAN (Skorokhodov et al. 2021).

Wide layers run on lattices, from a quarter of the small picture's side upwards. Each level
interpolates the one before, adds its own front end's features and seeded noise, and adds to the
colours so far. The last level is narrow and takes each point alone, so it has a value anywhere.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from qiren.networks.gan.config import COARSE_LEVELS, FRONTENDS, MultiscaleConfig
from qiren.networks.gan.frontends import Frontend, features_of
from qiren.networks.gan.inr_generator import Painter
from qiren.networks.layers import LEAKY_SLOPE, Conv, Dense
from qiren.torch_utils import cubic
from qiren.torch_utils.grids import pixel_grid

# What starts small, or at zero, must also learn slowly.
_TABLE_GAIN, _NOISE_GAIN, _COLOUR_GAIN = 0.3, 0.1, 0.2


class Upsampler(nn.Module):
    """The levels, and the encoder that feeds the coarse ones. It starts as cubic interpolation.

    Within it, tensors are (pictures, rows, columns, channels).
    """

    trains_in_bf16 = False

    def __init__(self, config: MultiscaleConfig) -> None:
        super().__init__()
        self.config, widths = config, config.widths[COARSE_LEVELS::-1]
        self.encoder = nn.ModuleList([Conv(config.channels, widths[0], 3, padding=1)])
        self.encoder += [Conv(*pair, 4, stride=2, padding=1) for pair in itertools.pairwise(widths)]
        self.levels = nn.ModuleList(_Level(config, index) for index in range(len(config.sides)))
        self.frontends = nn.ModuleList(
            FRONTENDS[own.name](own, side)
            for own, side in zip(config.level_frontends, config.sides, strict=True)
        )

    def forward(self, small: Tensor, noise: Tensor) -> Tensor:
        """Images at the training size, from small ones, (N, channels, side, side)."""
        side = self.config.resolution
        paint = self.painter(_grid(side, small), side)
        return paint(self.lattices(small, noise)).unflatten(2, (side, side))

    def lattices(self, small: Tensor, noise: Tensor) -> list[Tensor]:
        """All that the last level interpolates: features, colours and noise."""
        sides = self.config.sides
        planes = noise.split([side**2 for side in sides], dim=1)
        planes = [x.reshape(-1, side, side, 1) for x, side in zip(planes, sides, strict=True)]
        x, encoded = self._cast(small).contiguous(memory_format=torch.channels_last), []
        for layer in self.encoder:
            encoded.append((x := layer(x)).movedim(1, 3))
        x, colours = encoded.pop(), small.movedim(1, 3)
        for index, side in enumerate(sides[:-1]):
            grid = _grid(side, small)
            sample = cubic.sampler(grid, side)
            if index:
                x = sample(x) + encoded.pop() if encoded else sample(x)
            x, own = self.levels[index](x + self._table(index, grid, side), planes[index])
            if own is not None:
                colours = own + (sample(colours) if index > COARSE_LEVELS else colours)
        return [x, colours, planes[-1]]

    def painter(self, coordinates: Tensor, columns: int | None) -> Painter:
        """The last level at these points, as `InrGenerator.painter` gives it."""
        table = self._table(-1, coordinates, columns or len(coordinates))
        sample = cubic.sampler(coordinates, columns)

        def paint(lattices: Sequence[Tensor]) -> Tensor:
            x, colours, noise = map(sample, lattices)
            return (colours + self.levels[-1](x + table, noise)[1]).movedim(3, 1).flatten(2)

        return paint

    def grow_from(self, smaller: Mapping[str, Tensor]) -> None:
        """Give the level that was the last its old weights, as the centres of its new kernels."""
        for name, tensor in self.state_dict().items():
            if name in smaller and smaller[name].shape != tensor.shape:
                # Times 3, because a layer divides its weights by the root of their number.
                tensor.copy_(functional.pad(3 * smaller[name], (1, 1, 1, 1)))

    def _table(self, index: int, coordinates: Tensor, columns: int) -> Tensor:
        """What a level's front end adds at these points: (rows, columns, width)."""
        frontend, level = self.frontends[index], self.levels[index]
        assert isinstance(frontend, Frontend) and isinstance(level, _Level)
        features = features_of(frontend, self.config.level_frontends[index], coordinates)
        return self._cast(level.table(_TABLE_GAIN * features)).unflatten(0, (-1, columns))

    def _cast(self, x: Tensor) -> Tensor:
        return x.bfloat16() if self.trains_in_bf16 else x


class _Level(nn.Module):
    """One level's layers.

    Its `exit` narrows the features for the next level. It is linear, so it can precede the
    interpolation, where there are a quarter as many points.
    """

    def __init__(self, config: MultiscaleConfig, index: int) -> None:
        super().__init__()
        width, *later = config.widths[index:]
        self.table = Dense(config.level_frontends[index].width, width)
        self.noise_strength = nn.Parameter(torch.zeros(1, width))
        # Only a lattice's points have neighbours.
        self.layer = Conv(width, width, 3, padding=1) if later else Conv(width, width, 1)
        draws = index >= COARSE_LEVELS
        self.colours = nn.Parameter(torch.zeros(config.channels, width)) if draws else None
        self.exit = Conv(width, later[0], 1, activate=False) if later else nn.Identity()

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor | None]:
        """The features for the next level, and the colours that this one adds, if any."""
        strength = (_NOISE_GAIN * self.noise_strength).to(x.dtype)
        x = torch.addmm(x.flatten(0, 2), noise.reshape(-1, 1).to(x.dtype), strength).view(x.shape)
        x = self.layer(functional.leaky_relu(x, LEAKY_SLOPE).movedim(3, 1))
        onward = self.exit(x).movedim(1, 3)
        if self.colours is None:
            return onward, None
        weight = self.colours * (_COLOUR_GAIN / math.sqrt(x.shape[1]))
        colours = functional.linear(x.movedim(1, 3), weight.to(x.dtype)).to(noise.dtype)
        return onward, colours.movedim(3, 1).contiguous().movedim(1, 3)  # As `cubic` has planes.


def _grid(side: int, like: Tensor) -> Tensor:
    return pixel_grid(side, side, like.device).to(like.dtype)
