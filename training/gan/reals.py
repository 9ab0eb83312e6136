"""The real pictures of each step, taken from where they are quickest to reach."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.data.classes import Labels
from qiren.dnnlib.media.pictures import Pixels
from qiren.networks.gan.discriminators import deviation_group
from qiren.networks.gan.generator import one_hot
from qiren.torch_utils.devices import send
from qiren.torch_utils.pixels import from_uint8
from qiren.training.gan.config import FEWEST_HELD_OUT
from qiren.training.gan.draws import batch_indices
from qiren.training.gan.step import Gan

_SHARE_OF_FREE_MEMORY = 0.25  # The rest is for the step, and for scoring.
_BYTES_PER_UPLOAD = 2**26
_MOST_HELD_OUT = 0.02  # Of the set.


class Reals:
    """A run's pictures and labels. They move to a GPU that has room, or else batch by batch."""

    def __init__(self, pictures: Pixels, gan: Gan, labels: Labels | None = None) -> None:
        self._pictures, self._gan, self._labels = pictures, gan, labels
        group = deviation_group(gan.settings.batch)
        self._held_out = held_out_places(len(pictures), gan.settings.held_out, group)
        self._trained = np.delete(np.arange(len(pictures)), self._held_out)
        self._resident = None
        if pictures.nbytes <= _room(gan.device):
            self._resident = torch.empty(pictures.shape, dtype=torch.uint8, device=gan.device)
            for part in slices(len(pictures), _BYTES_PER_UPLOAD // pictures[0].nbytes):
                self._resident[part].copy_(torch.tensor(pictures[part]))

    def next_batch(self) -> dict[str, Tensor]:
        """This rank's share, on the device, as the arguments of `Gan.step`."""
        gan, settings = self._gan, self._gan.settings
        order = batch_indices(settings.seed, gan.images_seen, settings.batch, len(self._trained))
        return self._fetch(self._trained[order[gan.share]])

    @torch.no_grad()
    def judge(self) -> dict[str, Tensor]:
        """The discriminator's mean logit on the held-out pictures, and on as many trained ones.

        Neither are augmented, so a gap between the two is what it has learned by heart.
        """
        if not len(self._held_out):
            return {}
        found = {}
        # Neighbours in the set are alike where it is sorted, as by class.
        for name, places in (("held_out", self._held_out), ("trained", self._held_out + 1)):
            batches = (
                self._fetch(places[part]) for part in slices(len(places), self._gan.pass_size)
            )
            logits = [self._logits(**batch) for batch in batches]
            found[f"{name}_logit"] = torch.cat(logits).mean()
        return found

    def _logits(self, pictures: Tensor, labels: Tensor | None = None) -> Tensor:
        c = None if labels is None else one_hot(labels, self._gan.generator.c_dim)
        return self._gan.judge(c, self._gan.as_judged(from_uint8(pictures)))

    def _fetch(self, indices: NDArray[np.int64]) -> dict[str, Tensor]:
        gan = self._gan
        if self._resident is None:
            batch = send(torch.from_numpy(self._pictures[indices]), gan.device)
        else:
            batch = self._resident[send(torch.from_numpy(indices), gan.device)]
        found = {"pictures": batch.expand(-1, -1, -1, gan.settings.generator.channels)}
        if self._labels is not None:
            found["labels"] = send(torch.from_numpy(self._labels.indices[indices]), gan.device)
        return found


def held_out_places(count: int, wanted: int, group: int) -> NDArray[np.int64]:
    """Evenly spread over a set of `count` pictures, in whole groups of the discriminator's."""
    number = min(wanted, int(_MOST_HELD_OUT * count))
    number = number // group * group if number >= FEWEST_HELD_OUT else 0
    return np.arange(number) * count // max(number, 1)


def _room(device: torch.device) -> float:
    """Bytes that pictures may take. A CPU reads them where they are, which may be a mapped file."""
    return (
        _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    )
