import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from qiren.dnnlib.media.films import write_film


def ramps(count, height=20, width=30):
    y, x = np.mgrid[:height, :width]
    planes = ([40 + 4 * x, 200 - 3 * y, 0 * x + 20 + 15 * index] for index in range(count))
    return np.stack([np.dstack(rgb) for rgb in planes]).astype(np.uint8)


@pytest.mark.parametrize("loop", [False, True])
def test_a_gif_keeps_its_frames_and_its_length(tmp_path, loop):
    frames = ramps(12)
    write_film(tmp_path / "a.GIF", iter(frames), 24, loop)
    with Image.open(tmp_path / "a.GIF") as gif:
        assert gif.info.get("loop") == (0 if loop else None)
        read = [(x.info["duration"], x.convert("RGB")) for x in ImageSequence.Iterator(gif)]
    durations, images = zip(*read, strict=True)
    assert sum(durations) == 500 and set(durations) == {40, 50}
    assert np.abs(np.stack(images) - frames.astype(int)).mean() < 2


@pytest.mark.parametrize(("height", "width", "channels"), [(20, 30, 3), (21, 33, 3), (20, 30, 1)])
def test_an_mp4_plays_with_its_colours_and_rate(tmp_path, height, width, channels):
    frames = ramps(7, height, width)[..., :channels]
    write_film(tmp_path / "a.mp4", iter(frames), 12.5, False)
    with av.open(tmp_path / "a.mp4") as video:
        read = list(video.decode(video=0))
        assert video.streams.video[0].codec_context.name == "h264"
    assert [frame.time for frame in read] == pytest.approx(np.arange(7) / 12.5)
    assert {(frame.format.name, frame.colorspace) for frame in read} == {("yuv420p", 1)}
    # BT.709's luma in the range 16 to 235, whatever the decoder would make of the tags.
    luma = 16 + 219 / 255 * (frames * np.array([0.2126, 0.7152, 0.0722])).sum(3)
    assert np.abs(read[0].to_ndarray()[:height, :width] - luma[0]).mean() < 1
    pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in read]).astype(int)
    assert np.abs(pixels[:, :height, :width] - frames).mean() < 4


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.mp4"])
def test_an_interrupted_film_leaves_the_earlier_file(tmp_path, name):
    def frames():
        yield from ramps(3)
        raise KeyboardInterrupt

    (tmp_path / name).write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_film(tmp_path / name, frames(), 25, False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
