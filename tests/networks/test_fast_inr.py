import functools
import itertools
import platform

import pytest
import torch

from qiren.networks.gan import fast_inr, inr
from qiren.torch_utils import native_code


def random_inr(pictures, points, widths):
    layers = [
        inr.Layer(torch.randn(pictures, b, a) / a**0.5, torch.randn(b))
        for a, b in itertools.pairwise(widths)
    ]
    features = torch.randn(points, widths[0])
    return layers, features, [features, *(x for layer in layers for x in layer)]


def assert_matches_float64(pictures, points, widths, activation="lrelu"):
    layers, features, tensors = random_inr(pictures, points, widths)
    for tensor in tensors:
        tensor.requires_grad_()
    found = fast_inr.evaluate(layers, features, activation)
    assert found.grad_fn.name() == "_EvaluationBackward"
    exact = [inr.Layer(weight.double(), bias.double()) for weight, bias in layers]
    expected = inr.evaluate(exact, features.double(), activation).float()
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    pull = torch.randn(points, widths[-1], pictures).permute(2, 1, 0)
    gradients = [torch.autograd.grad(y, tensors, pull) for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-4)


@pytest.fixture
def afresh(monkeypatch, private_cache):
    (private_cache / "kernels").unlink()
    monkeypatch.setattr(fast_inr, "_library", functools.cache(fast_inr._library.__wrapped__))


@pytest.mark.parametrize("seed", range(24))
def test_the_kernel_matches_torch_at_any_shape(seed, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.manual_seed(seed)
    widths = [*torch.randint(1, 70, (2 + seed % 4,)).tolist(), 1 if seed % 3 else 3]
    points = [1, 31, 64, 130, 1024, 1057][seed % 6]
    assert_matches_float64(1 + seed % 5, points, widths, "lrelu" if seed % 2 else "relu")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="turns off x86 extensions")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors_give_the_same(afresh, monkeypatch, flag):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(native_code, "_FLAGS", (*native_code._FLAGS, flag))
    assert_matches_float64(3, 100, [21, 37, 16, 3])


def test_the_number_of_threads_changes_no_pixel():
    layers, features, _ = random_inr(5, 2500, [8, 32, 3])
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 7):
            torch.set_num_threads(count)
            results.append(fast_inr.evaluate(layers, features, "lrelu"))
            assert_matches_float64(5, 70, [8, 32, 3])
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


@pytest.mark.parametrize(("threads", "width"), [(64, 8), (1, 400)])
def test_torch_takes_few_pictures_on_many_threads_and_very_wide_layers(monkeypatch, threads, width):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    layers, features, _ = random_inr(4, 10, [width, width, 3])
    colours = fast_inr.evaluate(layers, features.requires_grad_(), "lrelu")
    assert colours.grad_fn.name() == "BaddbmmBackward0"


def test_what_is_not_finite_stays_so():
    layers, features, _ = random_inr(2, 40, [8, 32, 3])
    layers[0].weight[1, 5, 2] = torch.nan
    finite = fast_inr.evaluate(layers, features, "relu").isfinite()
    assert finite[0].all() and not finite[1].any()


def test_without_a_compiler_torch_takes_over_and_one_line_says_so(afresh, monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    layers, features, _ = random_inr(2, 40, [8, 32, 3])
    for _ in range(2):
        found = fast_inr.evaluate(layers, features, "lrelu")
    assert torch.equal(found, inr.evaluate(layers, features, "lrelu"))
    (line,) = caplog.messages
    assert "plain torch" in line and "no C++ compiler" in line


@pytest.mark.parametrize(("points", "widths"), [(77, [7, 13, 21, 1]), (256, [64, 48, 48, 3])])
def test_gradients_in_bf16_are_near_and_the_colours_exact(points, widths):
    layers, features, tensors = random_inr(3, points, widths)
    for _, bias in layers:  # Far from the kink, where rounding would flip a slope.
        bias.copy_(20 * bias.sign() * (bias.abs() + 1) if len(bias) > 3 else bias)
    for weight, _ in layers[1:]:
        weight *= 0.1
    for tensor in tensors:
        tensor.requires_grad_()
    rough, exact = (fast_inr.evaluate(layers, features, "lrelu", bf16) for bf16 in (True, False))
    assert rough.equal(exact)
    pull = torch.randn_like(exact)
    pairs = zip(*(torch.autograd.grad(y, tensors, pull) for y in (rough, exact)), strict=True)
    errors = [(found - expected).norm() / expected.norm() for found, expected in pairs]
    assert max(errors) < 0.02
    assert (max(errors) > 0) == torch.cpu._is_avx512_bf16_supported()
