"""Default wirings use every qubit, and input on another scale or of another type is named."""

import json

import numpy as np
import pytest
import torch

import qiren


def angles_that_matter(layer):
    angles = torch.rand(5, layer.qubits, dtype=torch.float64, requires_grad=True)
    (slopes,) = torch.autograd.grad(layer.double()(angles)[:, 0].sum(), angles)
    return set(slopes.abs().amax(0).gt(1e-10).nonzero().flatten().tolist())


def test_two_qubits_entangle_and_an_earlier_state_dict_keeps_its_wiring():
    assert angles_that_matter(qiren.ReuploadingCircuit(qubits=2)) == {0, 1}

    earlier, angles = qiren.ReuploadingCircuit(2, wiring="strong"), torch.rand(4, 2)
    state = earlier.state_dict()
    state._metadata[""]["version"] = 1
    for _ in range(2):  # Also once it has been saved again.
        layer = qiren.ReuploadingCircuit(2)
        layer.load_state_dict(state)
        assert layer(angles).equal(earlier(angles))
        state = layer.state_dict()


@pytest.mark.parametrize(
    ("qubits", "entangler"), [(4, "cnot"), (5, "cnot"), (8, "cnot"), (8, "cz")]
)
def test_a_generators_features_depend_on_every_qubit(cli, qubits, entangler):
    printed = cli("train", "-n", f"--qubits={qubits}", f"--entangler={entangler}")[1]
    circuit = json.loads(printed)["generator"]["frontend"]["circuit"]
    layer = qiren.ReuploadingCircuit(**circuit, backend="torch")
    assert angles_that_matter(layer) == set(range(qubits))
    assert (circuit["wiring"] == "chain") == (qubits == 4)


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1)])
def test_the_quanvolution_refuses_another_scale(low, high):
    with pytest.raises(qiren.UserError, match=rf"\[0, 1\], not from {low} to {high}"):
        qiren.Quanvolution()(torch.linspace(low, high, 16).view(1, 1, 4, 4))


def test_numpy_input_is_called_that(repository):
    fit = qiren.load_fit(repository / "tests" / "fixtures" / "format1-fits" / "siren.safetensors")
    for layer in (qiren.ReuploadingCircuit(4), qiren.Quanvolution(), fit):
        with pytest.raises(qiren.UserError, match=r"torch\.Tensor, not numpy\.ndarray"):
            layer(np.zeros((1, 1, 4, 4)))
