"""Opening the signal to fit, whatever its kind, and cutting pictures and frames to size."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media import numbers
from qiren.dnnlib.media.decoding import read_picture_at
from qiren.dnnlib.media.layout import MAX_POINTS, Layout, Selection, scaled_size
from qiren.dnnlib.media.signals import Signal, Values
from qiren.dnnlib.media.sounds import read_sound
from qiren.dnnlib.media.tables import TABLE_SUFFIXES, read_columns
from qiren.dnnlib.media.videos import Frames, animation_frames, video_frames

Source = str | Path | Image.Image | numbers.Numbers

BUILTIN_PICTURES = ("astronaut", "camera", "coffee")
_BUILTIN_SIDE = 32


def open_signal(source: Source, selection: Selection) -> Signal:
    """The signal in a file, an RGB image or arrays, or the built-in picture of this name."""
    if isinstance(source, numbers.Numbers):
        return numbers.as_signal(source, selection)
    if isinstance(source, Image.Image):
        return _prepare_picture(source, selection)
    if isinstance(source, str) and source in BUILTIN_PICTURES:
        return builtin_picture(source, selection)
    return read_signal(Path(source), selection)


def builtin_picture(name: str, selection: Selection) -> Signal:
    """One of scikit-image's pictures, by default as the paper has it: grey, square, of 32 px."""
    import skimage.data
    from skimage.color import rgb2gray

    selection.refuse("picture")
    pixels = getattr(skimage.data, name)()
    if pixels.ndim == 3 and not selection.colour:
        pixels = rgb2gray(pixels).astype(np.float32)
    image = Image.fromarray(pixels)
    layout = Layout(size=(_BUILTIN_SIDE, _BUILTIN_SIDE), channels=len(image.getbands()))
    layout = layout if selection.size is None else layout.resized(selection.size)
    return Signal(layout, covering(image, layout) * 2 - 1)


def read_signal(path: Path, selection: Selection) -> Signal:
    if not path.is_file():
        raise UserError(
            f"there is no file at {path}; give a signal's file or one of the names "
            + ", ".join(BUILTIN_PICTURES)
        )
    if path.suffix.lower() in numbers.ARRAY_SUFFIXES:
        return numbers.as_signal(numbers.read_numbers(path, selection.key), selection)
    if path.suffix.lower() in TABLE_SUFFIXES:
        selection.refuse("table")
        return numbers.as_signal(read_columns(path, selection), Selection())
    try:
        image = read_picture_at(path, selection.bits)
    except UserError as error:
        if not isinstance(error.__cause__, UnidentifiedImageError):
            raise
    else:
        frames = animation_frames(path)
        return _prepare_video(frames, selection) if frames else _prepare_picture(image, selection)
    frames = None if selection.sound else video_frames(path)
    return _prepare_video(frames, selection) if frames else read_sound(path, selection)


def _prepare_picture(image: Image.Image, selection: Selection) -> Signal:
    selection.refuse("picture")
    layout = _layout_of(image, selection)
    return _in_colour_or_grey(layout, covering(image, layout), selection)


def _prepare_video(frames: Frames, selection: Selection) -> Signal:
    """The frames that start within the chosen stretch, as if they were evenly spaced."""
    selection.refuse("video")
    (start, end), chosen, seconds = selection.stretch(), list[Values](), 0.0
    for time, length, draw in frames:
        if time >= end:
            break
        if time >= start:
            image, seconds = draw(), seconds + length
            if not chosen:
                layout = _layout_of(image, selection)
            chosen.append(covering(image, layout))
            if len(chosen) * layout.points > MAX_POINTS:
                raise UserError(
                    f"{len(chosen)} frames of {layout.extent} already exceed the limit of "
                    f"{MAX_POINTS:,} points; give a smaller --size or a --duration"
                )
    if not chosen:
        raise UserError(f"the video has no frame from {start:g} s to {end:g} s")
    if len(chosen) == 1:
        return _in_colour_or_grey(layout, chosen[0], selection)
    whole = Layout(size=(*layout.size, len(chosen)), channels=3, frame_rate=len(chosen) / seconds)
    return _in_colour_or_grey(whole, np.stack(chosen), selection)


def _layout_of(image: Image.Image, selection: Selection) -> Layout:
    size = selection.size
    return Layout(size=image.size if size is None else scaled_size(image.size, size), channels=3)


def _in_colour_or_grey(layout: Layout, values: Values, selection: Selection) -> Signal:
    from skimage.color import rgb2gray

    if (values == values[..., :1]).all():
        values = values[..., :1]
    elif selection.colour is False:
        values = rgb2gray(values)[..., None]
    return Signal(dataclasses.replace(layout, channels=values.shape[-1]), values * 2 - 1)


def covering(image: Image.Image, layout: Layout) -> Values:
    """The picture's values in [0, 1], scaled to cover the layout and cut about its centre.

    It gives the pixels of torchvision's Resize and CenterCrop, without making those cut off.
    """
    width, height = layout.size
    covered_width = max(width, image.width * height // image.height)
    covered_height = max(height, image.height * width // image.width)
    left, top = round((covered_width - width) / 2), round((covered_height - height) / 2)
    box = (
        left * image.width / covered_width,
        top * image.height / covered_height,
        (left + width) * image.width / covered_width,
        (top + height) * image.height / covered_height,
    )
    resized = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box), np.float32)
    return resized.reshape(layout.shape) / np.float32(1 if image.mode == "F" else 255)
