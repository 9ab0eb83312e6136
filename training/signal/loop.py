"""Fitting one signal: Adam on the mean squared error (Eq. 9), over batches of points."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from qiren.dnnlib.errors import DivergedError
from qiren.dnnlib.media.signals import Signal
from qiren.networks.signal.models import SignalModel
from qiren.networks.signal.rendering import draw_noise, freeze_statistics
from qiren.torch_utils.devices import many_steps, random_state, seeded, set_random_state
from qiren.torch_utils.grids import grid_points
from qiren.training.resumption import Resumption
from qiren.training.signal.config import FitSettings

_ADAM_BETAS = {"cosine": (0.9, 0.99), "constant": (0.9, 0.999)}  # The latter is the paper's.
_WARM_UP = 0.1
_STEPS_PER_REPORT, _SECONDS_PER_REPORT = 10, 1.0  # Reading the loss makes a GPU wait.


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
    resumption: Resumption | None = None,
) -> Outcome:
    """Fit a new model to the target.

    `go_on` sees the steps done and the loss, and may end the fit.
    """
    with seeded(settings.seed, device), many_steps(device):
        model = SignalModel(settings.model).to(device)
        for layer in model.circuits:
            layer.backend = backend
        betas = _ADAM_BETAS[settings.schedule]
        optimiser = torch.optim.Adam(model.parameters(), settings.lr, betas, fused=True)
        batches, step = _Batches(target, settings.batch, device), 0
        start = time.monotonic()  # Only now: the first optimiser takes seconds to import.
        if resumption and (saved := resumption.restore(model, optimiser)):
            step, start = saved[0]["step"], start - saved[0]["seconds"]
            batches.restore(saved[1])
        stop, reported_at = False, time.monotonic()
        while step < settings.steps and not stop:
            coordinates, values = batches.take(step)
            step += 1
            draw_noise(model)
            loss = F.mse_loss(model(coordinates), values)
            optimiser.zero_grad()
            loss.backward()
            if settings.schedule == "cosine":
                share = _lr_share((step - 0.5) / settings.steps)
                optimiser.param_groups[0]["lr"] = settings.lr * share
            optimiser.step()
            last, now = step == settings.steps, time.monotonic()
            slow = resumption and now - reported_at > _SECONDS_PER_REPORT
            if step % _STEPS_PER_REPORT == 0 or last or slow:
                if not loss.isfinite():
                    raise DivergedError(f"the fit diverged by step {step}; try a lower --lr")
                stop, reported_at = not go_on(step, loss.item()), now
                if resumption and (stop or last or resumption.is_due):
                    progress = {"step": step, "seconds": now - start}
                    resumption.save(model, optimiser, progress, batches.state())
        draw_noise(model)  # A fit that was restored at its end has drawn none.
    freeze_statistics(model)
    return Outcome(model, step, time.monotonic() - start)


def _lr_share(progress: float) -> float:
    """A straight rise to the peak, then half a cosine down to zero."""
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


class _Batches:
    """A signal's batches of coordinates and values.

    Each pass is shuffled anew, and drops the few points that fill no batch.
    """

    def __init__(self, target: Signal, batch: int, device: torch.device) -> None:
        self._size, self._points, self._device = target.layout.size, target.layout.points, device
        self._values = torch.from_numpy(target.values).flatten(0, -2).to(device)
        self._batch, self._per_pass = batch, self._points // batch
        self._shuffled_from = random_state(device)
        self._whole = None
        if batch >= self._points:
            self._whole = grid_points(self._size, torch.arange(self._points, device=device))

    def take(self, steps_done: int) -> tuple[Tensor, Tensor]:
        if self._whole is not None:
            return self._whole, self._values
        if not (place := steps_done % self._per_pass):
            self._shuffle()
        chosen = self._order[place * self._batch : (place + 1) * self._batch]
        return grid_points(self._size, chosen), self._values[chosen]

    def state(self) -> dict[str, Tensor]:
        """The random generator's state now, and where this pass began."""
        kind = self._device.type
        return {f"{kind}.now": random_state(self._device), f"{kind}.pass": self._shuffled_from}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Restore the random state and this pass's order.

        Another kind of device cannot repeat the order, and draws one of its own.
        """
        now, at_pass = (saved.get(name, own) for name, own in self.state().items())
        set_random_state(at_pass, self._device)
        self._shuffle()
        set_random_state(now, self._device)

    def _shuffle(self) -> None:
        self._shuffled_from = random_state(self._device)
        self._order = torch.randperm(self._points, device=self._device)
