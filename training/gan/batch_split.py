"""Dividing a batch among ranks, and a rank's share into passes that fit its memory."""

from qiren.dnnlib.errors import UserError
from qiren.networks.gan.discriminators import deviation_group


def passes_of_rank(batch: int, rank: int, ranks: int, batch_gpu: int | None) -> list[range]:
    """The places in the batch that each of a rank's passes takes.

    No cut divides a group of the discriminator's minibatch deviation.
    """
    members = deviation_group(batch)
    groups = batch // members
    reason = f"the discriminator takes a batch of {batch} in groups of {members}"
    if groups < ranks:
        raise UserError(f"{reason}, too few for {ranks} ranks; raise --batch, or use fewer ranks")
    if batch_gpu is not None and batch_gpu < members:
        raise UserError(f"{reason}, so --batch-gpu must be at least {members}")
    start, stop = (groups * border // ranks * members for border in (rank, rank + 1))
    length = (batch_gpu or batch) // members * members
    return [range(first, min(first + length, stop)) for first in range(start, stop, length)]
