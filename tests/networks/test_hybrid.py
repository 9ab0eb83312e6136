import pytest
import torch
from torch import nn

import qiren
from qiren import HybridLayer, ReuploadingCircuit
from qiren.dnnlib.media.layout import Layout
from qiren.networks.signal.models import SignalModel
from qiren.training.signal.defaults import resolve


class Backwards(nn.Module):
    """It declares its layers in the opposite order to that in which it runs them."""

    def __init__(self):
        super().__init__()
        self.last = HybridLayer(3, ReuploadingCircuit(2))
        first = ReuploadingCircuit(2), ReuploadingCircuit(3, observables=["XYZ"])
        self.first = HybridLayer(2, *first, gain=2)

    def forward(self, x):
        return self.last(self.first(x))


def test_it_trains_as_linear_batchnorm_and_circuits():
    layer, x = Backwards().first, torch.randn(4, 5, 2)
    linear = nn.functional.linear(x.view(-1, 2), layer.norm.affine.weight, layer.norm.affine.bias)
    angles = 2 * nn.BatchNorm1d(5)(linear)
    expected = torch.cat([layer.circuits[0](angles[:, :2]), layer.circuits[1](angles[:, 2:])], 1)
    torch.testing.assert_close(layer(x), expected.view(4, 5, layer.outputs), atol=1e-5, rtol=0)


def test_frozen_it_gives_each_point_what_training_on_all_of_them_did():
    network, points = Backwards().double(), torch.randn(50, 2).double()
    expected = network(points)
    qiren.freeze_statistics(network, (x for x in points.split(16)))
    copy = Backwards().double().eval()
    copy.load_state_dict(network.state_dict())
    for own in (network, copy):
        torch.testing.assert_close(torch.stack([own(x) for x in points[:3]]), expected[:3])


def test_evaluation_refuses_statistics_that_are_missing_or_stale():
    network, points = Backwards(), torch.randn(8, 2)
    for _ in range(2):
        network.train()(points)
        with pytest.raises(qiren.UserError, match="freeze_statistics"):
            network.eval()(points)
        qiren.freeze_statistics(network, points)
    with pytest.raises(qiren.UserError, match="must have shape"):
        qiren.freeze_statistics(network, torch.randn(8, 7))
    assert not network.first.frozen


def model(name):
    flags = {"depth": 2, "width": 4, "bandwidth": 3, "gain": 2}
    return SignalModel(resolve(name, Layout(size=(4, 4), channels=1), flags).model).double()


def test_wire_is_a_network_of_complex_gabor_wavelets():
    network, x = model("wire"), torch.rand(2, 9).double() - 0.5
    first, second, output = network.layers
    z = 3 * (first.real.weight @ x + first.real.bias[:, None])
    hidden = (1j * z - z.abs() ** 2).exp()
    weight, bias = (
        torch.complex(*(getattr(part, name) for part in (second.real, second.imaginary)))
        for name in ("weight", "bias")
    )
    z = 2 * (weight @ hidden + bias[:, None])
    hidden = (1j * z - z.abs() ** 2).exp()
    last = torch.complex(output.weight[:, :4], -output.weight[:, 4:])
    torch.testing.assert_close(network(x.T).T, (last @ hidden).real + output.bias[:, None])


def test_finer_raises_its_frequency_with_its_input():
    network, x = model("finer"), torch.rand(2, 9).double()
    hidden = x
    for layer, omega in ((network.layers[0], 3), (network.layers[2], 30)):
        z = layer.weight @ hidden + layer.bias[:, None]
        hidden = (omega * (z.abs() + 1) * z).sin()
    torch.testing.assert_close(network(x.T).T, network.layers[4](hidden))
