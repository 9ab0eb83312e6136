"""Fits of arrays, scattered points and videos, with points left out and under noise."""

import json
import signal
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import qiren
from qiren.dnnlib.media.films import write_film
from qiren.dnnlib.media.layout import Selection
from qiren.dnnlib.media.signal_sources import read_signal
from qiren.training.signal import loop

SIREN = {"model": "siren", "width": 16, "depth": 2, "lr": 0.003, "steps": 200, "device": "cpu"}
FLAGS = [f"--{name}={value}" for name, value in SIREN.items()]
TINY = {"qubits": 2, "depth": 2, "steps": 5, "device": "cpu"}
COLUMNS = Selection(coordinates=("x", "y"), values=("height",))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ramp(i, j, k):
    return 1000 + i + 2 * j - 3 * k


def test_an_array_keeps_its_shape_units_and_indices(cli):
    array = np.fromfunction(ramp, (6, 7, 8))
    np.save("ramp.npy", array)
    status, output, _ = cli("fit", "ramp.npy", *FLAGS, "--outdir=fit")
    assert status == 0 and "6x7x8 points" in output
    fit, found = qiren.load_fit("fit"), np.load("fit/reconstruction.npy")
    rmse = json.loads(Path("fit/metrics.json").read_text())["rmse"]
    assert rmse == pytest.approx(np.square(found - array).mean() ** 0.5, rel=1e-3) and rmse < 0.5
    assert fit.axes == {"0": (-0.5, 5.5), "1": (-0.5, 6.5), "2": (-0.5, 7.5)}
    assert fit(torch.tensor([1, 2, 5])).item() == pytest.approx(found[1, 2, 5], abs=1e-3)
    np.testing.assert_allclose(fit.render(slice={1: 4}), found[:, 4], atol=1e-3)
    np.testing.assert_allclose(fit.render((18, 21, 8))[1::3, 1::3], found, atol=1e-3)
    np.testing.assert_allclose(fit.render((18, 8), slice={1: 4})[1::3], found[:, 4], atol=1e-3)
    assert fit.render((3, 7, 4))[1, 3, 1] == pytest.approx(ramp(2.5, 3, 2.5), abs=1)

    for _ in range(2):  # It may replace its own file.
        assert cli("render", "--model=fit", "--slice=0=2", "--out=cut.npy")[0] == 0
    np.testing.assert_allclose(np.load("cut.npy"), found[2], atol=1e-3)
    assert cli("render", "--model=fit", "--slice=0=2", "--size=14", "--out=cut.png")[0] == 0
    assert cli("render", "--model=fit", "--out=all.gif")[0] == 0
    with Image.open("cut.png") as cut, Image.open("all.gif") as film:
        assert (cut.size, film.size, film.n_frames) == ((16, 14), (8, 7), 6)
    assert "not an earlier output" in cli("render", "--model=fit", "--out=ramp.npy")[2]


@pytest.mark.parametrize(
    ("shape", "flags", "axes"),
    [
        ((20,), {}, 1),
        ((9, 2), {}, 1),
        ((9, 2), {"channels": False}, 2),
        ((9, 6), {"channels": True}, 1),
        ((3, 2, 3, 2, 5), {}, 5),
    ],
)
def test_an_array_of_any_dimension_renders_as_it_came(shape, flags, axes):
    fit = qiren.fit(values=torch.rand(shape, requires_grad=True), **TINY, **flags)
    assert (fit.render().shape, len(fit.axes)) == (shape, axes)


def test_scattered_points_generalise_in_their_own_units():
    random = np.random.default_rng(0)
    corner, sides = np.array([5e8, -3.0]), np.array([100, 0.01])

    def heights(places):
        x, y = ((places - corner) / sides).T
        return np.stack([7e7 + np.sin(3 * x) + y, x * y / 1000], axis=1)

    places, others = corner + sides * random.random((2, 400, 2))
    fit = qiren.fit(coordinates=places, values=heights(places), holdout=0.25, **SIREN)
    errors = np.abs(fit(torch.tensor(others)).numpy() - heights(others)).mean(0)
    assert (errors < [0.03, 3e-5]).all()
    assert fit.metrics["points"] == 300 and 0 < fit.metrics["held_out_rmse"] < 0.03
    middle = heights(np.mean(list(fit.axes.values()), axis=1)[None])[0]
    np.testing.assert_allclose(fit.render((5, 3))[1, 2], middle, atol=0.05, rtol=0)


