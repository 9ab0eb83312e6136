"""One signal as numbers in about [-1, 1], and those numbers in its own units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.pictures import Pixels

Values = NDArray[np.float32]
Mask = NDArray[np.bool_]


def resample_sound(values: Values, samples: int) -> Values:
    """The sound resampled to this many samples, without aliasing.

    The cosine transform keeps the centres' grid, and does not wrap around.
    """
    from scipy import fft

    cosines = fft.dct(values, axis=0, norm="forward")
    return fft.idct(cosines, n=samples, axis=0, norm="forward")


@dataclass(frozen=True)
class Signal:
    """Values on the layout's grid or, (points, channels), at `coordinates` in [-1, 1].

    The masks have an entry for each point. Training leaves out those of both, and the values of
    the `unknown` ones mean nothing.
    """

    layout: Layout
    values: Values
    coordinates: Values | None = None
    held_out: Mask | None = None
    unknown: Mask | None = None

    @property
    def pixels(self) -> Pixels:
        return (self.values * 127.5 + 128).clip(0, 255).astype(np.uint8)

    @property
    def left_out(self) -> Mask:
        masks = (x for x in (self.held_out, self.unknown) if x is not None)
        return np.logical_or.reduce([np.zeros(self.values.shape[:-1], bool), *masks])

    @property
    def trained(self) -> Values:
        """The values that a fit learns from: (points, channels)."""
        if self.held_out is None and self.unknown is None:
            return self.values.reshape(-1, self.layout.channels)
        return self.values[~self.left_out]

    def in_own_units(self) -> NDArray[np.floating]:
        """The values of an array or of points as they were given, and else as they are."""
        if (units := self.layout.units) is None:
            return self.values
        values = self.values * np.array(units.values.radii) + units.values.centres
        return values[..., 0] if units.bare else values

    def reduced(self, layout: Layout) -> "Signal":
        """The signal on a coarser grid, without aliasing, as `qiren fit --size` reduces it."""
        if layout.is_sound:
            return Signal(layout, resample_sound(self.values, layout.points))
        if layout.kind != "picture":
            return Signal(layout, resample(self.values, layout))
        size, planes = (layout.size[0], layout.size[1]), np.moveaxis(self.values, -1, 0)
        images = (Image.fromarray(x).resize(size, Image.Resampling.BILINEAR) for x in planes)
        return Signal(layout, np.dstack([np.asarray(image) for image in images]))


def resample(values: Values, layout: Layout) -> Values:
    """Values on a grid of any dimension, taken to the layout's without aliasing."""
    from skimage.transform import resize

    def smooth(x: NDArray[np.floating]) -> Values:
        return resize(x, layout.shape, order=1, mode="edge", clip=False, anti_aliasing=True)

    if not (unknown := np.isnan(values)).any():
        return smooth(values)
    weights = smooth(1.0 - unknown)  # Or each NaN would spread as far as the filter reaches.
    weights[weights < 0.5] = np.nan
    return np.divide(smooth(np.nan_to_num(values)), weights)
