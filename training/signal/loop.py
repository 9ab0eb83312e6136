"""Fitting one signal: descent on the mean squared error (Eq. 9), over batches of points."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from qiren.dnnlib.errors import DivergedError
from qiren.dnnlib.media.signals import Signal
from qiren.networks.signal.models import SignalModel
from qiren.networks.signal.rendering import draw_noise, freeze_statistics, trained_coordinates
from qiren.torch_utils.devices import many_steps, random_state, seeded, set_random_state
from qiren.torch_utils.grids import grid_points
from qiren.training.resumption import Resumption
from qiren.training.signal.config import FitSettings
from qiren.training.soap import Soap, refresh_is_due

_BETAS = {"cosine": (0.9, 0.99), "constant": (0.9, 0.999)}  # The latter is the paper's.
_WARM_UP = 0.1
_STEPS_PER_REPORT, _SECONDS_PER_REPORT = 10, 1.0  # Reading the loss makes a GPU wait.
_TIMED_STEPS, _TIMED_SECONDS = 10, 0.2
_LONG_STEP_ON_A_GPU = 0.1  # In seconds. Merely timing such a step on a CPU could take minutes.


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
        descent, places = _Descent(settings, device, backend), trained_coordinates(target)
        model, batches, step = descent.model, _Batches(target, places, settings.batch, device), 0
        start = time.monotonic()  # Only now: the first optimiser takes seconds to import.
        if resumption and (saved := resumption.restore(model, descent.adam)):
            step, start = saved[0]["step"], start - saved[0]["seconds"]
            batches.restore(saved[1])
            for name, tensor in descent.state().items():
                tensor.copy_(saved[1][name])
        stop, reported_at = False, time.monotonic()
        while step < settings.steps and not stop:
            loss = descent.step(*batches.take(step), step + 1)
            step += 1
            last, now = step == settings.steps, time.monotonic()
            slow = resumption and now - reported_at > _SECONDS_PER_REPORT
            if step % _STEPS_PER_REPORT == 0 or last or slow:
                if not loss.isfinite():
                    raise DivergedError(f"the fit diverged by step {step}; try a lower --lr")
                stop, reported_at = not go_on(step, loss.item()), now
                if resumption and (stop or last or resumption.is_due):
                    progress = {"step": step, "seconds": now - start, "device": device.type}
                    resumption.save(
                        model, descent.adam, progress, batches.state() | descent.state()
                    )
        draw_noise(model)  # A fit that was restored at its end has drawn none.
        freeze_statistics(model, places)
    return Outcome(model, step, time.monotonic() - start)


def seconds_a_step(
    settings: FitSettings, target: Signal, device: torch.device, backend: str = "auto"
) -> float:
    """The time that a step of this fit takes, from a few that are thrown away."""
    with seeded(settings.seed, device), many_steps(device):
        descent, times = _Descent(settings, device, backend), list[float]()
        batch = _Batches(target, trained_coordinates(target), settings.batch, device).take(0)
        # The first is left out, since it builds kernels.
        while len(times) <= _TIMED_STEPS and sum(times[1:]) < _TIMED_SECONDS:
            start = time.perf_counter()
            descent.step(*batch, 1 + len(times)).item()  # Reading it waits for a GPU.
            times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def faster_device(
    settings: FitSettings, target: Signal, gpu: torch.device, backend: str
) -> torch.device:
    """The GPU, or the CPU if it is faster: a small step is mostly the launching of kernels."""
    cpu, on_gpu = torch.device("cpu"), seconds_a_step(settings, target, gpu, backend)
    if on_gpu > _LONG_STEP_ON_A_GPU:
        return gpu
    return cpu if seconds_a_step(settings, target, cpu, backend) < on_gpu else gpu


class _Descent:
    """A new model, and its optimiser: torch's `adam`, or SOAP, which has a `state`."""

    def __init__(self, settings: FitSettings, device: torch.device, backend: str) -> None:
        self.model = model = SignalModel(settings.model).to(device)
        for layer in model.circuits:
            layer.backend = backend
        self._settings, betas = settings, _BETAS[settings.schedule]
        self.adam = self._soap = None
        if settings.optimizer == "soap":
            self._soap = Soap(model, betas, settings.lr)
        else:
            self.adam = torch.optim.Adam(model.parameters(), settings.lr, betas, fused=True)

    def state(self) -> dict[str, Tensor]:
        return self._soap.state("soap.") if self._soap else {}

    def step(self, coordinates: Tensor, values: Tensor, step: int) -> Tensor:
        """Take the step of this number, from 1, and return its loss."""
        draw_noise(self.model)
        settings, loss = self._settings, F.mse_loss(self.model(coordinates), values)
        share = _lr_share((step - 0.5) / settings.steps) if settings.schedule == "cosine" else 1
        if self._soap:
            gradients = torch.autograd.grad(loss, self._soap.trained, materialize_grads=True)
            self._soap.update(gradients, share)
            if refresh_is_due(step):
                self._soap.refresh()
        elif self.adam:
            self.adam.zero_grad()
            loss.backward()
            self.adam.param_groups[0]["lr"] = settings.lr * share
            self.adam.step()
        return loss


def _lr_share(progress: float) -> float:
    """A straight rise to the peak, then half a cosine down to zero."""
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


class _Batches:
    """A signal's batches of coordinates and values.

    Each pass is shuffled anew, and drops the few points that fill no batch. Without `coordinates`,
    the points are those of the whole grid.
    """

    def __init__(
        self, target: Signal, coordinates: Tensor | None, batch: int, device: torch.device
    ) -> None:
        self._values = torch.from_numpy(target.trained).to(device)
        self._size, self._points, self._device = target.layout.size, len(self._values), device
        self._coordinates = None if coordinates is None else coordinates.to(device)
        self._batch, self._per_pass = batch, self._points // batch
        self._shuffled_from = random_state(device)
        self._whole = None
        if batch >= self._points:
            self._whole = self._at(torch.arange(self._points, device=device))

    def take(self, steps_done: int) -> tuple[Tensor, Tensor]:
        if self._whole is not None:
            return self._whole
        if not (place := steps_done % self._per_pass):
            self._shuffle()
        return self._at(self._order[place * self._batch : (place + 1) * self._batch])

    def _at(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        if self._coordinates is None:
            return grid_points(self._size, chosen), self._values[chosen]
        return self._coordinates[chosen], self._values[chosen]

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
