"""The GAN's training loop."""

import dataclasses
import math
import signal
from collections import defaultdict
from contextlib import closing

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
from qiren.training.stop_signals import StopSignals

IMAGES_PER_TICK = 4000  # StyleGAN's unit of logging, in which --snap counts.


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

    with StopSignals() as signals, closing(Progress(settings.kimg, minutes)) as progress:
        while True:
            before = gan.images_seen
            indices = batch_indices(settings.seed, before, settings.batch, len(pictures))
            for name, value in gan.step(torch.from_numpy(pictures[indices])).items():
                stats[name].append(value)
            progress.update(gan.images_seen)

            last = progress.finished or bool(signals.received)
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
                        score_snapshot(evaluator, gan.average, training, folder, signals)
                if signals.received:
                    return signals.received[0]
            if last:
                return None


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
