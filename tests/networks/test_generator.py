import numpy as np
import pytest
import torch

from qiren.networks.gan.config import FrontendConfig, InrConfig
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.torch_utils.grids import pixel_grid


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 1_134_963),
        ({"rank": None}, 1_459_811),
        ({"frontend": FrontendConfig(width=32)}, 1_199_235),
        ({"frontend": FrontendConfig(name="rff", width=12)}, 1_145_147),
    ],
)
def test_parameter_counts_are_the_papers(changes, count):
    generator = InrGenerator(InrConfig(**changes))
    assert sum(parameter.numel() for parameter in generator.parameters()) == count


def numpy_picture(generator, z, features):
    """One picture, straight from the equations in docs/model.md."""
    config = generator.config
    state = {name: tensor.double().numpy() for name, tensor in generator.state_dict().items()}

    def dense(name, x):
        return state[f"{name}.weight"] @ x / np.sqrt(len(x)) + state[f"{name}.bias"]

    activations = {
        "lrelu": lambda x: np.sqrt(2) * np.maximum(x, 0.2 * x),
        "relu": lambda x: np.sqrt(2) * np.maximum(x, 0),
        "tanh": np.tanh,
        "sine": lambda x: np.sin(np.sqrt(2) * x),
    }
    w = z / np.sqrt(np.mean(z**2))
    for index in range(config.mapping_layers):
        w = activations["lrelu"](0.01 * dense(f"mapping.{index}", w))

    x = features
    for index, outputs in enumerate(config.hidden):
        predicted = dense(f"layers.{index}.affine", w)
        if config.rank is None:
            factor = predicted.reshape(outputs, -1)
        else:
            a, b = np.split(predicted.reshape(-1, config.rank), [outputs])
            factor = a @ b.T / np.sqrt(config.rank)
        weight = state[f"layers.{index}.weight"] * (1 + factor)
        weight /= np.linalg.norm(weight, axis=1, keepdims=True)
        x = activations[config.activation](x @ weight.T + state[f"layers.{index}.bias"])

    last = f"layers.{len(config.hidden)}"
    styled = x * dense(f"{last}.affine", w) / np.sqrt(x.shape[1])
    return styled @ state[f"{last}.weight"].T + state[f"{last}.bias"]


@pytest.mark.parametrize("rank", [1, 3, 20, None])
@pytest.mark.parametrize("activation", ["lrelu", "relu", "tanh", "sine"])
@torch.no_grad()
def test_pictures_follow_the_equations(make_generator, rank, activation):
    generator = make_generator(rank=rank, activation=activation, resolution=16)
    z = torch.randn(3, 16)
    images = generator.synthesis(generator.mapping.style(z)[:, None].expand(-1, 3, -1))
    features = generator.features(pixel_grid(16, 16, generator.device)).double().numpy()
    for latent, image in zip(z.double().numpy(), images, strict=True):
        expected = numpy_picture(generator, latent, features).reshape(16, 16, 3)
        np.testing.assert_allclose(image.permute(1, 2, 0), expected, atol=1e-5)


def test_front_ends_of_equal_width_start_with_the_same_mlp():
    states = []
    for name in ("qiren", "lff"):
        torch.manual_seed(1)
        generator = InrGenerator(InrConfig(frontend=FrontendConfig(name=name)))
        states.append(generator.layers.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_the_mean_style_is_the_mean_of_w(make_generator):
    generator = make_generator()
    expected = generator.mapping.style(torch.randn(100_000, 16)).mean(0)
    torch.testing.assert_close(generator.mapping.w_avg, expected, atol=0.05, rtol=0)
