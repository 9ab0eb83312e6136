import copy
import math
import sys

import numpy as np
import pytest
import torch
from qiskit import qasm3
from qiskit.quantum_info import Statevector
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from qiren import ReuploadingCircuit, UserError
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators import batched, native
from qiren.torch_utils.tracing import cached_constant


def twins(**settings):
    fast = ReuploadingCircuit(**settings, backend="native").double()
    plain = copy.deepcopy(fast)
    plain.backend = "torch"
    return fast, plain


def test_the_default_is_the_papers_circuit(pennylane_values):
    layer, angles = ReuploadingCircuit(), torch.randn(8, 8)
    assert {name: p.shape for name, p in layer.state_dict().items()} == {"weights": (3, 2, 8, 3)}
    circuit = Circuit(qubits=8, entangler="cz", wiring="strong")
    assert {name: getattr(layer, name) for name in circuit.to_json()} == circuit.to_json()
    expected = pennylane_values(circuit, layer.weights.double(), angles.double())
    torch.testing.assert_close(layer(angles), expected.float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("leading", [(), (0,), (2, 0, 3), (3, 3), (2, 1, 5)])
def test_any_leading_shape_is_a_batch(leading):
    layer, angles = ReuploadingCircuit(3), torch.randn(*leading, 3)
    values = layer(angles)
    assert values.shape == angles.shape == layer.sample(angles, 5).shape
    for index in np.ndindex(leading):
        torch.testing.assert_close(values[index], layer(angles[index][None])[0])


def test_it_copies_and_converts_as_a_module_does():
    layer, angles = ReuploadingCircuit(3), torch.randn(4, 3)
    double = copy.deepcopy(layer).to(torch.float64)
    torch.testing.assert_close(double(angles.double()).float(), layer(angles))
    assert layer(angles.double()).dtype == double(angles).dtype == torch.float64
    with torch.no_grad():
        double.weights.zero_()
    torch.testing.assert_close(double(angles), torch.ones(4, 3).double())
    assert layer(angles).min() < 0.9


@pytest.mark.parametrize(("backend", "qubits"), [("native", 3), ("torch", 3), ("torch", 6)])
def test_autocast_lowers_nothing(backend, qubits):
    layer, angles = ReuploadingCircuit(qubits, backend=backend), torch.randn(4, qubits).bfloat16()
    with torch.autocast("cpu"):
        found = layer(angles)
    torch.testing.assert_close(found, layer(angles.float()))


def in_inference_mode(layer, x):
    with torch.inference_mode():
        return layer(x)


@pytest.mark.filterwarnings("ignore")  # torch's own, of deprecation and of constants in traces.
@pytest.mark.parametrize(
    "through",
    [
        in_inference_mode,
        lambda layer, x: torch.func.vjp(layer, x)[0],
        lambda layer, x: make_fx(layer)(0 * x)(x),
        lambda layer, x: torch.jit.trace(layer, 0 * x)(x),
        lambda layer, x: torch.export.export(layer, (0 * x,)).module()(x),
        lambda layer, x: torch.compile(layer, backend="eager", fullgraph=True)(x),
    ],
    ids=["inference", "func", "make_fx", "jit", "export", "compile"],
)
def test_a_first_use_under_a_transform_is_right_and_spoils_nothing(through, monkeypatch):
    for name in ("z_table", "entangler_tables"):  # Empty caches.
        monkeypatch.setattr(batched, name, cached_constant(getattr(batched, name).__wrapped__))
    monkeypatch.setattr(native, "entangler_tables", batched.entangler_tables)
    layer, x = ReuploadingCircuit(3, 1, 1, "cnot"), torch.randn(2, 3)
    first = through(layer, x)
    for backend in ("native", "torch"):
        layer.backend = backend
        values = layer(x)
        torch.testing.assert_close(values, first)
        values.sum().backward()


@pytest.mark.parametrize("qubits", [3, 7])
def test_nothing_is_left_on_the_cpu_on_another_device(qubits):
    layer = ReuploadingCircuit(qubits, entangler="cnot", noise=0.1).to("meta")
    layer(torch.empty(5, qubits, device="meta")).sum().backward()
    assert layer.weights.grad.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("qubits", [3, 8])
def test_a_gpu_gives_the_cpus_values(qubits):
    layer, angles = ReuploadingCircuit(qubits), torch.randn(9, qubits)
    expected = layer(angles)
    torch.testing.assert_close(layer.cuda()(angles.cuda()).cpu(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("backend", "qubits"), [("native", 3), ("torch", 3), ("torch", 6)])
def test_second_derivatives_match_finite_differences(backend, qubits):
    layer = ReuploadingCircuit(qubits, 1, 1, "cnot", backend=backend).double()

    def call(weights, angles):
        return torch.func.functional_call(layer, {"weights": weights}, angles)

    inputs = layer.weights, torch.randn(2, qubits, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(call, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, inputs)


def test_a_loss_on_gradients_through_two_layers_trains_alike_on_both_paths():
    def gradient(layer):
        torch.manual_seed(1)
        x = torch.randn(5, 8, dtype=torch.float64, requires_grad=True)
        values = layer(2 * layer(x))  # The second call's angles depend on its weights.
        with torch.autograd.graph.save_on_cpu():
            (slope,) = torch.autograd.grad(values.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum() + values.sum(), layer.weights)

    torch.testing.assert_close(*map(gradient, twins(noise=0.2)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # Forward mode, within torch.
def test_function_transforms_work():
    fast, plain = twins(qubits=3)
    x = torch.randn(3, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(fast, x)
    torch.testing.assert_close(torch.func.jacrev(fast)(x), jacobian)
    torch.testing.assert_close(torch.func.vmap(fast)(x.expand(2, 3))[1], plain(x))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(fast(forward_ad.make_dual(x, x))).tangent
    torch.testing.assert_close(tangent, jacobian @ x)


def test_noise_is_one_rx_angle_for_each_qubit_and_call():
    # Without rotations every qubit stays |0>, where RX(t) leaves <Z> = cos t.
    layer = ReuploadingCircuit(3, noise=1.5).double().requires_grad_(False).eval()
    layer.weights.zero_()
    tilts = torch.stack([layer(torch.randn(2, 3)).acos() for _ in range(400)])
    torch.testing.assert_close(tilts[:, 0], tilts[:, 1])
    draws = tilts[:, 0].flatten().sort().values
    assert (draws - torch.linspace(0, 1.5, len(draws))).abs().max() < 0.08
    assert (tilts[:, 0].T.corrcoef() - torch.eye(3)).abs().max() < 0.15


def qiskit_probabilities(text, angles):
    """Of the basis states, with qubit 0 as the most significant bit."""
    circuit = qasm3.loads(text).remove_final_measurements(inplace=False)
    state = Statevector(circuit.assign_parameters(angles.tolist()))
    return torch.tensor(state.reverse_qargs().probabilities())


def z_values(qubits):
    return 1 - 2 * torch.tensor([*np.ndindex((2,) * qubits)], dtype=torch.float64)


@pytest.mark.parametrize(
    "settings", [(1, 1, 1), (3, 3, 2, "cnot", "ring"), (4, 1, 2, "none"), (), (11, 1, 1, "cnot")]
)
def test_qiskit_runs_the_exported_circuit_to_the_same_values(settings):
    layer = ReuploadingCircuit(*settings, backend="torch").double()
    qubits = layer.weights.shape[2]
    angles = torch.randn(qubits, dtype=torch.float64)
    probabilities = qiskit_probabilities(layer.to_qasm(), angles)
    torch.testing.assert_close(probabilities @ z_values(qubits), layer(angles))


def test_shots_have_the_mean_and_covariance_of_joint_measurements():
    layer, angles, shots = ReuploadingCircuit(3, entangler="cnot").double(), torch.randn(3), 25
    probabilities, z = qiskit_probabilities(layer.to_qasm(), angles), z_values(3)
    mean = probabilities @ z
    covariance = z.T @ (probabilities[:, None] * z) - mean.outer(mean)
    assert covariance.triu(1).abs().max() > 0.1

    estimates = layer.sample(angles.expand(40_000, 3), shots)
    torch.testing.assert_close(estimates.mean(0), mean, atol=0.005, rtol=0)
    torch.testing.assert_close(estimates.T.cov() * shots, covariance, atol=0.03, rtol=0)
    assert layer.sample(angles.expand(50, 3), 1).abs().eq(1).all()
    torch.testing.assert_close(layer.sample(angles, 10**9), mean, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("qubits", "uploads"), [(1, 4), (3, 2), (8, 1)])
def test_the_spectrum_gives_the_values_at_any_angles(qubits, uploads):
    layer = ReuploadingCircuit(qubits, uploads).double()
    frequencies, coefficients = layer.spectrum()
    assert len(frequencies.unique(dim=0)) == len(frequencies) == (2 * uploads + 1) ** qubits
    assert frequencies.abs().max() == uploads  # Eq. 19.
    angles = 5 * torch.randn(6, qubits, dtype=torch.float64)
    series = (1j * (angles @ frequencies.T.double())).exp() @ coefficients
    torch.testing.assert_close(series, layer(angles) + 0j)


def test_a_spectrum_worked_by_hand():
    layer = ReuploadingCircuit(1, 1, 1).double().requires_grad_(False)
    layer.weights.copy_(torch.tensor([0, math.pi / 2, 0]))  # <Z> = -cos h.
    frequencies, coefficients = layer.spectrum()
    assert frequencies.tolist() == [[-1], [0], [1]]
    assert coefficients[:, 0].tolist() == pytest.approx([-0.5, 0, -0.5], abs=1e-6)


def with_weights(weights):
    layer = ReuploadingCircuit(2)
    layer.weights = torch.nn.Parameter(weights)
    return layer


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: ReuploadingCircuit(15), "qubits must be"),
        (lambda: ReuploadingCircuit(noise=-1), "noise must be"),
        (lambda: ReuploadingCircuit(backend="gpu"), "backend must be"),
        (lambda: ReuploadingCircuit()(torch.ones(8, 4)), r"\(\.\.\., 8\), not \(8, 4\)"),
        (lambda: ReuploadingCircuit(2).half()(torch.ones(2).half()), "float32 or float64"),
        (lambda: ReuploadingCircuit(2).to("meta")(torch.ones(2)), "weights on meta"),
        (lambda: with_weights(torch.ones(1, 1, 2, 3))(torch.ones(2)), "weights must have shape"),
        (lambda: ReuploadingCircuit(2).sample(torch.ones(2), 0), "shots must be"),
        (lambda: ReuploadingCircuit(9).spectrum(), "1,953,125 Fourier terms"),
        (lambda: ReuploadingCircuit(1, backend="torchquantum")(torch.ones(1).double()), "float32"),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(UserError, match=cause):
        mistake()


def test_a_missing_torchquantum_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchquantum", None)
    with pytest.raises(UserError, match=r"\[torchquantum\]"):
        ReuploadingCircuit(1, backend="torchquantum")(torch.ones(1))
