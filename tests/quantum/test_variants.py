"""Observables, encodings, own blocks and noise, against circuits written out in PennyLane."""

import random

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit import qasm3
from qiskit.quantum_info import Statevector

from qiren import ReuploadingCircuit, UserError
from qiren.quantum import measurement
from qiren.quantum.circuit import GATES, Circuit, Noise
from qiren.quantum.simulators import reference
from qiren.quantum.simulators.choice import choose

THEIRS = {
    **{"h": qml.Hadamard, "x": qml.PauliX, "y": qml.PauliY, "z": qml.PauliZ, "s": qml.S},
    **{"t": qml.T, "rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "rot": qml.Rot, "cnot": qml.CNOT},
    **{"cz": qml.CZ, "swap": qml.SWAP, "crx": qml.CRX, "cry": qml.CRY, "crz": qml.CRZ},
    **{"rxx": qml.IsingXX, "ryy": qml.IsingYY, "rzz": qml.IsingZZ},
}


def random_settings(seed, noisy, qubits=None):
    draw = random.Random(seed)
    qubits = qubits or draw.randint(1, 3 if noisy else 5)
    names = [name for name, gate in THEIRS.items() if gate.num_wires <= qubits]
    chosen = ["ry", *draw.choices(names, k=6)] * (seed % 3 > 0)
    return {
        "qubits": qubits,
        "uploads": draw.randint(1, 2),
        "blocks": draw.randint(1, 2),
        "entangler": "cnot",
        "wiring": "chain",
        "encoding": draw.choice("xyz"),
        "gates": [(x, *draw.sample(range(qubits), THEIRS[x].num_wires)) for x in chosen],
        "observables": ["".join(draw.choices("IXYZ", k=qubits - 1)) + x for x in "XYZZ"],
        "depolarizing": draw.uniform(0, 0.1) * noisy,
        "readout_error": draw.uniform(0, 0.1) * (seed % 2),
    }


def in_pennylane(settings, weights, angles, measure):
    """One point. It reads the settings alone, and nothing that the layer derives from them."""
    wires = range(settings["qubits"])
    mixed = settings["depolarizing"] or settings["readout_error"]
    device = qml.device("default.mixed" if mixed else "default.qubit", wires)
    usual = [*(("rot", x) for x in wires), *(("cnot", x - 1, x) for x in wires[1:])]

    @qml.qnode(device, interface="torch")
    def run():
        for index, layer in enumerate(weights):
            for wire in wires if index else ():
                THEIRS["r" + settings["encoding"]](angles[wire], wires=wire)
            for block in layer:
                unused = iter(block.flatten())
                for name, *own in settings["gates"] or usual:
                    THEIRS[name](*(next(unused) for _ in range(THEIRS[name].num_params)), wires=own)
                for wire in wires if settings["depolarizing"] else ():
                    qml.DepolarizingChannel(settings["depolarizing"], wires=wire)
        if measure == "state":
            return qml.state()
        if measure == "probabilities":
            factors = [qml.Z(wire) for wire in wires]
        else:
            factors = [getattr(qml, x)(wire) for wire, x in enumerate(measure) if x != "I"]
        if settings["readout_error"]:  # As on a device: turn the axis to Z, and flip the bit.
            for factor in factors:
                factor.diagonalizing_gates()
                qml.BitFlip(settings["readout_error"], factor.wires)
            for factor in factors:
                qml.QueuingManager.remove(factor)
            factors = [qml.Z(x.wires) for x in factors]
        word = qml.prod(*factors)
        if not mixed and measure != "probabilities":
            return qml.expval(word)
        qml.QueuingManager.remove(word)
        matrices.append(torch.tensor(qml.matrix(word, wire_order=wires) + 0j))
        return qml.density_matrix(wires)  # Mixed means have the gradient NaN at a chance of 0.

    matrices = []
    result = run()
    if measure == "probabilities":
        return result.diagonal().real
    return (result @ matrices[0]).trace().real if matrices else result


def assert_agrees(found, expected, inputs):
    torch.testing.assert_close(found, expected.to(found.dtype), atol=1e-5, rtol=0)
    pull = torch.randn_like(found)
    ours, theirs = (torch.autograd.grad((x * pull).sum().real, inputs) for x in (found, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def check_against_pennylane(settings, points=2):
    layer = ReuploadingCircuit(**settings)
    angles = (3 * torch.randn(points, layer.qubits)).requires_grad_()

    def theirs(measure, settings=settings):
        weights = layer.weights.double()
        return torch.stack([in_pennylane(settings, weights, x, measure) for x in angles.double()])

    inputs = layer.weights, angles
    assert_agrees(layer(angles), torch.stack(list(map(theirs, settings["observables"])), 1), inputs)
    assert_agrees(layer.probabilities(angles), theirs("probabilities"), inputs)
    assert_agrees(layer.state(angles), theirs("state", settings | {"readout_error": 0}), inputs)


def test_every_gate_has_an_oracle():
    assert {name: (x.num_wires, x.num_params) for name, x in THEIRS.items()} == GATES


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("seed", range(9))
def test_means_probabilities_and_states_agree_with_pennylane(seed, noisy):
    check_against_pennylane(random_settings(seed, noisy))


@pytest.mark.parametrize("noisy", [False, True])
def test_every_gate_agrees_with_pennylane_and_qiskit(noisy):
    gates = [(name, *[2, 0][: gate.num_wires]) for name, gate in THEIRS.items()]
    settings = random_settings(1, noisy, 3) | {"gates": gates, "uploads": 1, "blocks": 1}
    check_against_pennylane(settings, points=1)

    layer, angles = ReuploadingCircuit(**settings | {"observables": None}), torch.randn(3)
    exported = qasm3.loads(layer.to_qasm()).remove_final_measurements(inplace=False)
    theirs = Statevector(exported.assign_parameters(angles.tolist())).reverse_qargs().data
    layer.depolarizing = 0
    assert abs(np.vdot(theirs, layer.state(angles).detach().numpy())) == pytest.approx(1, abs=1e-5)


def test_a_program_measures_along_the_axes_of_the_observables():
    layer, angles = ReuploadingCircuit(3, observables=["XYI", "IYZ"]), torch.randn(3)
    exported = qasm3.loads(layer.to_qasm()).remove_final_measurements(inplace=False)
    state = Statevector(exported.assign_parameters(angles.tolist()))
    parities = [state.probabilities(pair) @ [1, -1, -1, 1] for pair in ([0, 1], [1, 2])]
    assert parities == pytest.approx(layer(angles).tolist(), abs=1e-5)
    with pytest.raises(UserError, match="several programs"):
        ReuploadingCircuit(1, observables=["X", "Z"]).to_qasm()


@pytest.mark.parametrize("qubits", [6, pytest.param(8, marks=pytest.mark.slow)])
def test_depolarizing_is_exact_on_many_qubits(qubits):
    check_against_pennylane(random_settings(3, True, qubits) | {"uploads": 1, "blocks": 1}, 1)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_qnode_is_the_same_circuit_with_the_same_weights(seed, noisy):
    layer = ReuploadingCircuit(**random_settings(seed, noisy)).double()
    node, angles = layer.to_pennylane(), torch.randn(3, layer.qubits).double().requires_grad_()
    with torch.no_grad():
        layer.weights += 1
    assert_agrees(layer(angles), torch.stack(node(angles), dim=-1), (layer.weights, angles))


def test_the_qnode_takes_any_device_and_keeps_the_shots():
    layer, angles = ReuploadingCircuit(3), torch.randn(3)
    node = layer.to_pennylane("lightning.qubit", diff_method="adjoint")
    assert_agrees(layer(angles), torch.stack(node(angles)), layer.weights)
    layer.shots = 1
    assert torch.stack(layer.to_pennylane()(angles)).abs().tolist() == [1, 1, 1]


def test_circuits_side_by_side_and_points_in_parts_change_nothing(monkeypatch):
    circuit = Circuit(qubits=2, depolarizing=0.1, encoding="y")
    weights, angles = torch.randn(3, *circuit.weight_shape), torch.randn(3, 2, 5)
    tilts = torch.rand(3, 2)
    parts = zip(weights[:, None], angles[:, None], tilts[:, None], strict=True)
    alone = torch.cat([measurement.expectations(circuit, *part) for part in parts])
    monkeypatch.setattr(reference, "_NUMBERS_AT_ONCE", 100)
    torch.testing.assert_close(measurement.expectations(circuit, weights, angles, tilts), alone)


def test_tilts_reach_the_general_simulator(pennylane_values):
    circuit, tilts = Circuit(qubits=3), torch.rand(3)
    weights, angles = torch.randn(circuit.weight_shape), torch.randn(4, 3)
    found = reference.simulate(circuit, weights[None], angles.T[None], tilts[None])[0].T
    expected = pennylane_values(circuit, weights, angles, tilts)
    torch.testing.assert_close(found, expected.float(), atol=1e-5, rtol=0)


def test_readout_error_and_shots_stay_on_the_kernel():
    settings = random_settings(3, False, 3) | {"encoding": "z", "observables": None}
    layer, angles = ReuploadingCircuit(**settings, backend="native"), torch.randn(3)
    expected = [in_pennylane(settings, layer.weights, angles, x) for x in ("ZII", "IZI", "IIZ")]
    assert layer.readout_error
    assert_agrees(layer(angles), torch.stack(expected), layer.weights)
    assert choose(Circuit(readout_error=0.1, shots=5), "auto", angles) == "native"


@pytest.mark.parametrize("more", [{}, {"observables": ["XY", "ZI", "XI"]}, {"depolarizing": 0.1}])
def test_shots_scatter_as_measurements_do_and_keep_the_exact_gradient(more):
    layer = ReuploadingCircuit(2, readout_error=0.1, **more)
    angles = torch.randn(2).expand(20_000, 2)
    exact, layer.shots = layer(angles), 10
    found = layer(angles)
    torch.testing.assert_close((found * 5).round() / 5, found)
    torch.testing.assert_close(found.mean(0), exact[0], atol=0.01, rtol=0)
    torch.testing.assert_close(10 * found.var(0), 1 - exact[0] ** 2, atol=0, rtol=0.05)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.mean(), layer.weights) for x in (found, exact))
    )


