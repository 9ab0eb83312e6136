"""Writing a signal as a picture, a sound, a film, an array or a table."""

import csv
import io
import math
from collections.abc import Collection
from pathlib import Path

import numpy as np

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import atomic_write
from qiren.dnnlib.media import films
from qiren.dnnlib.media.layout import Layout
from qiren.dnnlib.media.pictures import write_png
from qiren.dnnlib.media.signals import Signal
from qiren.dnnlib.outputs import mark

_VISIBLE = {2: [".png"], 3: [".gif", ".mp4"]}  # By the number of axes.


def check_writable(path: Path, layout: Layout, cut: Collection[int]) -> None:
    """Refuse a file that cannot hold the layout's grid, less the axes that are cut."""
    sides = [side for axis, side in enumerate(layout.size) if axis not in cut]
    visible = _VISIBLE.get(len(sides), []) if layout.channels in (1, 3) else []
    suffixes = [*([".wav"] if layout.is_sound else visible), ".npy"]
    if path.suffix.lower() not in suffixes:
        advice = "; --slice gives a picture" * (len(sides) > 2)
        raise UserError(f"--out must name a {' or '.join(suffixes)} file, not {path}{advice}")
    if path.suffix.lower() in films.MAX_FPS:
        width, height, frames = sides
        films.check_film(path, frames, width, height, layout.frame_rate or films.DEFAULT_FPS)


def write_signal(path: Path, signal: Signal, maker: str) -> None:
    """Write the kind of file that the suffix names. Pictures and films clip the values."""
    suffix = path.suffix.lower()
    if suffix == ".png":
        write_png(path, signal.pixels, maker)
    elif suffix in films.MAX_FPS:
        fps = signal.layout.frame_rate or films.DEFAULT_FPS
        stride = math.ceil(fps / films.MAX_FPS[suffix])  # A faster film keeps its pace.
        films.write_film(path, signal.pixels[::stride], fps / stride, True, maker)
    else:
        encoded = io.BytesIO()
        {".wav": _encode_wav, ".npy": _encode_npy, ".csv": _encode_csv}[suffix](
            encoded, signal, maker
        )
        with atomic_write(path) as file:
            file.write(encoded.getbuffer())


def _encode_wav(file: io.BytesIO, signal: Signal, maker: str) -> None:
    """Floats at the original loudness, which clips nothing."""
    import soundfile

    layout = signal.layout
    assert layout.sample_rate
    rate = round(layout.sample_rate)
    with soundfile.SoundFile(file, "w", rate, layout.channels, "FLOAT", format="WAV") as sound:
        sound.software = mark(maker)
        sound.write(signal.values * layout.peak)


def _encode_npy(file: io.BytesIO, signal: Signal, maker: str) -> None:
    np.save(file, signal.in_own_units())
    file.write(mark(maker).encode())  # NumPy reads no further than the array.


def _encode_csv(file: io.BytesIO, signal: Signal, _: str) -> None:
    units, text = signal.layout.units, io.StringIO()
    assert units and signal.coordinates is not None
    # A spreadsheet would take such a name for a formula.
    names = ["'" * (x[:1] in tuple("=+-@")) + x for x in (*units.axes.names, *units.values.names)]
    csv.writer(text, lineterminator="\n").writerow(names)
    coordinates = signal.coordinates * np.array(units.axes.radii) + units.axes.centres
    file.write(text.getvalue().encode())
    np.savetxt(file, np.column_stack([coordinates, signal.in_own_units()]), "%.15g", ",")
