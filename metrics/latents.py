"""Scoring an autoencoder on held-out pictures."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.data.labels import Indices, LabelledSet
from qiren.dnnlib.media.pictures import Pixels
from qiren.torch_utils.devices import seeded
from qiren.torch_utils.pixels import to_unit_range

MAX_NEIGHBOURS = 100_000  # It keeps the search linear in the size of a large data set.
_PIXELS_AT_ONCE = 2**17
_DISTANCES_AT_ONCE = 2**23


def images(pixels: Pixels, indices: Indices, device: torch.device) -> Tensor:
    return to_unit_range(torch.from_numpy(pixels[indices]).to(device))


def batches_of(indices: Indices, side: int, length: int | None = None) -> Iterator[Indices]:
    length = length or max(_PIXELS_AT_ONCE // side**2, 1)
    return (indices[part] for part in slices(len(indices), length))


@torch.no_grad()
def score_held_out(
    encode: Callable[[Indices, Tensor], Tensor],
    decode: Callable[[Tensor], Tensor],
    data: LabelledSet,
    device: torch.device,
) -> tuple[dict[str, float], Tensor]:
    """The held-out pictures' scores and latents.

    The scores are `mse` and, with classes, `neighbour_accuracy`. `encode` takes a batch's indices
    and images.
    """
    known = data.training[: 0 if data.labels is None else MAX_NEIGHBOURS]
    parts, errors, references = [], [], []
    with progress_bar("Scoring", len(data.held_out) + len(known), " pictures") as bar:
        for part in batches_of(data.held_out, data.pixels.shape[1]):
            batch = images(data.pixels, part, device)
            parts.append(encode(part, batch))
            errors.append((decode(parts[-1]) - batch).square().flatten(1).mean(1))
            bar.update(len(batch))
        for part in batches_of(known, data.pixels.shape[1]):
            references.append(encode(part, images(data.pixels, part, device)))
            bar.update(len(part))
    latents, scores = torch.cat(parts), {"mse": torch.cat(errors).mean().item()}
    if data.labels is not None:
        guesses = data.labels[known[nearest(latents, torch.cat(references)).cpu().numpy()]]
        scores["neighbour_accuracy"] = float((guesses == data.labels[data.held_out]).mean())
    return scores, latents.cpu()


def nearest(points: Tensor, others: Tensor) -> Tensor:
    """The index of the nearest of `others` to each point."""
    others = others.double()  # cdist subtracts squares, which in float32 blurs close neighbours.
    parts = points.double().split(max(_DISTANCES_AT_ONCE // len(others), 1))
    return torch.cat([torch.cdist(part, others).argmin(1) for part in parts])


def principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean row, and (columns, up to `count`) directions of most variance."""
    mean = rows.mean(0)
    with seeded(0, rows.device):
        _, _, axes = torch.svd_lowrank(rows - mean, min(2 * count + 8, *rows.shape), niter=4)
    return mean, axes[:, :count]
