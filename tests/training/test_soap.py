"""SOAP against pytorch-optimizer's, and on problems whose answers are known."""

import copy

import pytest
import torch
from pytorch_optimizer import SOAP
from torch import nn

from qiren.training import soap
from qiren.training.adam import Adam
from qiren.training.soap import Soap


def holding(tensor):
    return nn.ParameterDict({"weight": nn.Parameter(tensor)})


@pytest.mark.parametrize("momentum", [0.0, 0.6])
@pytest.mark.parametrize("shape", [(16, 20), (24, 17), (16, 601)])
def test_it_follows_the_librarys_steps(shape, momentum):
    ours = holding(torch.randn(shape, dtype=torch.float64))
    theirs, betas = copy.deepcopy(ours), (momentum, 0.9)
    optimiser = Soap(ours, betas, 0.1)
    library = SOAP(
        theirs.parameters(),
        lr=0.1,
        betas=betas,
        shampoo_beta=soap.COVARIANCE_DECAY,
        weight_decay=0.0,
        precondition_frequency=3,
        max_precondition_dim=soap.MAX_ROTATED_SIDE,
    )
    scales = torch.logspace(0, -1, shape[0])[:, None]
    # The library spends its first gradient on the bases, where ours start as the identity.
    theirs.weight.grad = scales * torch.randn(shape, dtype=torch.float64)
    library.step()
    first, state = library.state[theirs.weight], optimiser.state("")
    for side in range(2):
        if len(first["Q"][side]):
            state[f"weight.basis{side}"].copy_(first["Q"][side])
            state[f"weight.covariance{side}"].copy_(first["GG"][side])
    assert ("weight.basis1" in state) == (shape[1] <= 600)

    start = ours.weight.detach().clone()
    for step in range(1, 11):
        theirs.weight.grad = scales * torch.randn(shape, dtype=torch.float64)
        optimiser.update([theirs.weight.grad])
        library.step()
        if step % 3 == 0:
            optimiser.refresh()
    assert (ours.weight - start).abs().mean() > 0.1
    torch.testing.assert_close(ours.weight, theirs.weight, atol=1e-3, rtol=0)


def test_the_bases_reach_the_eigenvectors_of_the_gradients_covariances():
    left, right = (torch.linalg.qr(torch.randn(size, size)).Q for size in (16, 20))
    gradient = left * 0.7 ** torch.arange(16) @ right[:, :16].T
    optimiser = Soap(holding(torch.zeros(16, 20)), (0.0, 0.99), 0.1)
    for _ in range(20):
        optimiser.update([gradient])
        optimiser.refresh()
    for side, vectors in enumerate((left, right)):
        cosines = (optimiser.state("")[f"weight.basis{side}"] * vectors).sum(0).abs()
        assert cosines[:8].tolist() == pytest.approx([1] * 8, abs=1e-3)


def test_a_convolution_moves_as_its_matrix_does_in_any_layout():
    weight, gradients, ends = torch.randn(16, 4, 2, 3), torch.randn(6, 16, 4, 2, 3), []
    channels_last = weight.to(memory_format=torch.channels_last)
    for start in (weight.flatten(1), weight, channels_last):
        network = holding(start.clone())
        optimiser = Soap(network, (0.5, 0.9), 0.1)
        # Converged bases of covariances of full rank do not depend on the columns' order.
        for gradient in gradients[:3]:
            optimiser.update([gradient.reshape(start.shape)], 0.0)
        for _ in range(300):
            optimiser.refresh()
        optimiser.state("")["weight.rotated_exp_avg_sq"].fill_(1)
        for gradient in gradients[3:]:
            optimiser.update([gradient.reshape(start.shape)])
        ends.append(network.weight.reshape(weight.shape))
    for end in ends[1:]:
        torch.testing.assert_close(end, ends[0], atol=1e-3, rtol=0)


def test_vectors_narrow_matrices_and_parts_with_their_own_rate_get_adam():
    parts = {"wide": nn.Linear(16, 16), "narrow": nn.Linear(15, 40), "own": nn.Linear(16, 16)}
    networks = nn.ModuleDict(parts), copy.deepcopy(nn.ModuleDict(parts))
    ours, adam = (
        kind(network, (0.0, 0.9), 0.1, {"own": 0.1})
        for kind, network in zip((Soap, Adam), networks, strict=True)
    )
    for _ in range(3):
        gradients = [torch.randn_like(x) for x in adam.trained]
        for optimiser in (ours, adam):
            optimiser.update(gradients, torch.tensor(0.5))
        ours.refresh()
    found, expected = (network.state_dict() for network in networks)
    assert [name for name in found if not found[name].equal(expected[name])] == ["wide.weight"]


def test_in_bf16_its_steps_follow_those_in_float32():
    gradients, steps = torch.randn(12, 32, 48) * torch.logspace(0, -1, 32)[:, None], []
    exact = Soap(holding(torch.zeros(32, 48)), (0.0, 0.95), 0.1)
    for gradient in gradients:
        exact.update([gradient])
        exact.refresh()
    for dtype in (torch.float32, torch.bfloat16):
        network = holding(torch.zeros(32, 48))
        optimiser = Soap(network, (0.0, 0.95), 0.1, dtype=dtype)
        for name, tensor in optimiser.state("").items():
            tensor.copy_(exact.state("")[name])
        optimiser.update([gradients[0]])
        steps.append(network.weight.detach())
    assert 0 < (steps[1] - steps[0]).norm() < 0.02 * steps[0].norm()
