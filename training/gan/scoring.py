"""Scoring a generator's samples, as a run does with its snapshots."""

from collections.abc import Iterator, Sequence

from qiren.dnnlib.console import log, result_log
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import Pixels
from qiren.metrics.evaluator import Evaluator
from qiren.metrics.picture_sets import PictureSet, drawn
from qiren.networks.gan import sampling
from qiren.networks.gan.classes import classes_of_seeds
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.rendering import View
from qiren.training.gan.run_folder import RunFolder
from qiren.training.stop_signals import StopSignals


def generated(
    generator: GeneratorModule, count: int, seed: int, class_counts: Sequence[int] | None = None
) -> PictureSet:
    """Untruncated samples. Each seed has latents of its own; 0 has those of `--seeds 0-N`.

    Classes come as often as in `class_counts`, which are by default the training data's.
    """
    side, sha256 = generator.img_resolution, generator.sha256()

    def draw(numbers: Sequence[int]) -> Iterator[Pixels]:
        seeds = [(seed, number) if seed else number for number in numbers]
        if not class_counts:
            return sampling.sample(generator, seeds, View(side, side))
        labels = classes_of_seeds(generator.config, seeds, class_counts)
        return sampling.sample(
            generator, list(map(sampling.Labelled, seeds, labels)), View(side, side)
        )

    key = f"{sha256} {count} {seed}" + (f" {list(class_counts)}" if class_counts else "")
    return drawn(draw, count, side, sha256, key)


def score_snapshot(evaluator: Evaluator, folder: RunFolder, signals: StopSignals) -> None:
    """Score the run's generator, on the same latents each time. A signal drops the score."""
    protocol, kimg = evaluator.protocol, folder.gan.images_seen / 1000
    samples = generated(folder.gan.ema, protocol.samples, protocol.seed)
    try:
        results = signals.unless_stopped(lambda: evaluator.score(samples))
    except (MemoryError, RuntimeError, UserError) as error:  # A score is not worth a run.
        log.warning(f"{kimg:g} kimg: not scored, and training goes on: {error!r}")
        return
    if results is None:
        log.warning(f"{kimg:g} kimg: saved, but not scored")
        return
    folder.record_scores(results)
    scores = ", ".join(f"{result.name} {result.value:.6g}" for result in results)
    result_log.info(f"{kimg:g} kimg: {scores}")
