import itertools

import numpy as np
import pytest
import torch

from qiren.quantum.circuit import ENTANGLERS, WIRINGS, Circuit
from qiren.quantum.simulators.batched import simulate
from qiren.quantum.simulators.reference import simulate_reference


def batched_values(circuit, weights, angles):
    return simulate(circuit, weights[None], angles.T[None])[0].T


def values_and_gradients(simulator, circuit, dtype, *inputs):
    weights, angles, cotangent = (tensor.to(dtype, copy=True) for tensor in inputs)
    values = simulator(circuit, weights.requires_grad_(), angles.requires_grad_())
    gradients = torch.autograd.grad(values, (weights, angles), cotangent)
    return [tensor.double() for tensor in (values, *gradients)]


def every_kind_of_circuit():
    random = np.random.default_rng(0)
    for qubits, entangler, wiring in itertools.product((1, 2, 3, 4), ENTANGLERS, WIRINGS):
        uploads, blocks = random.integers(1, 5, 2).tolist()
        yield Circuit(
            qubits=qubits, uploads=uploads, blocks=blocks, entangler=entangler, wiring=wiring
        )
    yield Circuit()
    yield Circuit(qubits=8, entangler="cz", wiring="strong")
    yield Circuit(qubits=8, entangler="cnot", wiring="ring")


@pytest.mark.parametrize(
    "circuit", [*every_kind_of_circuit()], ids=lambda c: "-".join(map(str, vars(c).values()))
)
def test_values_and_gradients_in_float32_agree_with_pennylane(circuit, pennylane_values):
    shape = (5, circuit.qubits)
    inputs = 2 * torch.randn(circuit.weight_shape), 3 * torch.randn(shape), torch.randn(shape)
    expected = values_and_gradients(pennylane_values, circuit, torch.float64, *inputs)
    for simulator in (batched_values, simulate_reference):
        found = values_and_gradients(simulator, circuit, torch.float32, *inputs)
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("points", [0, 1, 3, 7])
@pytest.mark.parametrize("qubits", [3, 6])
def test_circuits_side_by_side_are_independent(points, qubits):
    circuit = Circuit(qubits=qubits, wiring="ring")
    weights = torch.randn(4, *circuit.weight_shape, dtype=torch.float64)
    angles = torch.randn(4, qubits, points, dtype=torch.float64)
    alone = [simulate_reference(circuit, w, a.T).T for w, a in zip(weights, angles, strict=True)]
    together = simulate(circuit, weights, angles)
    torch.testing.assert_close(together, torch.stack(alone))


def test_second_derivatives_match_finite_differences():
    circuit = Circuit(blocks=1)
    weights = torch.randn(2, *circuit.weight_shape, dtype=torch.float64, requires_grad=True)
    angles = torch.randn(2, 2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda w, a: simulate(circuit, w, a), (weights, angles))


def test_the_number_of_operations_does_not_grow_with_circuits_or_points():
    class Counter(torch.overrides.TorchFunctionMode):
        calls = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.calls += 1
            return function(*args, **kwargs or {})

    def operations(count, points):
        weights, angles = torch.randn(count, *Circuit().weight_shape), torch.randn(count, 2, points)
        with Counter() as counter:
            simulate(Circuit(), weights, angles)
        return counter.calls

    operations(1, 1)  # Fills the cache of constants.
    assert operations(1, 1) == operations(64, 100) > 0
