"""Scoring sets of pictures against one reference."""

import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass

from qiren.dnnlib.media.pictures import Pixels
from qiren.metrics.features.extractor import Extractor, Summary
from qiren.metrics.kernel_distance import kernel_distance
from qiren.metrics.moments import frechet_distance
from qiren.metrics.picture_sets import PictureSet
from qiren.metrics.precision_recall import precision_recall
from qiren.metrics.protocol import MEASURES, Protocol
from qiren.metrics.reference import Reference
from qiren.metrics.results import Result
from qiren.torch_utils.devices import for_float64


@dataclass(frozen=True)
class Evaluator:
    protocol: Protocol
    extractor: Extractor
    reference: Reference

    def score(self, samples: PictureSet) -> list[Result]:
        """The results of every metric, from one pass over the samples."""
        protocol, reference, weights = self.protocol, self.reference, self.extractor.weights
        assert samples.count == protocol.samples, "the name would state another count"
        assert reference.resolution in (None, samples.resolution)

        start, clock = time.monotonic(), _SamplingClock(samples)
        summaries = self.extractor.summarise(
            dataclasses.replace(samples, batches=clock.batches),
            protocol.resizings,
            keep_rows=protocol.needs_rows,
            title="Sample features",
        )
        measured = []
        for metric in protocol.metrics:
            resizing = protocol.resizing(metric)
            values = self._compare(metric, summaries[resizing], reference.summaries[resizing])
            measured += [(*pair, resizing) for pair in zip(MEASURES[metric], values, strict=True)]
        self.extractor.forget(samples, protocol.resizings)

        record = {
            "features": weights.label,
            "weights_sha256": weights.sha256,
            "samples": samples.count,
            "seed": protocol.seed,
            "resolution": samples.resolution,
            "real_pictures": reference.count,
            "data_sha256": reference.sha256,
            "source_sha256": samples.sha256,
            "device": str(self.extractor.device),
            "sampling_time": round(clock.seconds, 2),
            "total_time": round(time.monotonic() - start, 2),
        }
        names = protocol.names(weights, reference.known)
        return [
            Result(measure, names[measure], value, {"resizing": resizing} | record)
            for measure, value, resizing in measured
        ]

    def _compare(self, metric: str, samples: Summary, reals: Summary) -> tuple[float, ...]:
        if metric in ("fid", "clean_fid"):
            return (frechet_distance(samples.gaussian, reals.gaussian),)
        assert samples.rows is not None and reals.rows is not None
        device = for_float64(self.extractor.device)
        if metric == "kid":
            return (kernel_distance(samples.rows, reals.rows, self.protocol.seed, device),)
        return precision_recall(samples.rows, reals.rows, device)


class _SamplingClock:
    """A clock that adds up the time that a set takes to make its batches."""

    def __init__(self, pictures: PictureSet) -> None:
        self._pictures = pictures
        self.seconds = 0.0

    def batches(self, first: int) -> Iterator[Pixels]:
        start = time.monotonic()
        for batch in self._pictures.batches(first):
            self.seconds += time.monotonic() - start
            yield batch
            start = time.monotonic()
