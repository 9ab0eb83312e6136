"""The GAN's training loop."""

import dataclasses
import math
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch
from torch import Tensor

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.pictures import Pixels
from qiren.metrics.evaluator import Evaluator
from qiren.torch_utils.devices import tune_for_many_steps
from qiren.training.draws import batch_indices
from qiren.training.gan import Gan
from qiren.training.progress import Progress
from qiren.training.run_folder import RunFolder
from qiren.training.scoring import score_snapshot

IMAGES_PER_TICK = 4000  # StyleGAN's unit of logging, in which --snap counts.
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def train(
    gan: Gan,
    pictures: Pixels,
    folder: RunFolder,
    minutes: float | None,
    snap: int,
    evaluator: Evaluator | None = None,
) -> signal.Signals | None:
    """Train to the settings' length or for `minutes`. Returns the signal that cut it short, if any.

    Every tick is logged. Every `snap` ticks, and at the end, the averaged generator is saved
    and, given an evaluator, scored.
    """
    settings = gan.settings
    tune_for_many_steps(gan.device)
    stats: dict[str, list[Tensor]] = defaultdict(list)

    with _deferred_signals() as signals, closing(Progress(settings.kimg, minutes)) as progress:
        while True:
            before = gan.images_seen
            indices = batch_indices(settings.seed, before, settings.batch, len(pictures))
            for name, value in gan.step(torch.from_numpy(pictures[indices])).items():
                stats[name].append(value)
            progress.update(gan.images_seen)

            last = progress.finished or bool(signals)
            kimg = gan.images_seen / 1000
            if last or _crossed(before, gan.images_seen, IMAGES_PER_TICK):
                means = {name: torch.stack(values).mean().item() for name, values in stats.items()}
                stats.clear()
                _check_finite(gan, means, folder)
                folder.log({"kimg": kimg, "seconds": round(progress.seconds, 2), **means})
            if last or _crossed(before, gan.images_seen, IMAGES_PER_TICK * snap):
                gan.average.update_mean_style()
                training = {"kimg": kimg, "settings": dataclasses.asdict(settings)}
                folder.snapshot(gan.average, training)
                if evaluator is not None:
                    with progress.paused():
                        score_snapshot(
                            evaluator, gan.average, training, folder, lambda: bool(signals)
                        )
            if last:
                return signals[0] if signals else None


def _crossed(before: int, after: int, interval: int) -> bool:
    return after // interval > before // interval


def _check_finite(gan: Gan, means: dict[str, float], folder: RunFolder) -> None:
    broken = [name for name, value in means.items() if not math.isfinite(value)]
    if not all(tensor.isfinite().all() for tensor in gan.average.parameters()):
        broken.append("a weight of the generator")
    if broken:
        saved = folder.saved_kimg
        kept = "no generator was saved" if saved is None else f"the one from {saved:g} kimg is kept"
        raise UserError(
            f"training diverged by {gan.images_seen / 1000:g} kimg: {broken[0]} is not finite, "
            f"and {kept}; try a lower --glr and --dlr"
        )


@contextmanager
def _deferred_signals() -> Iterator[list[signal.Signals]]:
    """Collect requests to stop, so that the loop can save. A second Ctrl-C acts at once."""
    received: list[signal.Signals] = []
    handled = [number for number in signal.Signals if number.name in _STOP_SIGNALS]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        handled.remove(signal.SIGHUP)  # Under nohup, a closed terminal is no reason to stop.
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in handled if on_main_thread}

    def collect(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(signal.Signals(number))

    for number in previous:
        signal.signal(number, collect)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
