"""Reading circuits out: observables, readout error and shots. Shapes are those of batched.py.

An estimate from shots carries the exact value's gradient. That is the mean of what the
parameter-shift rule would give on a device.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from qiren.dnnlib.errors import UserError, check_integer
from qiren.quantum.circuit import Circuit, Noise
from qiren.quantum.simulators import batched, reference
from qiren.quantum.simulators.choice import is_general, simulate
from qiren.quantum.simulators.reference import State
from qiren.quantum.simulators.tables import z_table
from qiren.torch_utils.devices import for_float64, without_autocast

_MAX_OBSERVABLES = 4096


def checked_observables(given: Sequence[str], qubits: int) -> tuple[str, ...]:
    """Pauli strings, with qubit 0 first. One may stand alone."""
    strings = (
        tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    )
    check_integer("the number of observables", len(strings), 1, _MAX_OBSERVABLES)
    for string in strings:
        if not (isinstance(string, str) and re.fullmatch(f"[IXYZ]{{{qubits}}}", string)):
            raise UserError(
                f"an observable is one of I, X, Y and Z for each of the {qubits} qubits, "
                f"such as {'X'.ljust(qubits, 'I')!r}, not {string!r}"
            )
    return strings


def z_of_each(qubits: int) -> tuple[str, ...]:
    return tuple(("I" * qubit + "Z").ljust(qubits, "I") for qubit in range(qubits))


def expectations(
    circuit: Circuit,
    weights: Tensor,
    angles: Tensor,
    tilts: Tensor | None = None,
    observables: Sequence[str] | None = None,
    backend: str = "auto",
) -> Tensor:
    """The observables' values, by default each qubit's <Z>: (circuits, observables, points)."""
    if observables is None and not circuit.shots:
        return _dimmed(circuit, simulate(circuit, weights, angles, tilts, backend))
    at = _measurer(circuit, _states(circuit, weights, tilts), observables)
    if observables is not None or not torch.is_grad_enabled() or is_general(circuit):
        return reference.in_parts(circuit, at, angles)
    with torch.no_grad():  # A kernel finds the gradient sooner.
        estimates = reference.in_parts(circuit, at, angles)
    exact = _dimmed(circuit, simulate(circuit, weights, angles, tilts, backend))
    return _with_gradient_of(exact, estimates)


@torch.no_grad()
def fixed(
    circuit: Circuit, weights: Tensor, observables: Sequence[str] | None = None
) -> Callable[[Tensor], Tensor]:
    """The exact `expectations` as a function of the angles alone, in few and real operations."""
    states = reference.prepare(circuit, weights.detach(), None)
    return _measurer(dataclasses.replace(circuit, shots=0), states, observables)


def probabilities(
    circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None = None
) -> Tensor:
    """The chance of each bit string, or its share of the shots: (circuits, states, points)."""
    states = _states(circuit, weights, tilts)
    return reference.in_parts(circuit, lambda x: _read(circuit, states(x)), angles)


def one_qubit_read(noise: Noise, values: Tensor) -> Tensor:
    """What a device gives for these <Z>, each of which is from a circuit or point of its own."""
    values = _dimmed(noise, values)
    if not noise.shots:
        return values
    chances = torch.stack([1 + values, 1 - values], dim=1).detach() / 2
    return _with_gradient_of(values, torch.sub(*_shares(chances, noise.shots).unbind(1)))


def _dimmed(noise: Noise, z_values: Tensor) -> Tensor:
    return z_values * (1 - 2 * noise.readout_error) if noise.readout_error else z_values


def _with_gradient_of(exact: Tensor, estimates: Tensor) -> Tensor:
    return estimates + (exact - exact.detach())


def _states(circuit: Circuit, weights: Tensor, tilts: Tensor | None) -> Callable[[Tensor], State]:
    if is_general(circuit):
        return reference.prepare(circuit, weights, tilts)
    return lambda angles: State.of(batched.final_state(circuit, weights, angles, tilts))


def _measurer(
    circuit: Circuit, states: Callable[[Tensor], State], observables: Sequence[str] | None
) -> Callable[[Tensor], Tensor]:
    strings = observables or z_of_each(circuit.qubits)
    bases = bases_of(strings)
    order = [place for places in bases.values() for place in places]

    def measure(angles: Tensor) -> Tensor:
        state, found = states(angles), []
        for basis, places in bases.items():
            signs = _parities([strings[x] for x in places], angles)
            with without_autocast(angles.device):
                found.append(signs @ _read(circuit, _turned_to(basis, state)))
        return torch.cat(found, dim=1)[:, sorted(range(len(order)), key=order.__getitem__)]

    return measure


def _read(noise: Noise, state: State) -> Tensor:
    exact = state.probabilities(noise.readout_error)
    return _with_gradient_of(exact, _shares(exact.detach(), noise.shots)) if noise.shots else exact


def bases_of(strings: Sequence[str]) -> dict[str, list[int]]:
    """Settings of the qubits' axes, each with the places of the strings that its shots serve."""
    found: list[tuple[str, list[int]]] = []
    for place, string in enumerate(strings):
        for index, (basis, places) in enumerate(found):
            pairs = list(zip(basis, string, strict=True))
            if all(a == b or "I" in (a, b) for a, b in pairs):
                found[index] = "".join(map(max, pairs)), [*places, place]  # I sorts first.
                break
        else:
            found.append((string, [place]))
    return dict(found)


def _turned_to(basis: str, state: State) -> State:
    """The state in which Z stands for each qubit's axis."""
    for qubit, axis in enumerate(basis):
        if axis == "X":
            state = state.after("h", [qubit])
        elif axis == "Y":
            state = state.after("rx", [qubit], state.values.new_full((1, 1), math.pi / 2))
    return state


def _parities(strings: Sequence[str], like: Tensor) -> Tensor:
    """Each string's value on each outcome of its basis: (strings, states)."""
    z = z_table(len(strings[0]), like.dtype, like.device)
    measured = like.new_tensor([[axis != "I" for axis in string] for string in strings])
    with without_autocast(like.device):
        return 1 - measured @ (1 - z.T) % 4


def _shares(chances: Tensor, shots: int) -> Tensor:
    """Each outcome's share of the shots, for chances along axis 1.

    Shots are dealt out qubit by qubit, given the bits so far, at a cost free of their number.
    """
    marginals = [chances.to(for_float64(chances.device)).double().clamp(min=0)]
    while marginals[-1].shape[1] > 2:
        marginals.append(marginals[-1].unflatten(1, (-1, 2)).sum(2))
    counts = torch.full_like(marginals[0][:, :1], shots)
    for marginal in reversed(marginals):
        zero, one = marginal.unflatten(1, (-1, 2)).unbind(2)
        ones = torch.binomial(counts, torch.where(zero + one == 0, 0, one / (zero + one)))
        counts = torch.stack([counts - ones, ones], dim=2).flatten(1, 2)
    return (counts / shots).to(chances.dtype).to(chances.device)
