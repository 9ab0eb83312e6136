"""Scoring a run's snapshots as it trains."""

import sys

from tqdm import tqdm

from qiren.dnnlib.errors import UserError
from qiren.metrics import picture_sets
from qiren.metrics.evaluator import Evaluator
from qiren.training.gan.run_folder import RunFolder
from qiren.training.stop_signals import StopSignals


def score_snapshot(evaluator: Evaluator, folder: RunFolder, signals: StopSignals) -> None:
    """Every snapshot gets the same latents. A request to stop drops the score."""
    protocol, kimg = evaluator.protocol, folder.gan.images_seen / 1000
    samples = picture_sets.generated(folder.gan.average, protocol.samples, protocol.seed)
    try:
        results = signals.unless_stopped(lambda: evaluator.score(samples))
    except (MemoryError, RuntimeError, UserError) as error:  # A score is not worth a run.
        tqdm.write(f"{kimg:g} kimg: not scored, and training goes on: {error!r}", sys.stderr)
        return
    if results is None:
        tqdm.write(f"{kimg:g} kimg: saved, but not scored", sys.stderr)
        return
    folder.record_scores(results)
    scores = ", ".join(f"{result.name} {result.value:.6g}" for result in results)
    tqdm.write(f"{kimg:g} kimg: {scores}")
