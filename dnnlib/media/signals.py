"""One picture or sound as numbers in about [-1, 1], and writing it back as a file."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.pictures import Pixels, write_png
from qiren.dnnlib.outputs import mark

Values = NDArray[np.float32]


def resample_sound(values: Values, samples: int) -> Values:
    """The sound resampled to this many samples, without aliasing.

    The cosine transform keeps the centres' grid, and does not wrap around.
    """
    from scipy import fft

    cosines = fft.dct(values, axis=0, norm="forward")
    return fft.idct(cosines, n=samples, axis=0, norm="forward")


@dataclass(frozen=True)
class Signal:
    layout: Layout
    values: Values

    @property
    def pixels(self) -> Pixels:
        return (self.values * 127.5 + 128).clip(0, 255).astype(np.uint8)

    def reduced(self, layout: Layout) -> "Signal":
        """The signal on a coarser grid, without aliasing, as `qiren fit --size` reduces it."""
        if layout.is_sound:
            return Signal(layout, resample_sound(self.values, layout.points))
        size, planes = (layout.size[0], layout.size[1]), np.moveaxis(self.values, -1, 0)
        images = (Image.fromarray(x).resize(size, Image.Resampling.BILINEAR) for x in planes)
        return Signal(layout, np.dstack([np.asarray(image) for image in images]))

    def write(self, path: Path, maker: str) -> None:
        """Write a PNG, or a WAV of floats at the original loudness, which clips nothing."""
        if self.layout.sample_rate is None:
            write_png(path, self.pixels, maker)
            return
        import soundfile

        encoded, rate = io.BytesIO(), round(self.layout.sample_rate)
        channels = self.layout.channels
        with soundfile.SoundFile(encoded, "w", rate, channels, "FLOAT", format="WAV") as sound:
            sound.software = mark(maker)
            sound.write(self.values * self.layout.peak)
        with atomic_write(path) as file:
            file.write(encoded.getbuffer())
