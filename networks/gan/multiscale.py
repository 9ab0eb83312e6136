"""The multi-scale INR, after INR-GAN (Skorokhodov et al. 2021) and CIPS (Anokhin et al. 2021).

Wide layers run on lattices of 4, 8, 16 and more points a side. Each level interpolates the one
before, adds its own front end's features and seeded noise, and adds to the colours so far. The last
level is narrow and takes each point alone, so it can be evaluated at any coordinates.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from qiren.networks.gan.config import FIRST_SIDE, FRONTENDS, MULTISCALE, MultiscaleConfig
from qiren.networks.gan.frontends import Frontend, features_of
from qiren.networks.gan.generator import register_generator
from qiren.networks.gan.hypernetwork import Hypernetwork, Painter
from qiren.networks.gan.modulation import OutputModulation
from qiren.networks.layers import LEAKY_GAIN, LEAKY_SLOPE, Dense
from qiren.torch_utils import cubic
from qiren.torch_utils.devices import check_shape
from qiren.torch_utils.grids import pixel_grid

_COLOUR_GAIN = 0.4  # Every level adds to the colours.
_NOISE_GAIN = 0.1  # It slows the learning of the noise's strength.


@register_generator(MULTISCALE)
class MultiscaleGenerator(Hypernetwork):
    """The generator. Its tensors are (pictures, rows, columns, channels).

    A picture's parameters are, for each level, a lattice to add and its layers' channel scales.
    """

    Config = MultiscaleConfig
    config: MultiscaleConfig
    has_lattices = True

    def __init__(self, config: MultiscaleConfig) -> None:
        super().__init__(config)
        self.first = Dense(config.latent_size, FIRST_SIDE**2 * config.widths[0])
        self.levels = nn.ModuleList(Level(config, index) for index in range(len(config.sides)))
        self.frontend = nn.ModuleList(
            FRONTENDS[config.frontend.name](own, side)
            for own, side in zip(config.frontends, config.sides, strict=True)
        )

    def predict(self, ws: Tensor) -> list[Tensor]:
        check_shape("ws", ws, None, self.num_ws, self.w_dim)
        parameters, (*lattices, last) = [], self._levels()
        for index, level in enumerate(lattices):
            added = self._table(index, self._grid(level.side), level.side)
            if not index:
                added = added + self.first(ws[:, 0]).view(len(ws), *added.shape).to(added)
            parameters += [added.expand(len(ws), -1, -1, -1), *level.scales(ws[:, index])]
        return parameters + last.scales(ws[:, -1])

    def prepare(self, parameters: Sequence[Tensor], noise: Tensor) -> Sequence[Tensor]:
        """The last lattice's features and colours, and the last level's noise and scales."""
        sides, rest = self.config.sides, iter(parameters)
        planes = noise.split([side**2 for side in sides], dim=1)
        planes = [x.reshape(-1, side, side, 1) for x, side in zip(planes, sides, strict=True)]
        first, *lattices, _ = self._levels()
        x, colours = first(next(rest), planes[0], rest)
        for level, plane in zip(lattices, planes[1:], strict=False):
            enlarge = cubic.sampler(self._grid(level.side), level.side)
            x, own = level(enlarge(x) + next(rest), plane, rest)
            colours = enlarge(colours) + own
        return [x, colours, planes[-1], *rest]

    def painter(self, coordinates: Tensor, columns: int | None = None) -> Painter:
        coordinates = coordinates.to(self.mapping.w_avg)
        table = self._table(-1, coordinates, columns or len(coordinates))
        sample, level = cubic.sampler(coordinates, columns), self._levels()[-1]

        def paint(prepared: Sequence[Tensor]) -> Tensor:
            x, colours, noise, *scales = prepared
            _, own = level(sample(x) + table, sample(noise), iter(scales))
            return (sample(colours) + own).movedim(3, 1).flatten(2)

        return paint

    def named_frontends(self) -> list[tuple[Frontend, float]]:
        return list(
            zip(self._frontends(), (x.bandwidth for x in self.config.frontends), strict=True)
        )

    def grow_from(self, smaller: Mapping[str, Tensor]) -> None:
        """Take over a generator with fewer levels, whose pictures this one then enlarges.

        Its last level becomes a lattice, in whose kernels the old weights are the centre.
        """
        super().grow_from(smaller)
        for name, tensor in self.state_dict().items():
            if name not in smaller:
                if name.endswith("colours.weight"):
                    tensor.zero_()
            elif tensor.shape != smaller[name].shape:
                # Times 3, because a layer divides its weights by the root of their number.
                tensor.copy_(functional.pad(3 * smaller[name], (1, 1, 1, 1)))

    def _grid(self, side: int) -> Tensor:
        return pixel_grid(side, side, self.device).to(self.mapping.w_avg)

    def _table(self, index: int, coordinates: Tensor, columns: int) -> Tensor:
        """What a level's front end adds at these points: (rows, columns, width)."""
        features = features_of(self._frontends()[index], self.config.frontend, coordinates)
        table = self._levels()[index].table(features).unflatten(0, (-1, columns))
        return table.bfloat16() if self.trains_in_bf16 else table

    def _levels(self) -> list["Level"]:
        return [level for level in self.levels if isinstance(level, Level)]

    def _frontends(self) -> list[Frontend]:
        return [frontend for frontend in self.frontend if isinstance(frontend, Frontend)]