@pytest.mark.parametrize("kind", ["picture", "array", "points"])
def test_what_is_held_out_has_no_say_in_the_fit(kind):
    mask, fits = np.zeros((50, 50), bool), []
    mask[10:20, 5:25] = True
    grid = np.stack(np.indices(mask.shape), axis=-1)
    for hidden in (0, 255):
        values = np.where(mask, hidden, 100 + grid.sum(-1)).astype(np.uint8)
        given = {"source" if kind == "picture" else "values": values}
        given |= {"coordinates": grid} if kind == "points" else {}
        fits.append(qiren.fit(**given, mask=mask, steps=3, device="cpu"))
    np.testing.assert_array_equal(fits[0].render(), fits[1].render())
    first, second = (fit.metrics for fit in fits)
    assert (first["points"], first["mse"]) == (2300, second["mse"])
    assert first["held_out_mse"] != second["held_out_mse"]


def test_a_masked_picture_is_inpainted_and_scored_apart(cli):
    picture = np.add.outer(np.arange(0, 96, 4), np.arange(0, 128, 4)).astype(np.uint8)
    mask = np.zeros_like(picture, bool)
    mask[8:14, 10:18] = True
    Image.fromarray(picture).save("picture.png")
    Image.fromarray(mask).convert("L").save("mask.jpg")
    status, output, _ = cli("fit", "picture.png", "--mask=mask.jpg", *FLAGS, "--outdir=fit")
    assert status == 0 and "held out: MSE" in output and "720 points of 32x24 pixels" in output
    squares = np.square(qiren.load_fit("fit").render()[..., 0] - (picture / 127.5 - 1))
    metrics = json.loads(Path("fit/metrics.json").read_text())
    expected = [squares[~mask].mean(), squares[mask].mean()]
    assert [metrics["mse"], metrics["held_out_mse"]] == pytest.approx(expected, rel=1e-3)
    inpainted, whole = (
        np.asarray(Image.open(f"fit/{x}.png")) for x in ("inpainted", "reconstruction")
    )
    np.testing.assert_array_equal(inpainted, np.where(mask, whole, picture))
    assert np.abs(inpainted.astype(int) - picture).max() < 8
    # Every pixel to which a masked one adds anything is left out.
    smaller = qiren.fit("picture.png", mask="mask.jpg", size=12, **TINY)
    assert smaller.metrics["points"] == 16 * 12 - 5 * 6


def test_values_that_are_not_known_are_left_out_and_filled_in(caplog):
    array = np.fromfunction(ramp, (6, 7, 8))
    holed = np.where(np.random.default_rng(0).random(array.shape) < 0.2, np.nan, array)
    fit = qiren.fit(values=holed, outdir="fit", **SIREN)
    assert f"{np.isnan(holed).sum()} points have no value" in caplog.text
    assert "held_out_mse" not in fit.metrics
    inpainted = np.load("fit/inpainted.npy")
    np.testing.assert_allclose(inpainted, array, atol=2)
    np.testing.assert_array_equal(inpainted[~np.isnan(holed)], holed[~np.isnan(holed)])
    assert qiren.fit(values=holed, size=(3, 3, 4), **TINY).metrics["points"] == 36
    qiren.fit("camera", "fit", size=4, overwrite=True, **TINY)
    assert not list(Path("fit").glob("*.npy"))


def test_a_few_gaps_leave_the_bandwidth_and_many_lower_it():
    fits = (qiren.fit("camera", size=64, holdout=x, steps=1) for x in (0, 0.001, 0.2))
    whole, few, many = (fit.metrics["settings"]["model"]["bandwidth"] for fit in fits)
    assert few == pytest.approx(whole, rel=0.06) and many < whole / 2


def test_whole_coordinates_keep_their_digits():
    times = np.arange(50) + 1_700_000_000
    fit = qiren.fit(coordinates=times, values=np.arange(50), **SIREN)
    assert fit(torch.tensor(times[:, None])).diff().min() > 0.3


def frames():
    return [np.full((16, 24, 3), (40 * x, 100, 200 - 30 * x), np.uint8) for x in range(6)]


