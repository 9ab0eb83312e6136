"""The page of `qiren explore`, driven in headless Chromium.

After each control, the picture must be the one that the page's own command makes.
"""

import http.client
import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import qiren
from qiren.dnnlib.outputs import SAMPLE, maker_of
from qiren.explore.scene import BLEND, Explorer, Scene
from qiren.networks.gan.model_file import save_generator

CLASSES = {"cond": True, "classes": ("cat", "<b>it's</b> $x"), "class_counts": (1, 1)}


@pytest.fixture
def run(tmp_path, monkeypatch, make_generator):
    """A run whose two snapshots are replaced by generators that draw lively pictures."""
    monkeypatch.chdir(tmp_path)
    tiny = {"latent_size": 8, "hidden": (8,), "discriminator_width": 8, "batch": 8}
    folder = qiren.train(None, "my run", resolution=16, kimg=0.008, device="cpu", **tiny).path
    for name in ("generator-000000004", "generator-000000008"):
        generator = make_generator(**CLASSES)
        generator.layers[-1].weight.data *= 3
        save_generator(folder / f"{name}.safetensors", generator, {"kimg": 1})
    shutil.copy(folder / "generator-000000008.safetensors", folder / "generator.safetensors")
    return folder


@contextmanager
def serving(network):
    command = [sys.executable, "-m", "qiren", "explore", "--no-browser", f"--network={network}"]
    Path("temporary").mkdir()
    lax = {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ALLOWED_PATHS": str(Path.cwd())}
    environment = os.environ | lax | {"TMPDIR": str(Path("temporary").resolve())}
    # A job in a shell's background would pass on that it ignores Ctrl-C.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "text": True}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, **options) as server:
        try:
            yield server, re.search(r"http\S+", server.stdout.readline())[0]
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0 and not list(Path("temporary").glob("qiren-*"))
        finally:
            server.kill()


@contextmanager
def browsing(url):
    """The page, which may ask nothing of any other address."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser, foreign = playwright.chromium.launch(executable_path=program), []
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.route(
            lambda x: not x.startswith(url), lambda x: foreign.append(x.request.url) or x.abort()
        )
        page.goto(url)
        yield page
        browser.close()
    assert not foreign


def shown(page, name="fresh"):
    content = page.request.get(page.locator(f"#{name} img").get_attribute("src")).body()
    return np.asarray(Image.open(io.BytesIO(content)))


def status_of(url, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers)
    status = connection.getresponse().status
    connection.close()
    return status


@pytest.mark.slow
def test_each_control_gives_the_picture_of_its_command(run, cli, within_a_level):
    Image.fromarray(qiren.load(run).generate(9, size=32)[0]).save("my photo.png")
    with serving(run) as (server, url), browsing(url) as page:
        command, seen = page.locator("#command textarea, #command input"), []

        def settles_on(part):
            expect(command).to_have_value(re.compile(re.escape(part)), timeout=30_000)
            *earlier, last = (shlex.split(x)[1:] for x in command.input_value().splitlines())
            for words in earlier * (not Path("projected").exists()):
                assert cli(*words)[0] == 0
            shutil.rmtree("out", ignore_errors=True)
            assert cli(*last)[0] == 0
            (file,) = Path("out").glob("*") if last[0] == "generate" else [f"{last[0]}.png"]
            side = len(picture := shown(page))
            within_a_level(picture, np.asarray(Image.open(file))[-side:, -side:])
            assert not any(np.array_equal(picture, x) for x in seen[-1:])
            seen.append(picture)

        def slide(label, value, part):
            page.get_by_label(f"range slider for {label}").fill(str(value))
            settles_on(part)

        def choose(label, part):
            page.get_by_label(label, exact=True).click()
            settles_on(part)

        settles_on("--seeds=0 --class=cat")
        page.get_by_role("spinbutton", name="Seed", exact=True).fill("5")
        settles_on("--seeds=5")
        page.get_by_label("Class").click()
        page.get_by_role("option", name=CLASSES["classes"][1]).click()
        settles_on("</b> $x'")
        slide("Truncation", 0.9, "--trunc=0.9")
        slide("Snapshot", 0, "000000004")
        slide("Snapshot", 1, "000000008")
        choose("128", "--size=128")

        slide("Zoom", 1, "--window=-0.5,-0.5,0.5,0.5")
        slide("Across", 0.25, "--window=-0.25,")
        slide("Down", -1, "--window=-0.25,-1.0,0.75,0.0")
        whole = qiren.load(run).generate(5, classes=1, trunc=0.9)[0]
        enlarged = Image.fromarray(whole).resize((256, 256), Image.Resampling.BICUBIC)
        within_a_level(shown(page, "bicubic"), np.asarray(enlarged)[:128, 96:224])
        box = page.locator("#fresh img").bounding_box()  # The picture lies in its middle.
        place = {"x": box["width"] / 2 - 0.3 * 128, "y": box["height"] / 2 + 0.3 * 128}
        page.locator("#fresh img").click(position=place)
        settles_on("--window=-0.5")
        window = re.search(r"--window=(\S+)", command.input_value())[1].split(",")
        assert list(map(float, window)) == pytest.approx([-0.55, -0.7, 0.45, 0.3], abs=0.02)

        choose("Blend", "--at=0.5")
        slide("Share of the other", 0.3, "--at=0.3")
        choose("w", "--space=w")
        page.get_by_role("spinbutton", name="Other seed").fill("8")
        settles_on("--seeds=5,8")
        choose("Mix", "--donors=8 --layers=0 ")
        choose("2", "--layers=0,2")
        choose("Edit", "--amounts=0")
        slide("Standard deviations", -2, "--amounts=-2")
        slide("Direction", 3, "--directions=3")

        with page.expect_download() as saving:
            page.locator("#fresh").get_by_role("button", name="Download").click()
        assert maker_of(saving.value.path()) == SAMPLE
        np.testing.assert_array_equal(Image.open(saving.value.path()), seen[-1])

        page.get_by_text("A photo", exact=True).click()
        page.get_by_label("Fine-tune").check()
        page.locator("input[type=file]").set_input_files(run / "stats.jsonl")
        expect(page.get_by_text("cannot read")).to_be_visible(timeout=30_000)
        page.get_by_role("button", name="Clear").first.click()
        page.locator("input[type=file]").set_input_files("my photo.png")
        settles_on("--target='my photo.png' --outdir=projected --finetune")
        page.get_by_role("button", name="Clear").first.click()
        settles_on("--seeds=5")

        listening = [x for x in psutil.Process(server.pid).net_connections() if not x.raddr]
        assert [x.laddr.ip for x in listening] == ["127.0.0.1"]
        assert status_of(url, "/") == 200 and status_of(url, "/", Host="example.org") == 400
        assert (
            status_of(url, f"/gradio_api/file={Path('my photo.png').resolve()}".replace(" ", "%20"))
            == 403
        )


def test_a_generator_without_coordinates_is_shown_at_its_own_size(
    repository, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    explorer = Explorer(str(repository / "tests/fixtures/format1-stylegan2.safetensors"), "cpu")
    scene = Scene(mode=BLEND, space="w", zoom=1)
    fresh, enlarged = explorer.pictures(scene)
    assert cli(*shlex.split(explorer.command(scene))[1:])[0] == 0
    np.testing.assert_array_equal(fresh, Image.open("interpolate.png"))
    assert (fresh.width, enlarged.width) == (explorer.first.resolution, 256)


def test_one_frame_is_that_of_the_whole_path(model_file, within_a_level):
    generator = qiren.load(model_file)
    within_a_level(generator.interpolate([1, 2], at=0.25), generator.interpolate([1, 2], 5)[1:2])
    with pytest.raises(qiren.UserError, match="for two seeds"):
        generator.interpolate([1, 2, 3], at=0.5)
