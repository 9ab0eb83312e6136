"""Time `qiren explore` in headless Chromium, from moving a slider until the new picture has loaded.

Usage: python benchmarks/explore.py [SCREENSHOT]   (needs the extra dev, and Chromium)
"""

import re
import shutil
import statistics
import subprocess
import sys

from playwright.sync_api import sync_playwright

SLIDERS = {
    "Seed": {"Truncation": (0.4, 0.7), "Zoom": (0.5, 1.2)},
    "Blend": {"Share of the other": (0.1, 0.8)},
    "Edit": {"Standard deviations": (-2, 1.5)},
}
MOVES, MILLISECONDS_BETWEEN = 15, 300
MOVE = """async (slider, value) => {
    const picture = () => document.querySelector("#fresh img");
    const [before, start] = [picture().src, performance.now()];
    slider.value = value;
    slider.dispatchEvent(new Event("input", {bubbles: true}));
    while (picture().src == before || !picture().complete) await new Promise(x => setTimeout(x, 3));
    return performance.now() - start;
}"""


def measure(url: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1300, "height": 600})
        page.goto(url)
        page.get_by_role("spinbutton", name="Seed", exact=True).fill("5")
        for mode, sliders in SLIDERS.items():
            page.get_by_role("radio", name=mode).click()
            page.wait_for_timeout(2000)
            for label, (low, high) in sliders.items():
                slider, times = page.get_by_label(f"range slider for {label}"), []
                for move in range(MOVES):
                    times.append(slider.evaluate(MOVE, low + (high - low) * move / (MOVES - 1)))
                    page.wait_for_timeout(MILLISECONDS_BETWEEN)
                print(f"{label}: median {statistics.median(times):.0f} ms, most {max(times):.0f}")
        for path in sys.argv[1:]:
            page.screenshot(path=path)


if __name__ == "__main__":
    command = [sys.executable, "-m", "qiren", "explore", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            measure(re.search(r"http\S+", server.stdout.readline())[0])
        finally:
            server.terminate()