@pytest.mark.parametrize("name", ["clip.gif", "clip.mp4"])
def test_a_video_is_fitted_and_rendered_at_any_rate(cli, name):
    write_film(Path(name), frames(), 10, False)
    part = read_signal(Path(name), Selection(start=0.2, duration=0.3, size=8))
    assert (part.layout.size, part.layout.frame_rate) == ((12, 8, 3), pytest.approx(10))
    np.testing.assert_allclose(part.pixels[:, 0, 0], np.array(frames())[2:5, 0, 0], atol=3)

    assert cli("fit", name, *FLAGS, "--size=4", "--outdir=fit")[0] == 0
    assert cli("render", "--model=fit", "--rate=20", "--out=smooth.mp4")[0] == 0
    assert "fps must be" in cli("render", "--model=fit", "--rate=60", "--out=fast.gif")[2]
    with av.open("smooth.mp4") as film:
        assert (film.streams.video[0].average_rate, film.streams.video[0].frames) == (20, 12)
    with Image.open("fit/reconstruction.gif") as film:
        reds = [x.convert("RGB").getpixel((0, 0))[0] for x in ImageSequence.Iterator(film)]
    np.testing.assert_allclose(reds, range(0, 240, 40), atol=12)
    assert qiren.load_fit("fit").render(8).shape == (6, 8, 12, 3)
    assert qiren.load_fit("fit").render(8, slice={"t": 0}).shape == (8, 12, 3)


def test_a_phones_video_is_upright_and_its_sound_can_be_chosen():
    picture = np.zeros((16, 32, 3), np.uint8)
    picture[:, :16] = 255
    with av.open("phone.mp4", "w") as file:
        video, audio = file.add_stream("libx264", 10), file.add_stream("aac", 8000, layout="mono")
        video.codec_context.width, video.codec_context.height = 32, 16
        video.set_display_rotation(-90)
        for _ in range(2):
            file.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        tone = av.AudioFrame.from_ndarray(np.sin(np.arange(4000, dtype="f"))[None], "fltp", "mono")
        tone.sample_rate = 8000
        file.mux([*audio.encode(tone), *audio.encode(), *video.encode()])
    pixels = read_signal(Path("phone.mp4"), Selection()).pixels
    assert pixels.shape[:3] == (2, 32, 16) and pixels[:, :14].min() > 240
    assert read_signal(Path("phone.mp4"), Selection(sound=True)).layout.sample_rate == 8000


@pytest.mark.parametrize(
    "text",
    [
        "x,y,height\n0,1,2.5\n4,-1,1250\n",
        '\ufeffSurvey\r\n\r\nHeight ;note;X;Y\r\n2,5;a;0;1\r\n;;;\r\n1250;"b;c";4;-1\r\n',
        "# x y height\n0  1 2.5e0\n# calibrated\n4 \N{MINUS SIGN}1   1250",
        "# x y height\n0\t1\t2.5\n4\t-1\t1250\n",
        "# Columns x y height follow\nx,y,height\n0,1,2.5\n4,-1,1250\n",
        ",x,y,height\n7,0,1,2.5\n8,4,-1,1250,\n",
        "x\ty\theight\n0\t1\t2.5\n4\t-1\t1250\n",
    ],
)
def test_a_table_is_read_as_people_save_it(text):
    Path("a.csv").write_bytes(text.encode())
    found = read_signal(Path("a.csv"), COLUMNS)
    assert found.values.tolist() == [[2.5], [1250]]
    assert found.coordinates.tolist() == [[-1, 1], [1, -1]]
    assert (found.layout.axes.lows, found.layout.axes.highs) == ((0, -1), (4, 1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n0,1,2", "no header has the columns x, y, height; it begins with 'x,y,z'"),
        ("x,y,height,x\n0,1,2,3", "several columns named 'x'"),
        ("x,y,height\n0,1,2\n0,1,2,5", "line 3 has 4 cells"),
        ("x,y,height\n0,1,2\n,1,2", "line 3 has '' as x"),
        ("x,y,height\n0,1,2 m", "line 2 has '2 m' as height"),
        ('x,y,height\n0,1,"1,250"\n1,1,3', "decimals or thousands"),
        ("x;y;height\n0;1;2,5\n1;1;1.250", "decimals or thousands"),
        ("name,x,y,height\na,0,1,2\nTotal,0,1,2\n", "line 3 sums up"),
        ("x,y,height\n", "no rows"),
    ],
)
def test_a_table_that_is_unclear_is_refused(text, cause):
    Path("a.csv").write_text(text)
    with pytest.raises(qiren.UserError, match=cause):
        read_signal(Path("a.csv"), COLUMNS)


def test_a_tables_fit_fills_its_gaps_and_keeps_names_as_text(cli):
    rows = [f"{x / 10},{'' if x == 7 else 3 * x}" for x in range(30)]
    Path("a.csv").write_text("\n".join(["$t^,=cmd()", *rows]))
    status, _, log = cli(
        "fit", "a.csv", "--coordinates=$t^", "--values==cmd()", *FLAGS, "--outdir=fit"
    )
    assert status == 0 and Path("fit/figure.png").exists(), log
    header, *lines = Path("fit/reconstruction.csv").read_text().splitlines()
    assert header == "$t^,'=cmd()"
    assert list(map(float, lines[7].split(","))) == [pytest.approx(0.7), pytest.approx(21, abs=1)]


