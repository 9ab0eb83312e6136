"""Training an autoencoder: Adam on the mean squared error."""

import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.data.labels import Indices, LabelledSet
from qiren.dnnlib.errors import DivergedError
from qiren.dnnlib.saved_batches import SavedBatch, resumable
from qiren.metrics.latents import batches_of, images
from qiren.networks.autoencoder.config import PATCH
from qiren.networks.autoencoder.model import ConvAutoencoder
from qiren.quantum.quanvolution.layer import Quanvolution
from qiren.torch_utils.devices import seeded
from qiren.training.autoencoder.config import AutoencoderSettings
from qiren.training.resumption import Resumption

CURVE_PICTURES = 1000
_CURVE_POINTS = 24
_MAX_PRECOMPUTED_BYTES = 2**31
_DECAY = 0.25  # The last part of the run, in which the rate falls to zero.

Features = Callable[[Indices, Tensor], Tensor]


class CurvePoint(NamedTuple):
    """A point of the loss curves. The training error is the mean since the point before."""

    epochs: float
    training_mse: float
    held_out_mse: float


class Outcome(NamedTuple):
    """A trained autoencoder, with its loss curve and the time that it took.

    `features` gives the first layer's output, from a batch's indices and images.
    """

    model: ConvAutoencoder
    curve: list[CurvePoint]
    seconds: float
    features: Features


def train_autoencoder(
    settings: AutoencoderSettings,
    data: LabelledSet,
    device: torch.device,
    precompute: bool | None = None,
    go_on: Callable[[int], bool] = lambda steps: True,
    resumption: Resumption | None = None,
) -> Outcome:
    """Train an autoencoder on the data.

    `go_on` sees the steps done. By default, fixed features that fit are precomputed.
    """
    with seeded(settings.model.seed, device):
        model = ConvAutoencoder(settings.model).to(device)
    model.to(memory_format=torch.channels_last)
    watched = data.held_out[:CURVE_PICTURES]
    _start_at_mean_colour(model, images(data.pixels, data.training[:CURVE_PICTURES], device))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(trained, settings.lr, fused=True)

    start, done = time.monotonic(), 0
    curve, losses = list[CurvePoint](), list[Tensor]()

    def save(step: int) -> None:
        if resumption:
            pending = torch.stack(losses).tolist() if losses else []
            progress = {"step": step, "seconds": time.monotonic() - start}
            resumption.save(model, optimiser, progress | {"curve": curve, "losses": pending})

    if resumption and (saved := resumption.restore(model, optimiser)):
        progress, _ = saved
        start, done = start - progress["seconds"], progress["step"]
        curve += (CurvePoint(*point) for point in progress["curve"])
        losses += torch.tensor(progress["losses"], device=device)
    else:
        save(0)  # It says whose the features in the folder are.
    features = _features(model, data, device, precompute, resumption)

    def error(indices: Indices) -> Tensor:
        targets = images(data.pixels, indices, device)
        return F.mse_loss(model.decode(model.encoder(features(indices, targets))), targets)

    steps = settings.steps(len(data.training))
    # Closer together at the start, where the curves differ.
    marks = {math.ceil(steps * (i / _CURVE_POINTS) ** 2) for i in range(1, _CURVE_POINTS + 1)}

    def add_point(step: int) -> None:
        model.eval()
        with torch.no_grad():
            parts = [watched[part] for part in slices(len(watched), settings.batch)]
            held_out = sum(error(part).item() * len(part) for part in parts) / len(watched)
        model.train()
        if not math.isfinite(held_out):
            raise DivergedError(f"training diverged by step {step}; try a lower --lr")
        epochs = settings.epochs * step / steps
        curve.append(CurvePoint(epochs, torch.stack(losses).mean().item(), held_out))
        losses.clear()

    batches = itertools.islice(_batches(settings, data.training), done, steps)
    for step, indices in enumerate(batches, done + 1):
        optimiser.param_groups[0]["lr"] = settings.lr * min((1 - (step - 1) / steps) / _DECAY, 1)
        loss = error(indices)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
        stop = not go_on(step)
        if step in marks:
            add_point(step)
        if stop or step == steps or (resumption and resumption.is_due):
            save(step)
        if stop:
            if losses:
                add_point(step)
            break
    return Outcome(model.requires_grad_(False).eval(), curve, time.monotonic() - start, features)


@torch.no_grad()
def _start_at_mean_colour(model: ConvAutoencoder, sample: Tensor) -> None:
    """Set the last layer's bias so that the output starts at the sample's mean colour.

    Otherwise, on dark pictures, the first steps drive the sigmoid to where it learns nothing.
    """
    assert model.last.bias is not None
    model.last.bias.copy_(sample.mean((0, 2, 3)).logit(0.01))


def _features(
    model: ConvAutoencoder,
    data: LabelledSet,
    device: torch.device,
    precompute: bool | None,
    resumption: Resumption | None,
) -> Features:
    config = model.config
    if precompute is None:
        precompute = 4 * data.pixels.size <= _MAX_PRECOMPUTED_BYTES
    if not precompute or config.encoder == "classical":
        return lambda _, batch: model.first(batch)
    side, needed = config.resolution // PATCH, np.concatenate([data.training, data.held_out])
    kept = torch.empty(len(data.pixels), PATCH**2 * config.channels, side, side)
    # A deep circuit takes seconds for each picture.
    slow = isinstance(model.first, Quanvolution) and model.first.needs_state_vector
    parts = list(batches_of(needed, config.resolution, 1 if slow else None))

    def compute(first: int) -> Generator[SavedBatch, None, None]:
        style = {"initial": sum(map(len, parts[:first])), "delay": 0 if slow else 0.5}
        with progress_bar("Computing features", len(needed), " pictures", **style) as bar:
            for part in parts[first:]:
                yield model.first(images(data.pixels, part, device)).cpu().numpy()
                bar.update(len(part))

    with closing(resumable(resumption.features, compute) if resumption else compute(0)) as batches:
        for part, batch in zip(parts, batches, strict=True):
            kept[part] = torch.from_numpy(batch)
    return lambda indices, _: kept[indices].to(device)


def _batches(settings: AutoencoderSettings, pictures: Indices) -> Iterator[Indices]:
    """Endless shuffled batches of the pictures' indices.

    They are of near equal size, since a last batch of a few would upset the normalisation.
    """
    random = np.random.RandomState(settings.model.seed)
    while True:
        count = math.ceil(len(pictures) / settings.batch)
        yield from np.array_split(random.permutation(pictures), count)
