"""The GAN's training loop. Rank 0 leads and keeps the run's folder; other ranks follow."""

import signal
import time
from collections.abc import Callable
from contextlib import closing

from qiren.dnnlib.console import log
from qiren.dnnlib.data.datasets import Dataset
from qiren.dnnlib.errors import DivergedError
from qiren.metrics.evaluator import Evaluator
from qiren.training.gan.checkpoint import checkpoint_path
from qiren.training.gan.config import MAX_STRENGTH
from qiren.training.gan.progress import Progress
from qiren.training.gan.reals import Reals
from qiren.training.gan.run_folder import RunFolder
from qiren.training.gan.schedule import annealing
from qiren.training.gan.scoring import score_snapshot
from qiren.training.gan.step import Gan
from qiren.training.stop_signals import StopSignals

Callback = Callable[[RunFolder], object]  # A true result ends the call.

IMAGES_PER_TICK = 4000  # StyleGAN's unit of logging, in which --snap counts.
SECONDS_BETWEEN_CHECKPOINTS = 120.0

_GO_ON, _FINISHED = 0, 1000  # Between them lie the numbers of signals.
_AT_CAP = (
    f"augmentation has reached its cap of {MAX_STRENGTH}, and can curb overfitting no further. "
    "If the samples get worse, use an earlier snapshot, more pictures or a higher --gamma."
)


def lead(
    folder: RunFolder,
    data: Dataset,
    minutes: float | None,
    evaluator: Evaluator | None,
    callback: Callback | None,
) -> signal.Signals | None:
    """Train to the settings' length or for `minutes`. Returns the signal that cut it short, if any.

    Every tick is logged, and shown to the callback. A snapshot, every `snap` ticks and at the end,
    is saved, drawn and, given an evaluator, scored.
    """
    gan, run_log = folder.gan, folder.log
    reals = Reals(data.pixels, gan, data.labels)
    snapshot_at, earlier_seconds, at_cap, reported = 0, run_log.seconds, False, len(run_log.records)

    def snapshot() -> int:
        _check_finite(folder, weights=True)
        folder.log_record()
        folder.save()
        folder.keep_generator()
        folder.draw()
        if evaluator is not None and not folder.is_scored:
            with progress.paused():
                score_snapshot(evaluator, folder, signals)
        return gan.images_seen

    def save() -> None:
        _check_finite(folder, weights=True)
        folder.save()

    def callback_stops() -> bool:
        nonlocal reported
        if callback is None or reported == len(run_log.records):
            return False
        reported = len(run_log.records)
        try:
            with progress.paused():
                return bool(callback(folder))
        except BaseException:  # A mistake in it must not cost the run.
            save()
            raise

    with (
        StopSignals() as signals,
        closing(Progress(gan.images_seen, gan.settings.total_images, minutes)) as progress,
    ):
        saved_at = time.monotonic()
        while True:
            # Before the step, so that a run killed within a snapshot makes up for it.
            if _just_passed(gan, IMAGES_PER_TICK * folder.plan.snap):
                snapshot_at, saved_at = snapshot(), time.monotonic()
            elif time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
                save()
                saved_at = time.monotonic()
            if _any_rank_stops(gan, signals, callback_stops() or progress.finished):
                break
            run_log.add_step(gan.step(**reals.next_batch()))
            progress.update(gan.images_seen)
            run_log.seconds = earlier_seconds + progress.seconds
            if _just_passed(gan, IMAGES_PER_TICK):
                run_log.add_step(reals.judge())
                _check_finite(folder, weights=False)
                folder.log_record()
                if not at_cap and (at_cap := gan.augmenter.is_at_cap):
                    log.warning(f"{gan.images_seen / 1000:g} kimg: {_AT_CAP}")
        if snapshot_at != gan.images_seen:
            snapshot()
        callback_stops()
    return signals.first


def follow(gan: Gan, data: Dataset) -> None:
    """Take the same steps as rank 0, until it stops."""
    reals = Reals(data.pixels, gan, data.labels)
    with StopSignals() as signals:
        while not _any_rank_stops(gan, signals, finished=False):
            gan.step(**reals.next_batch())


def _any_rank_stops(gan: Gan, signals: StopSignals, finished: bool) -> bool:
    """Whether any rank wants to stop. A signal may reach one alone; all stop at the same step."""
    own = _FINISHED if finished else max(signals.received, default=_GO_ON)
    reason = gan.ranks.all_reduce_max(
        own, patient=gan.ranks.index > 0
    )  # Only rank 0 has other work.
    if reason not in (_GO_ON, _FINISHED) and not signals.received:
        signals.received.append(signal.Signals(reason))
    return reason != _GO_ON


def _just_passed(gan: Gan, interval: int) -> bool:
    """Whether the last step reached a multiple of this many images."""
    seen = gan.images_seen
    return seen > 0 and seen // interval > (seen - gan.settings.batch) // interval


def _check_finite(folder: RunFolder, weights: bool) -> None:
    broken = folder.log.not_finite()
    if weights and not broken:
        broken = [name for name, x in folder.gan.state().items() if not x.isfinite().all()]
    if not broken:
        return
    cause = (
        f"training diverged by {folder.gan.images_seen / 1000:g} kimg: {broken[0]} is not finite"
    )
    if not folder.saved_images:
        raise DivergedError(f"{cause}; try a lower --glr and --dlr")
    settings = folder.gan.settings
    factor, _ = annealing(settings, folder.gan.images_seen / 1000)  # --resume anneals anew.
    raise DivergedError(
        f"{cause}. The checkpoint from {folder.saved_images / 1000:g} kimg is kept: try "
        f"--glr below {factor * settings.glr:.2g} and "
        f"--dlr below {factor * settings.dlr:.2g}, with "
        f"--resume {checkpoint_path(folder.path, folder.saved_images)} and another --outdir"
    )