def test_an_npz_gives_its_only_array_a_chosen_one_or_its_points():
    np.savez("one.npz", a=np.ones(5))
    np.savez("two.npz", a=np.ones(5), b=np.ones(6))
    np.savez("points.npz", coordinates=np.eye(3), values=np.ones(3))
    assert read_signal(Path("one.npz"), Selection()).layout.size == (5,)
    assert read_signal(Path("two.npz"), Selection(key="b", size=3)).values.shape == (3, 1)
    assert read_signal(Path("points.npz"), Selection()).layout.axes.names == ("x", "y", "z")
    with pytest.raises(qiren.UserError, match="with --key: 'a', 'b'"):
        read_signal(Path("two.npz"), Selection())
    np.save("code.npy", np.array([print]))
    with pytest.raises(qiren.UserError, match="cannot read"):
        read_signal(Path("code.npy"), Selection())


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "give a source"),
        ({"values": [1j, 2]}, "real numbers"),
        ({"values": [1, np.inf]}, "infinite"),
        ({"values": [np.nan, np.nan]}, "at least two points"),
        ({"values": np.broadcast_to(0, (5000, 5000))}, "exceed the limit"),
        ({"values": np.ones(5), "coordinates": np.ones((2, 5))}, r"must be \(points, axes\)"),
        ({"values": [1, 2], "coordinates": [0, np.nan]}, "must be finite"),
        ({"values": [1, 2], "coordinates": [0, 1], "size": 3}, "--size is for pictures"),
        ({"values": np.ones(5), "mask": np.ones(4)}, "the mask has shape"),
        ({"values": np.ones(5), "mask": np.zeros(5)}, "leaves nothing out"),
        ({"values": np.ones(5), "mask": np.ones(5)}, "at least two points"),
        ({"source": np.zeros((8, 8), "B"), "mask": Image.new("1", (8, 4), 1)}, "another shape"),
        ({"source": "camera", "holdout": 1}, "holdout must be"),
        ({"source": "camera", "model": "siren", "shots": 9}, "no --shots"),
        ({"source": "camera", "gates": "ry 0", "wiring": "ring"}, "not --gates"),
    ],
)
def test_mistakes_are_named(given, cause):
    with pytest.raises(qiren.UserError, match=cause):
        qiren.fit(**given, steps=1)


def test_a_fit_that_trained_clean_renders_under_noise(cli):
    fit = qiren.fit("camera", "fit", size=8, **TINY)
    clean = fit.render()
    errors = [np.abs(fit.with_noise(depolarizing=p).render() - clean).mean() for p in (1e-3, 1e-2)]
    assert errors[1] / errors[0] == pytest.approx(10, rel=0.2)
    assert cli("render", "--model=fit", "--readout-error=0.5", "--out=flat.npy")[0] == 0
    assert np.load("flat.npy").std() < 1e-6 < clean.std()
    np.testing.assert_array_equal(fit.render(), clean)


def test_a_fit_that_trained_under_noise_keeps_it():
    noisy = {"depolarizing": 0.05, "shots": 50, "encoding": "y", "gates": "ry 0,crx 0 1"}
    fit = qiren.fit("camera", "fit", size=8, **TINY, **noisy)
    np.testing.assert_array_equal(qiren.load_fit("fit").render(), fit.render())
    assert np.abs(fit.render(seed=1) - fit.render()).max() > 1e-3
    np.testing.assert_array_equal(fit.render(shots=0, seed=1), fit.render(shots=0))


def test_a_stopped_fit_goes_on_exactly_under_soap_and_shots(cli, monkeypatch):
    flags = "camera", "--size=48", "--holdout=0.05", "--shots=100", "--steps=20", "--device=cpu"
    with monkeypatch.context() as stopping:
        stopping.setattr(loop, "draw_noise", lambda _: signal.raise_signal(signal.SIGTERM))
        assert cli("fit", *flags, "--outdir=stopped")[0] == 143
    assert "with other values" in cli("fit", *flags, "--holdout=0.1", "--outdir=stopped")[2]
    for name in ("stopped", "whole"):
        assert cli("fit", *flags, f"--outdir={name}")[0] == 0
    assert json.loads(Path("whole/metrics.json").read_text())["settings"]["optimizer"] == "soap"
    np.testing.assert_array_equal(*(qiren.load_fit(x).render() for x in ("stopped", "whole")))
