import copy
import math

import numpy as np
import pennylane as qml
import pytest
import safetensors.torch
import torch

import qiren
from qiren.quantum.quanvolution import layer as quanvolution
from qiren.quantum.quanvolution import pauli_sums
from qiren.quantum.quanvolution.random_circuit import draw_gates

GATES = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ}


def full_simulation(layer, patch):
    """PennyLane, on every qubit and gate."""
    wires = range(patch.numel())

    @qml.qnode(qml.device("lightning.qubit", wires=wires))
    def circuit():
        for wire, value in enumerate(patch.flatten().tolist()):
            qml.RY(math.pi * value, wires=wire)
        for name, qubits, angle in layer.gates():
            qml.CNOT(wires=qubits) if name == "cnot" else GATES[name](angle, wires=qubits)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    return np.array(circuit())


@pytest.mark.parametrize("layers", [1, 2, 4])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_it_agrees_with_pennylane(layers, seed):
    layer, images = qiren.Quanvolution(layers=layers, seed=seed), torch.rand(2, 3, 8, 12)
    found = layer(images)
    assert found.shape == (2, 48, 2, 3) and found.dtype == torch.float32
    for n, c, y, x in ((0, 0, 0, 0), (1, 2, 1, 2), (0, 1, 0, 1)):
        expected = full_simulation(layer, images[n, c, 4 * y : 4 * y + 4, 4 * x : 4 * x + 4])
        np.testing.assert_allclose(found[n, 16 * c : 16 * c + 16, y, x], expected, 0, 1e-5)


@pytest.mark.parametrize(("layers", "most_strings"), [(2, 6), (12, 100)])
def test_outputs_that_are_left_to_a_state_vector_agree_too(layers, most_strings, monkeypatch):
    monkeypatch.setattr(pauli_sums, "MAX_STRINGS", most_strings)
    layer, patch = qiren.Quanvolution(layers=layers), torch.rand(4, 4, dtype=torch.float64)
    assert (0 < len(layer._sums.left_out) < 16) if layers == 2 else len(layer._sums.left_out) > 14
    found = layer(patch[None, None]).flatten()
    np.testing.assert_allclose(found, full_simulation(layer, patch), 0, 1e-12)


@pytest.mark.parametrize(("side", "stride"), [(1, 1), (2, 1), (3, 2), (4, 5)])
def test_other_kernels_move_like_a_convolutions(side, stride):
    layer, images = qiren.Quanvolution(side, stride, layers=3), torch.rand(1, 1, 10, 11)
    found = layer(images)
    assert found.shape == torch.nn.Conv2d(1, side**2, side, stride)(images).shape
    patch = images[0, 0, stride : stride + side, :side]
    np.testing.assert_allclose(found[0, :, 1, 0], full_simulation(layer, patch), 0, 1e-5)


def test_deep_circuits_take_a_few_patches_at_a_time(monkeypatch):
    monkeypatch.setattr(pauli_sums, "MAX_STRINGS", 1)
    counts = []

    def count(gates, outputs, angles):
        counts.append(len(angles))
        return angles[:, : len(outputs)]

    monkeypatch.setattr(quanvolution, "simulate_cone", count)
    qiren.Quanvolution(layers=8)(torch.rand(4, 1, 28, 28))
    assert sum(counts) == 4 * 49 and max(counts) <= 8


def test_its_gates_come_in_the_proportions_of_pennylanes():
    names = [gate.name for gate in draw_gates(16, 200, 0)]
    theirs = qml.RandomLayers(np.zeros((200, 16)), range(16), seed=0).decomposition()
    assert len(names) - names.count("cnot") == 200 * 16
    for name in ("cnot", *GATES):
        share = sum(gate.name.lower() == name for gate in theirs) / len(theirs)
        assert names.count(name) / len(names) == pytest.approx(share, abs=0.03)


def test_the_circuit_is_stored_with_the_model():
    stored, other = qiren.Quanvolution(layers=2, seed=5), qiren.Quanvolution(seed=6)
    images = torch.rand(2, 1, 8, 8)
    assert not torch.allclose(stored(images), other(images))
    assert stored.gates() == qiren.Quanvolution(layers=2, seed=5).gates()
    state = safetensors.torch.load(safetensors.torch.save(stored.half().state_dict()))
    other.load_state_dict(state)
    assert other.gates() == stored.gates() and not list(other.parameters())
    assert torch.equal(copy.deepcopy(other)(images), stored(images))
    with pytest.raises(qiren.UserError, match="not those of a circuit of 4 qubits"):
        qiren.Quanvolution(2).load_state_dict(state)


@pytest.mark.parametrize("most_strings", [1, 1000])
def test_gradients_reach_the_images(most_strings, monkeypatch):
    monkeypatch.setattr(pauli_sums, "MAX_STRINGS", most_strings)
    images = torch.rand(1, 1, 2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(qiren.Quanvolution(2, 1, layers=2), images)


def test_autocast_empty_batches_and_other_devices():
    layer, images = qiren.Quanvolution(), torch.rand(2, 1, 8, 8)
    with torch.autocast("cpu"):
        within = layer(images)
    assert torch.equal(within, layer(images))
    assert layer(images[:0]).shape == (0, 16, 2, 2)
    assert layer(images.to("meta")).shape == (2, 16, 2, 2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: qiren.Quanvolution(5), "kernel_size must be"),
        (lambda: qiren.Quanvolution(layers=0), "layers must be"),
        (lambda: qiren.Quanvolution()(torch.rand(1, 8, 8)), "must be .N, C, H, W."),
        (lambda: qiren.Quanvolution()(torch.rand(1, 8, 8, 3)), "4 px or more"),
        (lambda: qiren.Quanvolution()(torch.ones(1, 1, 4, 4).byte()), "floats in"),
    ],
)
def test_mistakes(call, cause):
    with pytest.raises(qiren.UserError, match=cause):
        call()
