"""Reading a stretch of a sound."""

import dataclasses
from pathlib import Path

import numpy as np

from qiren.dnnlib.errors import UserError, check_integer
from qiren.dnnlib.media.layout import MAX_CHANNELS, MAX_POINTS, Layout, Selection
from qiren.dnnlib.media.signals import Signal, Values, resample_sound
from qiren.dnnlib.media.videos import container_of, opened_container

_LEAD_IN = 2**18  # Samples.
_MP4_LEAD_IN = 4096
_MAX_UNREAD_SHARE = 0.05  # Of a file; tags may follow the sound.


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
            f"cannot read {path}: it is neither a picture that Pillow reads, a video, an .npy, "
            f".npz or .csv, nor a sound in M4A or a format of libsndfile ({error.error_string})"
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
    selection.refuse("sound")
    with opened_container(path) as container:
        import av  # It is there, or the container would not have opened.

        if not container.streams.audio:
            raise UserError(f"{path} holds no sound")
        stream, to_floats = container.streams.audio[0], av.AudioResampler("fltp")
        codec = stream.codec_context
        rate = codec.sample_rate
        check_integer("the number of channels", codec.channels, 1, MAX_CHANNELS)
        frames = round((stream.duration or 0) * (stream.time_base or 0) * rate)
        first, count = _stretch(path, frames, rate, selection)
        parts, done = [], 0
        for frame in (x for coded in container.decode(stream) for x in to_floats.resample(coded)):
            if done + frame.samples > first:
                parts.append(frame.to_ndarray().T[max(first - done, 0) :])
            if (done := done + frame.samples) >= first + count:
                break
    # The stated length may count the encoder's lead-in, which decoding drops.
    if not parts or done < first + count - _MP4_LEAD_IN:
        raise UserError(f"{path} ends by {done / rate:g} s, earlier than it states")
    return np.concatenate(parts, dtype=np.float32)[:count], rate


def read_sound(path: Path, selection: Selection) -> Signal:
    values, rate = (_decode_mp4 if container_of(path) == "mp4" else _decode_sound)(path, selection)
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
    (start, _), duration = selection.stretch(), selection.duration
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
