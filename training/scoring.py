"""Scoring a run's snapshots as it trains."""

from collections.abc import Callable, Mapping
from typing import Any

from tqdm import tqdm

from qiren.metrics import picture_sets
from qiren.metrics.evaluator import Evaluator
from qiren.networks.generator import InrGenerator
from qiren.training.run_folder import RunFolder


class _StopRequestedError(Exception):
    pass


def score_snapshot(
    evaluator: Evaluator,
    generator: InrGenerator,
    training: Mapping[str, Any],
    folder: RunFolder,
    stop_requested: Callable[[], bool],
) -> None:
    """Every snapshot gets the same latents. A request to stop drops the score."""

    def check_in() -> None:
        if stop_requested():
            raise _StopRequestedError

    protocol = evaluator.protocol
    samples = picture_sets.generated(generator, protocol.samples, protocol.seed)
    try:
        results = evaluator.score(samples, check_in)
    except _StopRequestedError:
        return
    folder.record_scores(generator, training, results)
    scores = ", ".join(f"{result.name} {result.value:.6g}" for result in results)
    tqdm.write(f"{training['kimg']:g} kimg: {scores}")
