"""Training an autoencoder: Adam on the mean squared error."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.batches import slices
from qiren.dnnlib.errors import DivergedError, check_integer, check_number
from qiren.dnnlib.labels import Indices, LabelledSet
from qiren.metrics.latents import image_batches, images
from qiren.networks.autoencoder import PATCH, AutoencoderConfig, ConvAutoencoder
from qiren.torch_utils.devices import seeded

CURVE_PICTURES = 1000
_CURVE_POINTS = 24
_MAX_PRECOMPUTED_BYTES = 2**31
_DECAY = 0.25  # The last part of the run, in which the rate falls to zero.


@dataclass(frozen=True, kw_only=True)
class AutoencoderSettings:
    """The model's seed also decides the first weights and the order of the pictures."""

    model: AutoencoderConfig
    epochs: int = 20
    batch: int = 64
    rate: float = 0.002

    def __post_init__(self) -> None:
        check_integer("epochs", self.epochs, 1, 10**6)
        check_integer("batch", self.batch, 4, 2**16)
        check_number("lr", self.rate, 0, 10)

    def steps(self, pictures: int) -> int:
        return self.epochs * math.ceil(pictures / self.batch)


class CurvePoint(NamedTuple):
    """The training error is the mean since the point before."""

    epochs: float
    training_mse: float
    held_out_mse: float


class Outcome(NamedTuple):
    model: ConvAutoencoder
    curve: list[CurvePoint]
    seconds: float


def train_autoencoder(
    settings: AutoencoderSettings,
    data: LabelledSet,
    device: torch.device,
    precompute: bool | None = None,
    go_on: Callable[[int], bool] = lambda steps: True,
) -> Outcome:
    """`go_on` sees the steps done. By default, fixed features that fit are precomputed."""
    with seeded(settings.model.seed, device):
        model = ConvAutoencoder(settings.model).to(device)
    model.to(memory_format=torch.channels_last)
    watched = data.held_out[:CURVE_PICTURES]
    _start_at_mean_colour(model, images(data.pixels, data.training[:CURVE_PICTURES], device))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(trained, settings.rate, fused=True)

    start = time.monotonic()
    needed = np.concatenate([data.training, watched])
    features = _features(model, data, needed, device, precompute, go_on)

    def error(indices: Indices) -> Tensor:
        targets = images(data.pixels, indices, device)
        return F.mse_loss(model.decode(model.encoder(features(indices, targets))), targets)

    steps = settings.steps(len(data.training))
    # Closer together at the start, where the curves differ.
    marks = {math.ceil(steps * (i / _CURVE_POINTS) ** 2) for i in range(1, _CURVE_POINTS + 1)}
    curve, losses = list[CurvePoint](), list[Tensor]()
    for step, indices in enumerate(itertools.islice(_batches(settings, data.training), steps), 1):
        optimiser.param_groups[0]["lr"] = settings.rate * min((1 - (step - 1) / steps) / _DECAY, 1)
        loss = error(indices)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
        stop = not go_on(step)
        if step in marks or stop:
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
        if stop:
            break
    return Outcome(model.requires_grad_(False).eval(), curve, time.monotonic() - start)


@torch.no_grad()
def _start_at_mean_colour(model: ConvAutoencoder, sample: Tensor) -> None:
    """Or on dark pictures, the first steps drive the sigmoid to where it learns nothing."""
    assert model.last.bias is not None
    model.last.bias.copy_(sample.mean((0, 2, 3)).logit(0.01))


def _features(
    model: ConvAutoencoder,
    data: LabelledSet,
    needed: Indices,
    device: torch.device,
    precompute: bool | None,
    go_on: Callable[[int], bool],
) -> Callable[[Indices, Tensor], Tensor]:
    """The first layer's output, from a batch's indices and images."""
    config = model.config
    if precompute is None:
        precompute = 4 * data.pixels.size <= _MAX_PRECOMPUTED_BYTES
    if not precompute or config.encoder == "classical":
        return lambda _, batch: model.first(batch)
    side = config.resolution // PATCH
    kept = torch.empty(len(data.pixels), PATCH**2 * config.channels, side, side)
    with progress_bar("Computing features", len(needed), " pictures") as bar:
        done = 0
        for batch in image_batches(data.pixels, needed, device):
            kept[needed[done : done + len(batch)]] = model.first(batch).cpu()
            done += len(batch)
            bar.update(len(batch))
            if not go_on(0):
                raise KeyboardInterrupt  # There is nothing to save yet.
    return lambda indices, _: kept[indices].to(device)


def _batches(settings: AutoencoderSettings, pictures: Indices) -> Iterator[Indices]:
    """Of near equal size, since a last batch of a few would upset the normalisation."""
    random = np.random.RandomState(settings.model.seed)
    while True:
        count = math.ceil(len(pictures) / settings.batch)
        yield from np.array_split(random.permutation(pictures), count)
