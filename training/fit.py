"""Fitting one signal: Adam on the mean squared error (Eq. 9), over batches of points."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from qiren.dnnlib.batches import slices
from qiren.dnnlib.errors import MAX_SEED, DivergedError, check_choice, check_integer, check_number
from qiren.dnnlib.signals import MAX_POINTS, Signal
from qiren.networks.signal_models import SignalConfig, SignalModel
from qiren.networks.signal_rendering import draw_noise, freeze_statistics
from qiren.torch_utils.devices import seeded
from qiren.torch_utils.grids import grid_points

_ADAM_BETAS = {"cosine": (0.9, 0.99), "constant": (0.9, 0.999)}  # The latter is the paper's.
_WARM_UP = 0.1
_STEPS_PER_REPORT = 10  # Reading the loss makes a GPU wait.


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """Everything but the signal's values that decides the outcome. `rate` is the peak."""

    model: SignalConfig
    rate: float
    steps: int
    batch: int
    seed: int = 0
    schedule: str = "cosine"

    def __post_init__(self) -> None:
        check_number("lr", self.rate, 0, 10)
        check_integer("steps", self.steps, 1, 10**9)
        check_integer("batch", self.batch, 2, MAX_POINTS)
        check_integer("seed", self.seed, 0, MAX_SEED)
        check_choice("schedule", self.schedule, _ADAM_BETAS)


class Outcome(NamedTuple):
    """A model that is ready to save, and what its training took."""

    model: SignalModel
    steps: int
    seconds: float


def fit(
    settings: FitSettings,
    target: Signal,
    device: torch.device,
    backend: str = "auto",
    go_on: Callable[[int, float], bool] = lambda steps, loss: True,
) -> Outcome:
    """`go_on` sees the steps done and the loss, and may end the fit."""
    with seeded(settings.seed, device):
        model = SignalModel(settings.model).to(device)
        for layer in model.circuits:
            layer.backend = backend
        betas = _ADAM_BETAS[settings.schedule]
        optimiser = torch.optim.Adam(model.parameters(), settings.rate, betas, fused=True)
        batches = _batches(target, settings.batch, device)
        start = time.monotonic()  # Only now: the first optimiser takes seconds to import.
        for step in range(1, settings.steps + 1):
            coordinates, values = next(batches)
            draw_noise(model)
            loss = F.mse_loss(model(coordinates), values)
            optimiser.zero_grad()
            loss.backward()
            if settings.schedule == "cosine":
                share = _rate_share((step - 0.5) / settings.steps)
                optimiser.param_groups[0]["lr"] = settings.rate * share
            optimiser.step()
            if step % _STEPS_PER_REPORT == 0 or step == settings.steps:
                if not loss.isfinite():
                    raise DivergedError(f"the fit diverged by step {step}; try a lower --lr")
                if not go_on(step, loss.item()):
                    break
    freeze_statistics(model)
    return Outcome(model, step, time.monotonic() - start)


def _rate_share(progress: float) -> float:
    """A straight rise to the peak, then half a cosine down to zero."""
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def _batches(target: Signal, batch: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Coordinates and values. Each pass is shuffled anew, and drops the few that fill no batch."""
    size, points = target.layout.size, target.layout.points
    values = torch.from_numpy(target.values).flatten(0, -2).to(device)
    if batch >= points:
        yield from itertools.repeat(
            (grid_points(size, torch.arange(points, device=device)), values)
        )
    while True:
        order = torch.randperm(points, device=device)
        for part in slices(points - points % batch, batch):
            yield grid_points(size, order[part]), values[order[part]]
