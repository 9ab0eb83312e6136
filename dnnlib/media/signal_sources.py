"""Reading the picture or sound to fit, and cutting it to size."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from qiren.dnnlib.errors import UserError, check_integer, check_number, needing_extra
from qiren.dnnlib.media.decoding import read_picture_at
from qiren.dnnlib.media.layout import MAX_CHANNELS, MAX_POINTS, Layout, Selection, scaled_size
from qiren.dnnlib.media.signals import Signal, Values, resample_sound

BUILTIN_PICTURES = ("astronaut", "camera", "coffee")
_BUILTIN_SIDE = 32
_LEAD_IN = 2**18  # Samples.
_MP4_LEAD_IN = 4096
_MAX_UNREAD_SHARE = 0.05  # Of a file; tags may follow the sound.


def open_signal(source: str | Path | Image.Image, selection: Selection) -> Signal:
    """The signal in a file or an RGB image, or the built-in picture of this name."""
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
    return Signal(layout, _covering(image, layout) * 2 - 1)


def read_signal(path: Path, selection: Selection) -> Signal:
    if not path.is_file():
        raise UserError(
            f"there is no file at {path}; give a picture, a sound or one of the names "
            + ", ".join(BUILTIN_PICTURES)
        )
    try:
        image = read_picture_at(path, selection.bits)
    except UserError as error:
        if not isinstance(error.__cause__, UnidentifiedImageError):
            raise
    else:
        return _prepare_picture(image, selection)
    return _read_sound(path, selection)


def _prepare_picture(image: Image.Image, selection: Selection) -> Signal:
    from skimage.color import rgb2gray

    selection.refuse("picture")
    size = selection.size
    layout = Layout(size=image.size if size is None else scaled_size(image.size, size), channels=3)
    values = _covering(image, layout)
    if (values == values[..., :1]).all():
        values = values[..., :1]
    elif selection.colour is False:
        values = rgb2gray(values)[..., None]
    return Signal(dataclasses.replace(layout, channels=values.shape[-1]), values * 2 - 1)


def _covering(image: Image.Image, layout: Layout) -> Values:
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


def _decode_sound(path: Path, selection: Selection) -> tuple[Values, int]:
    """The chosen stretch, (samples, channels), and its sample rate."""
    import soundfile

    try:
        # By descriptor, so that neither the suffix nor the encoding of the name matters.
        with (
            path.open("rb", buffering=0) as raw,
            soundfile.SoundFile(raw.fileno(), closefd=False) as file,
        ):
            selection.refuse("sound")
            check_integer("the number of channels", file.channels, 1, MAX_CHANNELS)
            first, count = _stretch(path, file.frames, file.samplerate, selection)
            # An MP3 frame borrows bits from earlier ones, so a jump lands in silence.
            lead_in = min(first, _LEAD_IN)
            file.seek(first - lead_in)
            values = file.read(lead_in + count, dtype="float32", always_2d=True)[lead_in:]
            unread = 1 - raw.tell() / path.stat().st_size
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"cannot read {path}: it is neither a picture that Pillow reads, nor a sound in "
            f"M4A or a format that libsndfile reads ({error.error_string})"
        ) from error
    # libsndfile guesses the length of an MP3 that states none, and stops at its guess.
    to_the_end = selection.duration is None and selection.middle is None
    end = (first + len(values)) / file.samplerate
    if to_the_end and file.format == "MP3" and unread > _MAX_UNREAD_SHARE:
        raise UserError(
            f"{path} does not state its length, and reads only to {end:g} s; save it as WAV"
        )
    if len(values) < (1 if to_the_end else count):
        raise UserError(f"{path} ends by {end:g} s, earlier than it states")
    return values, file.samplerate


def _decode_mp4(path: Path, selection: Selection) -> tuple[Values, int]:
    """The chosen stretch of an M4A or MP4 file's sound, and its sample rate.

    It stands in for `_decode_sound` on the M4A files of phones, which libsndfile lacks.
    """
    with needing_extra("video", "An M4A or MP4 file"):
        import av

    selection.refuse("sound")
    try:
        with path.open("rb") as raw, av.open(raw, "r", format="mp4") as container:
            if not container.streams.audio:
                raise UserError(f"{path} holds no sound")
            stream, to_floats = container.streams.audio[0], av.AudioResampler("fltp")
            codec = stream.codec_context
            rate = codec.sample_rate
            check_integer("the number of channels", codec.channels, 1, MAX_CHANNELS)
            frames = round((stream.duration or 0) * (stream.time_base or 0) * rate)
            first, count = _stretch(path, frames, rate, selection)
            parts, done = [], 0
            for frame in (
                x for coded in container.decode(stream) for x in to_floats.resample(coded)
            ):
                if done + frame.samples > first:
                    parts.append(frame.to_ndarray().T[max(first - done, 0) :])
                if (done := done + frame.samples) >= first + count:
                    break
    except av.FFmpegError as error:
        raise UserError(f"cannot read {path}: FFmpeg says {error.strerror!r}") from error
    # The stated length may count the encoder's lead-in, which decoding drops.
    if not parts or done < first + count - _MP4_LEAD_IN:
        raise UserError(f"{path} ends by {done / rate:g} s, earlier than it states")
    return np.concatenate(parts, dtype=np.float32)[:count], rate


def _read_sound(path: Path, selection: Selection) -> Signal:
    with path.open("rb") as file:
        is_mp4 = file.read(8)[4:] == b"ftyp"
    values, rate = (_decode_mp4 if is_mp4 else _decode_sound)(path, selection)
    layout = Layout(size=(len(values),), channels=1, sample_rate=rate)
    if not np.isfinite(values).all():
        raise UserError(f"{path} holds samples that are not finite")
    if (values == values[:, :1]).all():
        values = values[:, :1]
    if selection.size is not None:
        layout = layout.resized(selection.size)
        values = resample_sound(values, layout.points)
    peak = float(np.abs(values).max())
    if peak == 0:
        raise UserError(f"this part of {path} is silent")
    return Signal(dataclasses.replace(layout, channels=values.shape[1], peak=peak), values / peak)


def _stretch(path: Path, frames: int, rate: int, selection: Selection) -> tuple[int, int]:
    """The chosen stretch's first sample and number of samples."""
    if selection.middle and frames:
        return max(frames - selection.middle, 0) // 2, min(frames, selection.middle)
    start, duration = selection.start or 0, selection.duration
    check_number("start", start, 0, 1e9)
    check_number("duration", duration or 0, 0, 1e9)
    first = round(start * rate)
    count = frames - first if duration is None else round(duration * rate)
    if first >= frames or first + count > frames:
        end = start + (duration or 0)
        raise UserError(f"{path} lasts {frames / rate:g} s, so it has nothing at {end:g} s")
    if count == 0:
        raise UserError(f"a duration of {duration:g} s holds no sample")
    if count > MAX_POINTS:
        raise UserError(
            f"{path} states no length, or more than the {MAX_POINTS / rate:.0f} s that can be "
            "fitted; choose a part with --start and --duration"
        )
    return first, count
