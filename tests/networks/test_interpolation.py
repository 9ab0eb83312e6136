import numpy as np
import pytest
import torch
from scipy.spatial import geometric_slerp

from qiren.networks.gan import inr, sampling
from qiren.networks.gan.config import FRONTENDS
from qiren.networks.gan.interpolation import SPACES, Route, cross_fade, interpolate
from qiren.networks.gan.rendering import View
from qiren.torch_utils.pixels import to_uint8

VIEW = View(32, 32)


def frames(generator, view=VIEW, **route):
    return np.stack(list(interpolate(generator, Route(**route), view)))


def of_style(generator, w):
    return to_uint8(generator.synthesis(w[:, None].expand(-1, 3, -1))).numpy()


@pytest.mark.parametrize(
    ("frontend", "space"),
    [*((name, "params") for name in FRONTENDS), ("qiren", "w"), ("qiren", "z")],
)
def test_it_passes_through_the_plain_pictures(make_generator, within_a_level, frontend, space):
    generator, view = make_generator(frontend), View(40, 24)
    weights = [x[0] for x in generator.predict(torch.randn(1, 3, 16))]
    tuned = sampling.Code(*torch.randn(2, 16), [0.1 * torch.randn_like(x) for x in weights])
    stops = [1, tuned, sampling.Code(*torch.randn(2, 16)), 5, 5]
    found = frames(generator, view, stops=stops, steps=4, space=space, trunc=0.8)
    assert len(found) == 13
    within_a_level(found[::3], [next(sampling.sample(generator, [x], view, 0.8)) for x in stops])


def test_params_blends_effective_parameters(make_generator, within_a_level):
    generator = make_generator()
    ends = generator.inr_parameters(generator.mapping(sampling.latents([1, 2], 16)))
    quarter = [inr.Layer(0.75 * weight[:1] + 0.25 * weight[1:], bias) for weight, bias in ends]
    colours = inr.evaluate(quarter, generator.features(VIEW.coordinates(generator.device)), "lrelu")
    expected = to_uint8(colours.unflatten(2, (VIEW.height, VIEW.width))).numpy()
    within_a_level(frames(generator, stops=[1, 2], steps=5)[1:2], expected)


def test_w_goes_straight_and_z_along_the_sphere(make_generator, within_a_level):
    generator, z = make_generator(), sampling.latents([1, 2], 16)
    start, end = generator.mapping.style(z)
    line = torch.stack([start.lerp(end, share) for share in (0, 0.25, 0.5, 0.75, 1)])
    within_a_level(frames(generator, stops=[1, 2], steps=5, space="w"), of_style(generator, line))

    ends = z.double().numpy()
    arc = geometric_slerp(*ends / np.linalg.norm(ends, axis=1)[:, None], np.linspace(0, 1, 5))
    styles = generator.mapping.w_avg.lerp(generator.mapping.style(torch.tensor(arc).float()), 0.8)
    found = frames(generator, stops=[1, 2], steps=5, space="z", trunc=0.8)
    within_a_level(found, of_style(generator, styles))


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("steps", [2, 4])
def test_a_loop_leads_back_without_repeating_a_frame(make_generator, within_a_level, space, steps):
    generator, route = make_generator(), {"steps": steps, "space": space}
    looped = frames(generator, stops=[1, 2, 3], loop=True, **route)
    there_and_back = frames(generator, stops=[1, 2, 3, 1], **route)
    within_a_level(looped, there_and_back[:-1])
    assert len(looped) == len(Route(stops=[1, 2, 3], loop=True, **route))
    assert len(there_and_back) == len(Route(stops=[1, 2, 3, 1], **route))


def test_the_cross_fade_mixes_pixels(make_generator, within_a_level):
    generator = make_generator()
    a, b = np.stack(list(sampling.sample(generator, [1, 2], VIEW))).astype(float)
    found = list(cross_fade(generator, Route(stops=[1, 2], steps=4), VIEW))
    within_a_level(found, [a, (2 * a + b) / 3, (a + 2 * b) / 3, b])
