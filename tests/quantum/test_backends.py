"""Every simulator against PennyLane, on seeded random circuits."""

import itertools
import math

import numpy as np
import pytest
import torch

from qiren.quantum.circuit import ENTANGLERS, MAX_QUBITS, WIRINGS, Circuit
from qiren.quantum.simulators import batched, native
from qiren.quantum.simulators.choice import random_angles, simulate

BACKENDS = ["native", "torch", "torchquantum"]
PATHS = [*BACKENDS, "autograd"]


def values_and_gradients(function, weights, angles, pull):
    weights, angles = weights.clone().requires_grad_(), angles.clone().requires_grad_()
    values = function(weights, angles)
    return [t.double() for t in (values, *torch.autograd.grad(values, (weights, angles), pull))]


@pytest.fixture
def check(pennylane_values):
    def compare(circuit, weights, angles, tilts=None, dtype=torch.float32, backends=PATHS):
        def oracle(weights, angles):
            return pennylane_values(
                circuit, weights, angles, () if tilts is None else tilts.double()
            )

        pull = torch.randn_like(angles)
        expected = values_and_gradients(oracle, weights.double(), angles.double(), pull.double())
        for backend in backends:

            def ours(weights, angles, backend=backend):
                noise = None if tilts is None else tilts[None].to(dtype)
                if backend == "autograd":
                    return batched.simulate(circuit, weights[None], angles.T[None], tilts=noise)[
                        0
                    ].T
                return simulate(circuit, weights[None], angles.T[None], noise, backend)[0].T

            found = values_and_gradients(ours, *(t.to(dtype) for t in (weights, angles, pull)))
            limits = (1e-5, 1e-4, 1e-4) if dtype == torch.float32 else (1e-11,) * 3
            for got, wanted, limit in zip(found, expected, limits, strict=True):
                torch.testing.assert_close(got, wanted, atol=limit, rtol=0, msg=backend)

    return compare


def random_cases():
    """Each count of qubits with each entangler, and on few qubits each wiring and batch."""
    random = np.random.default_rng(0)
    wirings = itertools.cycle([*WIRINGS, "strong"])
    for qubits, entangler in itertools.product(range(1, MAX_QUBITS + 1), ENTANGLERS):
        small = qubits <= 8
        if not small and entangler == "none":
            continue
        for points in (1, qubits, 37) if qubits in (2, 3, 6) else (19 if small else 3,):
            uploads, blocks = random.integers(1, 4 if small else 3, 2).tolist()
            shape = {"qubits": qubits, "uploads": uploads, "blocks": blocks}
            circuit = Circuit(**shape, entangler=entangler, wiring=next(wirings))
            name = "-".join(map(str, [*vars(circuit).values(), points]))
            yield pytest.param(circuit, points, random.random() < 0.4, id=name)


@pytest.mark.parametrize(("circuit", "points", "noisy"), [*random_cases()])
@pytest.mark.slow
def test_float32_agrees_with_pennylane(check, circuit, points, noisy):
    tilts = random_angles(circuit.qubits) if noisy else None
    check(
        circuit,
        4 * torch.randn(circuit.weight_shape),
        3 * torch.randn(points, circuit.qubits),
        tilts,
    )


@pytest.mark.parametrize("entangler", ["cnot", "cz"])
@pytest.mark.parametrize("qubits", [1, 3, 8])
def test_float64_agrees_with_pennylane(check, qubits, entangler):
    circuit = Circuit(qubits=qubits, entangler=entangler, wiring="strong")
    inputs = random_angles(*circuit.weight_shape), torch.randn(11, qubits), torch.rand(qubits)
    check(circuit, *inputs, dtype=torch.float64, backends=["native", "torch"])


@pytest.mark.parametrize("points", [8, 1024])
def test_the_papers_circuit_agrees(check, points):
    circuit = Circuit(qubits=8, entangler="cz", wiring="strong")
    check(circuit, random_angles(*circuit.weight_shape), torch.randn(points, 8))


@pytest.mark.parametrize("entangler", ["cnot", "cz"])
def test_angles_at_the_poles_of_the_tangent_and_far_from_zero_agree(check, entangler):
    circuit = Circuit(qubits=6, entangler=entangler, wiring="ring")
    quarter_turns = torch.randint(-4, 5, circuit.weight_shape) * math.pi / 2
    check(circuit, quarter_turns, 1000 * torch.randn(5, 6))
    check(circuit, torch.full(circuit.weight_shape, math.pi), torch.randn(5, 6))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("qubits", [2, 8])
def test_no_points_give_no_values_and_a_zero_gradient(backend, qubits):
    circuit = Circuit(qubits=qubits)
    weights, nothing = torch.randn(2, *circuit.weight_shape), torch.empty(2, qubits, 0)
    found = values_and_gradients(
        lambda w, a: simulate(circuit, w, a, None, backend), weights, nothing, nothing
    )
    torch.testing.assert_close(found, [nothing.double(), 0 * weights.double(), nothing.double()])


@pytest.mark.parametrize(
    ("backend", "threads", "kept_bytes", "tiles_per_task"),
    [
        ("native", 1, 2**26, 512),
        ("native", 3, 0, 512),
        ("native", 2, 2**26, 1),
        ("torchquantum", 1, 0, 1),
    ],
)
def test_circuits_side_by_side_agree_however_the_work_is_divided(
    monkeypatch, backend, threads, kept_bytes, tiles_per_task
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(native, "_MAX_KEPT_BYTES", kept_bytes)
    monkeypatch.setattr(native, "_MAX_TILES_PER_TASK", tiles_per_task)
    circuit, tilts = Circuit(qubits=3, wiring="ring"), torch.rand(3, 3)
    # Neither the weights, the angles nor the pull are contiguous.
    weights = torch.randn(*circuit.weight_shape, 3).movedim(-1, 0)
    inputs = weights, torch.randn(77, 3, 3).movedim(0, -1), torch.randn(3, 3, 1).expand(3, 3, 77)
    found, expected = (
        values_and_gradients(lambda w, a, b=b: simulate(circuit, w, a, tilts, b), *inputs)
        for b in (backend, "torch")
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_groups_of_points_in_plain_torch_agree(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    circuit, tilts = Circuit(qubits=6, wiring="ring"), torch.rand(2, 6)
    inputs = torch.randn(2, *circuit.weight_shape), *torch.randn(2, 2, 6, 401)  # Three, and a rest.
    found, expected = (
        values_and_gradients(lambda w, a, b=b: simulate(circuit, w, a, tilts, b), *inputs)
        for b in ("torch", "native")
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_states_kept_for_gradients_do_not_grow_with_depth(backend):
    def kept(uploads):
        circuit, sizes = Circuit(qubits=6, uploads=uploads), []
        weights = torch.randn(1, *circuit.weight_shape, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            simulate(circuit, weights, torch.randn(1, 6, 64), None, backend)
        return sum(sizes) - weights.numel()

    assert kept(1) == kept(32) > 0


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_running_a_deep_circuit_backwards_keeps_its_accuracy(backend):
    circuit = Circuit(qubits=6, uploads=32, blocks=4, wiring="strong")
    inputs = random_angles(1, *circuit.weight_shape), *torch.randn(2, 1, 6, 9)
    found = values_and_gradients(lambda w, a: simulate(circuit, w, a, None, backend), *inputs)
    exact = (tensor.double() for tensor in inputs)
    expected = values_and_gradients(lambda w, a: batched.simulate(circuit, w, a), *exact)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
