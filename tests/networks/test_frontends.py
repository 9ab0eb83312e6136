import math

import pytest
import torch

from qiren.dnnlib.errors import UserError
from qiren.networks.gan.config import FRONTENDS, FrontendConfig
from qiren.networks.gan.frontends import Frontend, GridNormLinear, register_frontend
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.reference import simulate_reference
from qiren.torch_utils.grids import pixel_grid

GRID = pixel_grid(16, 16, torch.device("cpu"))


def build(name, **settings):
    return FRONTENDS[name](FrontendConfig(name=name, **settings), 16)


@pytest.mark.parametrize("name", FRONTENDS)
def test_a_point_depends_on_itself_alone(name):
    width = 2 if name == "none" else 6
    frontend = build(name, width=width)
    everything = frontend(GRID)
    assert everything.shape == (256, width)
    torch.testing.assert_close(frontend.eval()(GRID[40:41]), everything[40:41])


def test_the_normalisation_is_batchnorm_on_the_training_grid():
    layer = GridNormLinear(5, 16, gain=3)
    torch.nn.init.normal_(layer.shift)
    expected = torch.nn.functional.batch_norm(
        GRID @ layer.weight.T, None, None, layer.gain, layer.shift, training=True
    )
    found = layer(GRID).T
    torch.testing.assert_close(found, expected)
    cotangent = torch.randn_like(found)
    gradients = [torch.autograd.grad(y, layer.parameters(), cotangent) for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_each_qiren_feature_is_qubit_zero_of_its_own_circuit():
    circuit = Circuit(qubits=3, uploads=3)
    frontend = build("qiren", width=4, circuit=circuit)
    angles = frontend.linear(GRID).T.split(3, dim=1)
    for index, feature in enumerate(frontend(GRID).T):
        expected = simulate_reference(circuit, frontend.weights[index], angles[index])
        torch.testing.assert_close(feature, expected[:, 0])


def test_fourier_features_follow_equation_1_and_only_lff_learns():
    frozen, learned = build("rff", width=1000, bandwidth=2.0), build("lff")
    assert frozen.frequencies.std() == pytest.approx(2, rel=0.1)
    waves = torch.exp(2j * math.pi * (GRID @ frozen.frequencies.T))
    expected = torch.cat([waves.real, waves.imag], dim=1)
    torch.testing.assert_close(frozen(GRID), expected, atol=1e-4, rtol=0)
    assert not list(frozen.parameters())
    assert [name for name, _ in learned.named_parameters()] == ["frequencies"]


def test_siren_has_its_initialisation_and_omega():
    siren = build("siren", width=1000, bandwidth=30.0)
    weight, bias = siren.linear.weight, siren.linear.bias
    assert 0.49 < weight.abs().max() <= 0.5
    expected = torch.sin(30 * (GRID @ weight.T + bias))
    torch.testing.assert_close(siren(GRID), expected, atol=1e-4, rtol=0)


def test_a_builtin_name_cannot_be_taken():
    with pytest.raises(UserError, match="built-in"):
        register_frontend("qiren")(Frontend)


def test_a_front_end_of_the_wrong_shape_is_named(make_generator):
    @register_frontend("raw")
    class Raw(Frontend):
        def forward(self, coordinates):
            return coordinates

    with pytest.raises(UserError, match=r"raw gave shape \(256, 2\), not .*\(256, 6\)"):
        make_generator("raw").features(GRID)


@pytest.mark.parametrize(("qubits", "uploads"), [(1, 1), (2, 2), (3, 2)])
def test_the_series_starts_as_the_circuits_and_has_a_coefficient_for_each_term(qubits, uploads):
    both = []
    for name in ("qiren", "circuit-series"):
        torch.manual_seed(1)
        both.append(build(name, width=3, circuit=Circuit(qubits=qubits, uploads=uploads)))
    circuits, series = both
    torch.testing.assert_close(series(3 * GRID), circuits(3 * GRID), atol=1e-4, rtol=0)
    assert series.coefficients.shape == (3, (2 * uploads + 1) ** qubits)
