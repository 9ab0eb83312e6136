"""The paper's hybrid layer for other people's networks, and the exact statistics of any network."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_integer, check_number
from qiren.networks.signal.layers import NormAffine
from qiren.quantum.layer import ReuploadingCircuit
from qiren.torch_utils.devices import check_tensor, without_autocast
from qiren.torch_utils.tracing import is_traced


class HybridLayer(nn.Module):
    """Linear, BatchNorm and circuits (Eq. 7 and 8), from (..., inputs) to (..., `outputs`).

    The circuits stand side by side, and `gain` is the starting deviation of their angles. Training
    normalises by the batch. Evaluation uses what `qiren.freeze_statistics` has measured since, in
    the place of running averages, which lag behind the weights.
    """

    frozen: Tensor

    def __init__(self, inputs: int, *circuits: ReuploadingCircuit, gain: float = 1.0) -> None:
        super().__init__()
        check_integer("inputs", inputs, 1, 2**20)
        check_number("gain", gain, 1e-3, 1e7)
        if not circuits or not all(isinstance(x, ReuploadingCircuit) for x in circuits):
            raise UserError("a HybridLayer takes its inputs, then one or more ReuploadingCircuits")
        self.inputs, self.outputs = inputs, sum(len(x.observables) for x in circuits)
        self._qubits = [x.qubits for x in circuits]
        self.norm = NormAffine(inputs, sum(self._qubits), gain)
        self.circuits = nn.ModuleList(circuits)
        self.register_buffer("frozen", torch.tensor(False))

    def forward(self, x: Tensor) -> Tensor:
        check_tensor("x", x)
        if x.shape[-1:] != (self.inputs,):
            raise UserError(f"x must have shape (..., {self.inputs}), not {tuple(x.shape)}")
        if self.training:
            check_integer("the number of points in a batch", math.prod(x.shape[:-1]), 2, 2**62)
            self.frozen.fill_(False)
        elif not (is_traced(x) or self.frozen):
            raise UserError(
                "a HybridLayer has no statistics for its present weights: "
                "after training, call qiren.freeze_statistics(network, points)"
            )
        with without_autocast(x.device):  # Phases need every digit.
            angles = self.norm(x.reshape(-1, self.inputs).T.to(self.norm.gain.dtype)).T
        parts = zip(self.circuits, angles.split(self._qubits, dim=1), strict=True)
        values = torch.cat([circuit(own) for circuit, own in parts], dim=1)
        return values.view(*x.shape[:-1], self.outputs)


def freeze_statistics(network: nn.Module, points: Tensor | Iterable[Tensor]) -> None:
    """Give each HybridLayer its exact statistics over these inputs, and put all in eval mode.

    `points` is what the network takes, or several batches of that.
    """
    layers = [x for x in network.modules() if isinstance(x, HybridLayer)]
    batches = [points] if isinstance(points, Tensor) else list(points)
    if not (layers and batches):
        raise UserError("freeze_statistics needs a network that has a HybridLayer, and its inputs")
    measured: list[nn.Module] = []
    try:
        for layer in layers:
            layer.frozen.fill_(True)
        measured += measure_statistics(network, lambda: batches)
    finally:
        for layer in layers:
            layer.frozen.fill_(layer.norm in measured)


class _Reached(BaseException):
    pass


@torch.no_grad()
def measure_statistics(
    network: nn.Module, batches: Callable[[], Iterable[Tensor]]
) -> list[NormAffine]:
    """Freeze each NormAffine that the batches reach, in that order, and list them.

    Each takes a pass up to itself, since its inputs depend on the statistics of those before.
    """

    def stop(norm: NormAffine, inputs: Any) -> None:
        raise _Reached(norm, *inputs)

    def arrivals() -> Iterator[tuple[NormAffine, Tensor]]:
        for batch in batches():
            try:
                network(batch)
            except _Reached as reached:
                yield reached.args

    norms = (x for x in network.eval().modules() if isinstance(x, NormAffine))
    hooks, measured = {x: x.register_forward_pre_hook(stop) for x in norms}, []
    try:
        while hooks and (first := next(stream := arrivals(), None)):
            norm = first[0]
            norm.freeze(x for own, x in itertools.chain([first], stream) if own is norm)
            hooks.pop(norm).remove()
            measured.append(norm)
    finally:
        for hook in hooks.values():
            hook.remove()
    return measured