class Level(nn.Module):
    """The layers of one level.

    Its `exit` narrows the features for the next level. It is linear, so it can precede the
    interpolation, where there are a quarter as many points.
    """

    def __init__(self, config: MultiscaleConfig, index: int) -> None:
        super().__init__()
        size, self.side = config.latent_size, config.sides[index]
        width, *later = config.widths[index:]
        self.table = Dense(config.frontend.width, width)
        self.noise_strength = nn.Parameter(torch.zeros(1, width))
        self.layers = nn.ModuleList(
            Modulated(size, width, width, kernel) for kernel in config.kernels(index)
        )
        self.colours = OutputModulation(size, width, config.channels)
        self.exit = Modulated(size, width, later[0], 1) if later else None

    def scales(self, w: Tensor) -> list[Tensor]:
        """All that a style decides, in the order in which `forward` takes it.

        A layer's demodulation and the next one's modulation make one factor, and so one pass.
        """
        found, carried = [], w.new_full((1, 1), LEAKY_GAIN)
        for layer in self.layers:
            assert isinstance(layer, Modulated)
            before, after = layer.scales(w)
            found.append(carried * before)
            carried = LEAKY_GAIN * after
        found.append(self.colours(w).weight * (_COLOUR_GAIN * carried[:, None]))
        if self.exit:
            before, after = self.exit.scales(w)
            found += [carried * before, after]
        return found

    def forward(self, x: Tensor, noise: Tensor, scales: Iterator[Tensor]) -> tuple[Tensor, Tensor]:
        """The features for the next level, and the colours that this one adds."""
        strength = (_NOISE_GAIN * self.noise_strength).to(x.dtype)
        x = torch.addmm(x.flatten(0, 2), noise.reshape(-1, 1).to(x.dtype), strength).view(x.shape)
        x = functional.leaky_relu(x, LEAKY_SLOPE)
        for layer in self.layers:
            x = functional.leaky_relu(layer(_scaled(x, next(scales))), LEAKY_SLOPE)
        colours = (x.flatten(1, 2) @ next(scales).to(x.dtype).mT).mT.to(noise.dtype).contiguous()
        colours = colours + _COLOUR_GAIN * self.colours.bias[:, None]
        if self.exit:
            x = _scaled(self.exit(_scaled(x, next(scales))), next(scales))
        return x, colours.mT.unflatten(1, x.shape[1:3])


class Modulated(nn.Module):
    """A layer over a point and its neighbours, between two scalings of the channels.

    A style scales its inputs, and the second scaling restores the variance (Karras et al. 2020,
    Eq. 1-3). That is FMM of rank one, under which all pictures share one matrix product.
    """

    def __init__(self, style_size: int, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.affine = Dense(style_size, inputs, bias=1)
        weight = torch.randn(outputs, inputs, kernel, kernel)
        self.weight = nn.Parameter(weight.to(memory_format=torch.channels_last))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.weight_scale = 1 / math.sqrt(inputs * kernel**2)

    def scales(self, w: Tensor) -> tuple[Tensor, Tensor]:
        style = self.affine(w)
        variance = style.square() @ self.weight.square().sum((2, 3)).T * self.weight_scale**2
        return style, (variance + 1e-8).rsqrt()

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = (self.weight * self.weight_scale).to(x.dtype), self.bias.to(x.dtype)
        x = functional.conv2d(x.movedim(3, 1), weight, bias, padding=weight.shape[2] // 2)
        return x.movedim(1, 3)


def _scaled(x: Tensor, scales: Tensor) -> Tensor:
    return x * scales.to(x.dtype)[:, None, None]