def test_one_qubit_is_read_as_a_binomial():
    values = torch.full((2, 20_000), 0.5, requires_grad=True)
    found = measurement.one_qubit_read(Noise(readout_error=0.1, shots=4), values)
    assert found.unique().tolist() == [-1, -0.5, 0, 0.5, 1]
    assert (found == 1).float().mean() == pytest.approx(0.7**4, abs=0.01)
    assert torch.autograd.grad(found.sum(), values)[0].unique() == pytest.approx(0.8)


def test_the_spectrum_is_of_the_observables_without_noise():
    layer = ReuploadingCircuit(**random_settings(1, True, 2)).double()
    angles, (orders, coefficients) = torch.randn(5, 2).double(), layer.spectrum()
    layer.depolarizing = layer.readout_error = 0
    torch.testing.assert_close(
        ((1j * angles @ (orders.T + 0j).cdouble()).exp() @ coefficients).real, layer(angles)
    )


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_outputs_keep_the_leading_axes(shape):
    layer, angles = ReuploadingCircuit(2, observables="XX"), torch.zeros(*shape, 2)
    assert (layer(angles).shape, layer.state(angles).shape) == ((*shape, 1), (*shape, 4))
    layer.depolarizing = 0.1
    assert layer.state(angles).shape == (*shape, 4, 4)
    assert layer.probabilities(angles).shape == (*shape, 4)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"observables": ["XZ"]}, "for each of the 3 qubits"),
        ({"observables": []}, "number of observables"),
        ({"encoding": "w"}, "encoding must be"),
        ({"gates": ["ry 3"]}, "one qubit, from 0 to 2"),
        ({"gates": [("crx", 1, 1)]}, "two different qubits"),
        ({"gates": [("ry", 0, 0.5)]}, "needs one qubit"),
        ({"gates": ["toffoli 0 1 2"]}, "must be one of h, x"),
        ({"gates": ["h 0"]}, "an angle to train"),
        ({"depolarizing": 1.5}, "depolarizing must be"),
        ({"depolarizing": 0.1, "qubits": 9}, "from 1 to 8"),
        ({"readout_error": 0.6}, "readout-error must be"),
        ({"shots": 2.5}, "shots must be"),
        ({"encoding": "x", "backend": "native"}, "leave it at auto"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(UserError, match=cause):
        ReuploadingCircuit(**{"qubits": 3} | settings)(torch.zeros(3))
