"""The general simulator: any circuit, one gate at a time. Faster ones must agree with it.

It computes in real numbers, which any compiler or exporter takes. Shapes are those of batched.py.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from qiren.quantum.circuit import DEPOLARIZE, UPLOAD, Circuit
from qiren.quantum.gates import PAULIS, real_terms
from qiren.quantum.simulators.tables import z_table
from qiren.torch_utils.devices import without_autocast
from qiren.torch_utils.tracing import cached_constant, is_traced

_NUMBERS_AT_ONCE = 2**21
_MAX_DENSE_SIZE = 512

_Step = Callable[["State"], "State"]


@dataclass(frozen=True)
class State:
    """The states of circuits at points: (circuits, parts, an axis for each qubit, points).

    A pure state has two parts, the real and the imaginary, and axes of 2. A mixed one has one part
    and axes of 4, for I, X, Y and Z: it holds the mean of each Pauli string.
    """

    values: Tensor

    @classmethod
    def start(cls, qubits: int, mixed: bool, like: Tensor) -> Self:
        """|0...0> for each of `like`'s circuits, at one point that stands for all."""
        parts, own = ([1], [1, 0, 0, 1]) if mixed else ([1, 0], [1, 0])
        values = like.new_tensor(parts)
        for _ in range(qubits):
            values = values[..., None] * like.new_tensor(own)
        return cls(values.expand(len(like), *values.shape)[..., None])

    @classmethod
    def of(cls, amplitudes: Tensor) -> Self:
        """The pure state with these complex amplitudes, (circuits, states, points)."""
        qubits = amplitudes.shape[1].bit_length() - 1
        return cls(torch.view_as_real(amplitudes).movedim(3, 1).unflatten(2, [2] * qubits))

    @property
    def is_mixed(self) -> bool:
        return self.values.shape[1] == 1

    @property
    def qubits(self) -> int:
        return self.values.ndim - 3

    def after(self, name: str, qubits: Sequence[int], angles: Tensor | None = None) -> "State":
        """The state after a gate whose angles, (circuits, angles), are the same at all points."""
        return self.multiplied(self.matrix(name, angles), qubits)

    def matrix(self, name: str, angles: Tensor | None) -> Tensor:
        """A gate's matrix for states of this kind: one, or one for each circuit."""
        if angles is None:
            return self._terms(name, None)[1][0]
        if name == "rot":
            turns = map(self.matrix, ("rz", "ry", "rz"), angles.split(1, dim=1))
            return functools.reduce(lambda earlier, later: later @ earlier, turns)
        waves, matrices = self._terms(name, angles)
        return torch.tensordot(torch.cat(waves, dim=1), matrices, 1)

    def multiplied(self, matrix: Tensor, qubits: Sequence[int]) -> "State":
        axes = [*([] if self.is_mixed else [1]), *(2 + x for x in qubits)]
        return State(_apply(matrix, self.values, axes))

    def turned(self, name: str, qubit: int, angles: Tensor) -> "State":
        """The state after a rotation with an angle for each point, (circuits, points)."""
        (*cosines, sine), matrices = self._terms(name, angles)
        # The terms of the cosines are diagonal.
        diagonal = _apply(matrices[:-1].diagonal(0, 1, 2).T, torch.stack(cosines, dim=1), [1])
        sides = [x if axis in (1, 2 + qubit) else 1 for axis, x in enumerate(self.values.shape)]
        diagonal = diagonal.view(len(angles), *sides[1:-1], angles.shape[1])
        across = self.multiplied(matrices[-1], [qubit]).values
        spread = (slice(None), *[None] * (1 + self.qubits))
        return State(torch.addcmul(self.values * diagonal, across, sine[spread]))

    def depolarized(self, chance: float) -> "State":
        """The mixed state after X, Y or Z, each with a third of the chance, on each qubit."""
        kept = own = self.values.new_tensor([1, *[1 - 4 * chance / 3] * 3])
        for _ in range(self.qubits - 1):
            kept = kept[..., None] * own
        return State(self.values * kept[..., None])

    def probabilities(self, readout_error: float = 0.0) -> Tensor:
        """The chance of reading each bit string: (circuits, states, points)."""
        contrast = 1 - 2 * readout_error
        if self.is_mixed:
            values, read = self.values[:, 0], [[1, 0, 0, contrast], [1, 0, 0, -contrast]]
        else:
            values = self.values.square().sum(1)
            read = [[1 + contrast, 1 - contrast], [1 - contrast, 1 + contrast]]
        for qubit in range(self.qubits) if self.is_mixed or readout_error else ():
            values = _apply(values.new_tensor(read) / 2, values, [1 + qubit])
        return values.flatten(1, -2)

    def as_complex(self) -> Tensor:
        """Amplitudes, (circuits, states, points), or if mixed with the states twice."""
        if not self.is_mixed:
            return torch.complex(*self.values.unbind(1)).flatten(1, -2)
        values, qubits = self.values[:, 0] + 0j, self.qubits
        for qubit in range(qubits):
            values = _apply(values.new_tensor(PAULIS.reshape(4, 4).T / 2), values, [1 + qubit])
        bits = values.reshape(len(values), *[2] * 2 * qubits, values.shape[-1])
        rows_first = bits.movedim(list(range(1, 2 * qubits, 2)), list(range(1, qubits + 1)))
        return rows_first.flatten(1, qubits).flatten(2, -2)

    def _terms(self, name: str, angles: Tensor | None) -> tuple[list[Tensor], Tensor]:
        waves, _ = real_terms(name, self.is_mixed)
        found = [] if angles is None else [getattr(torch, x)(k * angles) for x, k in waves]
        return found, _matrices(name, self.is_mixed, self.values.dtype, self.values.device)


