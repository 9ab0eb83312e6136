"""The real pictures of each step, taken from where they are quickest to reach."""

import torch
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.pictures import Pixels
from qiren.torch_utils.devices import send
from qiren.training.draws import batch_indices
from qiren.training.gan import Gan

_SHARE_OF_FREE_MEMORY = 0.25  # The rest is for the step, and for scoring.
_BYTES_PER_UPLOAD = 2**26


class Reals:
    """They move to a GPU that has room for them. Otherwise each batch is sent as it is needed."""

    def __init__(self, pictures: Pixels, gan: Gan) -> None:
        self._pictures, self._gan = pictures, gan
        self._resident = None
        if pictures.nbytes <= _room(gan.device):
            self._resident = torch.empty(pictures.shape, dtype=torch.uint8, device=gan.device)
            for part in slices(len(pictures), _BYTES_PER_UPLOAD // pictures[0].nbytes):
                self._resident[part].copy_(torch.tensor(pictures[part]))

    def next_batch(self) -> Tensor:
        """This rank's share, as uint8 on the device: (count, size, size, channels)."""
        gan, settings = self._gan, self._gan.settings
        order = batch_indices(settings.seed, gan.images_seen, settings.batch, len(self._pictures))
        indices = order[gan.share]
        if self._resident is None:
            batch = send(torch.from_numpy(self._pictures[indices]), gan.device)
        else:
            batch = self._resident[send(torch.from_numpy(indices), gan.device)]
        return batch.expand(-1, -1, -1, settings.generator.channels)


def _room(device: torch.device) -> float:
    """Bytes that pictures may take. A CPU reads them where they are, which may be a mapped file."""
    return (
        _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    )
