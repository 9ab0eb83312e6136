"""The extraction of pictures' features, and of what the metrics need of them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.cache import cache_folder
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.media.pictures import Pixels
from qiren.dnnlib.saved_batches import SavedBatch, discard, resumable
from qiren.metrics.features.backbones import MisfitError
from qiren.metrics.features.resizing import RESIZERS
from qiren.metrics.features.spaces import FEATURES
from qiren.metrics.features.weights import Weights
from qiren.metrics.moments import Gaussian, Moments
from qiren.metrics.picture_sets import PictureSet
from qiren.torch_utils.devices import full_precision, many_steps


@dataclass(frozen=True)
class Summary:
    """A set's statistics and, where they were kept, its (pictures, size) features."""

    gaussian: Gaussian
    rows: Tensor | None = None


class Extractor:
    def __init__(self, weights: Weights, device: torch.device) -> None:
        self.weights, self.device = weights, device
        self.space = FEATURES[weights.features]
        tensors = weights.read()
        try:
            with torch.random.fork_rng(devices=[]):  # Leave the caller's random numbers alone.
                network = self.space.build(tensors)
        except MisfitError as error:
            raise weights.refusal("its tensors do not fit the network") from error
        self._dtype = torch.bfloat16 if weights.bf16 else torch.float32
        self._network = network.eval().to(device, self._dtype).to(memory_format=torch.channels_last)
        self._centre = torch.tensor(self.space.centre, device=device)[:, None, None]
        self._spread = torch.tensor(self.space.spread, device=device)[:, None, None]
        self._pictures_per_pass = 16 if device.type == "cpu" else 64

    @torch.no_grad()
    def __call__(self, pictures: Pixels, resizing: str) -> Tensor:
        """The pictures' features: (pictures, size) float32, on the device.

        The pictures are (pictures, side, side, 3) uint8.
        """
        with full_precision(), many_steps(self.device):
            images = (RESIZERS[resizing](pictures, self.device) - self._centre) / self._spread
            return self._network(images.to(self._dtype, memory_format=torch.channels_last)).float()

    def summarise(
        self, pictures: PictureSet, resizings: Sequence[str], *, keep_rows: bool, title: str
    ) -> dict[str, Summary]:
        """The pictures' summary under each resizing, from one pass over them.

        Until `forget`, a pass goes on where one was cut short. Rows are kept only under the space's
        own resizing, the one that KID and recall use.
        """
        moments = {resizing: Moments(self.space.size) for resizing in resizings}
        rows = (
            {self.space.resizing: torch.empty(pictures.count, self.space.size)} if keep_rows else {}
        )
        places, done = pictures.places or range(pictures.count), 0

        def compute(first: int) -> Iterator[SavedBatch]:
            style = {"smoothing": 0.02, "initial": done}
            with progress_bar(title, pictures.count, " pictures", **style) as bar:
                for batch in pictures.batches(first):
                    yield self._features(batch, resizings, bar.update).numpy()

        with closing(resumable(self._progress_folder(pictures, resizings), compute)) as batches:
            for batch in map(torch.from_numpy, batches):
                for resizing, features in zip(resizings, batch, strict=True):
                    moments[resizing].add(features)
                    if resizing in rows:
                        rows[resizing][list(places[done : done + len(features)])] = features
                done += batch.shape[1]
        return {key: Summary(moments[key].gaussian(), rows.get(key)) for key in resizings}

    def forget(self, pictures: PictureSet, resizings: Sequence[str]) -> None:
        discard(self._progress_folder(pictures, resizings))

    def _features(
        self, batch: Pixels, resizings: Sequence[str], count: Callable[[int], object]
    ) -> Tensor:
        """A batch's features under each resizing: (resizings, pictures, size), on the CPU."""
        parts = []
        for part in (batch[cut] for cut in slices(len(batch), self._pictures_per_pass)):
            parts.append(torch.stack([self(part, resizing) for resizing in resizings]))
            count(len(part))
        features = torch.cat(parts, dim=1).cpu()
        if not features.isfinite().all():
            raise UserError(f"{self.weights.path} gives features that are not finite")
        return features

    def _progress_folder(self, pictures: PictureSet, resizings: Sequence[str]) -> Path:
        key = f"{self.weights.version} {pictures.key} {self.weights.key} {list(resizings)}"
        return cache_folder() / "unfinished" / hashlib.sha256(key.encode()).hexdigest()[:32]