@cached_constant
def _matrices(name: str, mixed: bool, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(real_terms(name, mixed)[1], dtype=dtype, device=device)


def _apply(matrix: Tensor, values: Tensor, axes: list[int]) -> Tensor:
    """Multiply by one matrix, or one for each circuit, along these axes taken together."""
    # Axes that follow each other stay where they are, which spares a copy.
    together = list(range(axes[0], axes[0] + len(axes)))
    places = axes if axes == together else list(range(1, 1 + len(axes)))
    moved, first, end = values.movedim(axes, places), places[0], places[-1] + 1
    rows = moved.flatten(end).flatten(first, end - 1)
    matrix = matrix.view(-1, *[1] * (first - 1), *matrix.shape[-2:])
    with without_autocast(values.device):
        product = matrix.expand(*rows.shape[:-2], -1, -1) @ rows
    sides = moved.shape[first:end] if axes[1:] else matrix.shape[-2:-1]
    return product.view(*moved.shape[:first], *sides, *moved.shape[end:]).movedim(places, axes)


def prepare(circuit: Circuit, weights: Tensor, tilts: Tensor | None) -> Callable[[Tensor], State]:
    """The function from angles to final states. All that the weights decide alone is done here."""
    state = State.start(circuit.qubits, bool(circuit.depolarizing), weights)
    shape, every = state.values.shape[:-1], range(circuit.qubits)
    size = math.prod(shape[1:])

    def step(name: str, qubits: Sequence[int], angles: Tensor | None) -> _Step:
        if name == DEPOLARIZE:
            return functools.partial(State.depolarized, chance=circuit.depolarizing)
        return functools.partial(State.multiplied, matrix=state.matrix(name, angles), qubits=qubits)

    with without_autocast(weights.device):
        stretches = itertools.groupby(circuit.gates(), lambda gate: gate.name == UPLOAD)
        first, *layers = (
            [step(name, qubits, weights[:, *x] if x else None) for name, qubits, x in gates]
            for uploads, gates in stretches
            if not uploads
        )
        if tilts is not None:
            layers[-1] += (step("rx", [qubit], tilts[:, qubit, None]) for qubit in every)
    start = _run(first, state)
    if size <= _MAX_DENSE_SIZE:  # A small layer is multiplied out, by running each basis vector.
        basis = State(torch.eye(size).to(weights).view(*shape[1:], size).expand(*shape, size))
        matrices = (_run(layer, basis).values.flatten(1, -2) for layer in layers)
        layers = [[functools.partial(State.multiplied, matrix=x, qubits=every)] for x in matrices]

    def final_state(angles: Tensor) -> State:
        state = start
        for layer in layers:
            for qubit in every:
                state = state.turned(f"r{circuit.encoding}", qubit, angles[:, qubit])
            state = _run(layer, state)
        return state

    return final_state


def _run(steps: Iterable[_Step], state: State) -> State:
    return functools.reduce(lambda earlier, step: step(earlier), steps, state)


def in_parts(circuit: Circuit, function: Callable[[Tensor], Tensor], angles: Tensor) -> Tensor:
    """A function of the angles, taken a bounded number of points at a time."""
    if is_traced(angles):
        return function(angles)
    at_once = max(_NUMBERS_AT_ONCE // (len(angles) * circuit.state_size), 1)
    return torch.cat([function(part) for part in angles.split(at_once, dim=2)], dim=-1)


def z_values(probabilities: Tensor) -> Tensor:
    """<Z> of each qubit, (circuits, qubits, points), from (circuits, states, points)."""
    qubits = probabilities.shape[1].bit_length() - 1
    return _apply(z_table(qubits, probabilities.dtype, probabilities.device).T, probabilities, [1])


def simulate(circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None) -> Tensor:
    final_state = prepare(circuit, weights, tilts)
    return in_parts(circuit, lambda x: z_values(final_state(x).probabilities()), angles)


def simulate_reference(circuit: Circuit, weights: Tensor, angles: Tensor) -> Tensor:
    """<Z> of each qubit, (points, qubits), from `angles` of that shape and one set of weights."""
    return simulate(circuit, weights[None], angles.T[None], None)[0].T
