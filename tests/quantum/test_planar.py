import pytest
import torch

from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators import planar
from qiren.quantum.simulators.reference import simulate_reference

CIRCUITS = [
    Circuit(),
    Circuit(qubits=1, uploads=1, blocks=1),
    Circuit(qubits=2, uploads=3, blocks=1, entangler="cz"),
    Circuit(qubits=3, blocks=3, wiring="ring"),
    Circuit(qubits=3, entangler="none"),
    Circuit(qubits=5, entangler="cz", wiring="strong"),
    Circuit(qubits=6, wiring="ring"),
]


def reference(circuit, weights, affine, coordinates):
    rows = [
        simulate_reference(circuit, w, coordinates.double() @ a[:, :2].T + a[:, 2])[:, 0]
        for w, a in zip(weights.double(), affine.double(), strict=True)
    ]
    return torch.stack(rows).float()


@pytest.mark.parametrize("way", ["kernel", "torch"])
@pytest.mark.parametrize("circuit", CIRCUITS, ids=str)
def test_values_and_two_derivatives_match_the_reference(circuit, way):
    weights = torch.randn(3, *circuit.weight_shape, requires_grad=True)
    affine = (2 * torch.randn(3, circuit.qubits, 3)).requires_grad_()
    # The kernel has no gradient for coordinates, so it leaves those that want one to torch.
    coordinates = (2 * torch.rand(37, 2) - 1).requires_grad_(way == "torch")
    inputs = [x for x in (weights, affine, coordinates) if x.requires_grad]
    pull, results = torch.randn(37, 3).T, []
    for simulate in (planar.simulate_on_plane, reference):
        values = simulate(circuit, weights, affine, coordinates)
        first = torch.autograd.grad(values, inputs, pull, retain_graph=True)
        (slope,) = torch.autograd.grad(values, affine, pull, create_graph=True)
        results.append((values, first, torch.autograd.grad(slope.sum(), inputs)))
    found, expected = results
    assert (found[0].grad_fn.name() == "_SimulationBackward") == (way == "kernel")
    torch.testing.assert_close(found[0], expected[0], atol=1e-5, rtol=0)
    torch.testing.assert_close(found[1:], expected[1:], atol=1e-4, rtol=1e-4)


def test_the_kernels_sines_are_exact_at_large_angles():
    circuit = Circuit(qubits=1, uploads=1, blocks=1)
    weights, affine = torch.randn(1, *circuit.weight_shape), torch.tensor([[[1.0, 0, 0]]])
    angles = torch.cat([torch.linspace(-7, 7, 999), torch.linspace(-10_000, 10_000, 999)])
    operands = circuit, weights, affine, angles[:, None].expand(-1, 2)
    found, expected = planar.simulate_on_plane(*operands), reference(*operands)
    assert expected.std() > 0.1
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)
