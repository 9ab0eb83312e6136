"""How far a run is, by images or by the clock, and the bar that shows it."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from qiren.dnnlib.console import forgiving

_BAR = "Training {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"


class Progress:
    """A run's progress and its bar.

    It goes from `images_seen` to `total_images` or for `minutes`, whichever ends first.
    """

    def __init__(self, images_seen: int, total_images: float, minutes: float | None) -> None:
        self._first_image, self._images_to_go = images_seen, total_images - images_seen
        self._total_seconds = math.inf if minutes is None else 60 * minutes
        self._start = time.monotonic()
        self._share = 0.0 if self._images_to_go > 0 else 1.0
        self._bar = tqdm(
            file=forgiving(sys.stderr),
            total=1,
            initial=self._share,
            bar_format=_BAR,
            smoothing=0,
            miniters=0,
            mininterval=0.5 if forgiving(sys.stderr).isatty() else 10,  # Spare a log file.
        )

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    @property
    def finished(self) -> bool:
        return self._share >= 1

    def update(self, images_seen: int) -> None:
        first, seconds = self._share == 0, self.seconds
        images = images_seen - self._first_image
        self._share = min(max(images / self._images_to_go, seconds / self._total_seconds), 1)
        status = f"{images_seen / 1000:.1f} kimg, {images / seconds:.0f} images/s"
        self._bar.n = self._share  # Set, not added: rounding must not carry it past the total.
        self._bar.set_postfix_str(status, refresh=first)
        self._bar.update(0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock within the block.

        Time spent there counts neither towards the limit nor in the rate.
        """
        self._bar.refresh()
        start = time.monotonic()
        try:
            yield
        finally:
            pause = time.monotonic() - start
            self._start += pause
            if not self._bar.disable:
                self._bar.start_t += pause
                self._bar.last_print_t += pause

    def close(self) -> None:
        self._bar.close()
