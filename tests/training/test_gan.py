import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from qiren.networks.gan import sampling
from qiren.networks.gan.config import FRONTENDS
from qiren.torch_utils.grids import pixel_grid
from qiren.training.gan.draws import draw_step
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.step import Gan

CPU = torch.device("cpu")
SMALL = {
    "resolution": 16,
    "batch": 8,
    "latent_size": 16,
    "hidden": (16, 16),
    "frontend_width": 8,
    "discriminator_width": 16,
}
EVERYTHING_ON = {"gamma": 1.0, "pl_weight": 2.0, "mixing": 0.9, "mirror": True, "aug": "ada"}


def small_gan(preset="quick", device=CPU, **flags):
    return Gan(resolve(PRESETS[preset], SMALL | flags), device)


def noise(batch=8):
    random = torch.Generator().manual_seed(0)
    return torch.randint(256, (batch, 16, 16, 3), dtype=torch.uint8, generator=random)


@pytest.mark.parametrize("frontend", FRONTENDS)
@pytest.mark.slow
def test_every_front_end_learns_a_picture(frontend):
    gan = small_gan(frontend=frontend, frontend_width=2 if frontend == "none" else 64, mirror=False)
    picture = torch.full((16, 16, 3), 40, dtype=torch.uint8)
    picture[:, 8:, 0] = picture[8:, :, 2] = 215
    target = picture.permute(2, 0, 1) / 127.5 - 1
    for _ in range(250):
        gan.step(picture.expand(8, -1, -1, -1))
    images = gan.ema(torch.randn(16, 16))
    best_flat_colour = (target - target.mean((1, 2), keepdim=True)).square().mean()
    assert (images - target).square().mean() < best_flat_colour / 2


def covers(modes, samples):
    """Whether nearly all samples are near a mode, and each mode has a quarter of its share."""
    distances = (samples[:, None] - modes).square().mean((2, 3, 4)).sqrt()
    near = distances < 0.3  # The modes lie 1 apart.
    return near.any(1).float().mean() > 0.8 and near.float().mean(0).min() > 0.25 / len(modes)


@pytest.mark.parametrize("loss", ["logistic", "relativistic"])
@pytest.mark.slow
def test_it_learns_every_mode_of_a_mixture(loss):
    pictures = torch.full((4, 16, 16, 3), 38, dtype=torch.uint8)
    for index, picture in enumerate(pictures):  # Each is light in another quarter.
        picture.view(2, 8, 2, 8, 3)[index // 2, :, index % 2] = 217
    modes = pictures.permute(0, 3, 1, 2) / 127.5 - 1
    # Under the preset's weak R1, networks this small drop a mode on some seeds.
    steady = {"gamma": 6.0, "anneal_kimg": 0.0, "mapping_lr_scale": 0.3, "aug": "noaug"}
    gan = small_gan(loss=loss, r1_interval=8, batch=32, frontend_width=32, **steady)
    for _ in range(600):
        gan.step(pictures[torch.randint(4, (32,))])
    samples = gan.ema(torch.randn(400, 16))
    assert covers(modes, samples)
    collapsed = gan.ema(torch.randn(400, 16), truncation_psi=0)
    assert not covers(modes, collapsed) and not covers(modes, modes[:3].repeat(100, 1, 1, 1))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_step_moves_every_parameter(preset):
    gan = small_gan(preset, loss="logistic", **EVERYTHING_ON)  # The other ignores the logit's bias.
    parameters = [*gan.generator.named_parameters(), *gan.discriminator.named_parameters()]
    before = copy.deepcopy(parameters)
    assert all(value.isfinite() for value in gan.step(noise()).values())
    for (name, new), (_, old) in zip(parameters, before, strict=True):
        assert not torch.equal(new, old), name


def test_augmentation_grows_when_the_discriminator_is_sure_of_the_reals():
    gan = small_gan("paper")
    gan.discriminator.register_forward_hook(lambda module, inputs, logits: logits + 100)
    strengths = [gan.step(noise())["augment_p"].item() for _ in range(8)]
    assert strengths[-1] == pytest.approx(64 / 500_000)


def test_each_part_has_its_learning_rate():
    gan = small_gan(glr=0.01, dlr=0.03, frontend_lr_scale=0.5, warmup_kimg=0.0)
    parts = gan.generator.mapping, gan.generator.layers, gan.generator.frontend, gan.discriminator
    before = [torch.cat([p.flatten() for p in part.parameters()]) for part in parts]
    gan.step(noise())
    after = [torch.cat([p.flatten() for p in part.parameters()]) for part in parts]
    # The first step of Adam, and of SOAP, moves a parameter by its rate.
    moves = [(new - old).abs().max().item() for new, old in zip(after, before, strict=True)]
    assert moves == pytest.approx([0.01, 0.01, 0.005, 0.03], rel=0.01)


def test_regularisers_are_lazy():
    gan = small_gan(**EVERYTHING_ON, r1_interval=8)
    steps = [gan.step(noise()) for _ in range(17)]
    assert [i for i, stats in enumerate(steps) if "r1_penalty" in stats] == [0, 8, 16]
    assert [i for i, stats in enumerate(steps) if "path_length_penalty" in stats] == [
        0,
        4,
        8,
        12,
        16,
    ]


def test_path_length_regularisation_evens_out_path_lengths():
    def late_penalty(weight):
        gan = small_gan(pl_weight=weight)
        steps = [gan.step(noise()) for _ in range(60)]
        return sum(stats.get("path_length_penalty", 0) for stats in steps[30:])

    assert late_penalty(100.0) < late_penalty(1e-6) / 2


def test_mixed_pictures_change_style_once_between_layers():
    gan = small_gan(batch=3000, mixing=0.6, hidden=(4, 4, 4))
    draws = draw_step(gan.settings, 0, path_length=False)
    styles = gan.mixed_styles(draws["latents"], draws["mixing"]).transpose(0, 1)
    changes = (styles[1:] != styles[:-1]).any(2).float()
    assert changes.sum(0).max() == 1
    assert changes.mean(1).tolist() == pytest.approx([0.2] * 3, abs=0.03)


@pytest.mark.parametrize("mirror", [False, True])
def test_mirroring_flips_half_of_the_reals(mirror):
    gan = small_gan(batch=200, mirror=mirror, aug="noaug")
    shown = []
    gan.discriminator.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0]))
    gan.step(noise(200))
    reals = noise(200).permute(0, 3, 1, 2) / 127.5 - 1
    same, flipped = ((shown[0][:200] == x).flatten(1).all(1) for x in (reals, reals.flip(3)))
    assert (same | flipped).all()
    assert flipped.float().mean() == pytest.approx(0.5 * mirror, abs=0.1)


@pytest.mark.parametrize(("images_seen", "half_life"), [(152, 8), (10**6, 16)])
def test_the_average_has_its_half_life_and_ramp(images_seen, half_life):
    settings = resolve(PRESETS["paper"], SMALL | {"glr": 0.0, "ema_kimg": 0.016})
    gan = Gan(settings, CPU)
    gan.images_seen = images_seen
    gan.ema.layers[0].bias.fill_(1)
    gan.step(noise())
    assert gan.ema.layers[0].bias.tolist() == pytest.approx([0.5 ** (8 / half_life)] * 16)


def test_the_seed_alone_decides_a_run():
    def weights(seed):
        torch.seed()
        gan = small_gan(seed=seed, **EVERYTHING_ON)
        for _ in range(5):
            gan.step(noise())
        return torch.nn.utils.parameters_to_vector(gan.ema.parameters())

    assert torch.equal(weights(3), weights(3))
    assert not torch.equal(weights(3), weights(4))


class OneDevice(TorchDispatchMode):
    """The meta device lets some mixtures pass that CUDA refuses, so check each operation."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        assert len({x.device for x in tensors if x.ndim or x.device != CPU}) <= 1, operation
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("preset", "flags"),
    [
        *(("paper", {}), ("quality", {}), ("quick", {"generator": "multiscale"})),
        *(("quick", {"frontend": name}) for name in FRONTENDS if name != "none"),
        ("paper", {"generator": "batchnorm", "frontend": "none", "frontend_width": 2}),
    ],
)
def test_no_tensor_is_made_on_the_wrong_device(preset, flags):
    """Meta tensors hold no values, so this also shows that a step never waits to read one."""
    gan = small_gan(preset, torch.device("meta"), **flags, **EVERYTHING_ON)
    with OneDevice():
        for _ in range(4):
            stats = gan.step(noise())
        gan.ema.mapping.update_w_avg()
        code = sampling.codes(gan.ema, [0], 0.5)
        stats["images"] = gan.ema.synthesis(sampling.for_each_layer(gan.ema, code.w), 20)
    assert {value.device.type for value in stats.values()} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_step_on_cuda_matches_the_cpu():
    on_cpu, on_cuda = (
        small_gan("paper", torch.device(name), **EVERYTHING_ON).step(noise())
        for name in ("cpu", "cuda")
    )
    torch.testing.assert_close(on_cuda, on_cpu, check_device=False, atol=1e-2, rtol=1e-2)


def test_the_circuits_frequencies_stay_within_their_limit():
    def highest_frequency(limit):
        gan = small_gan(
            bandwidth=2.0, bandwidth_limit=limit, frontend_lr_scale=20.0, warmup_kimg=0.0
        )
        for _ in range(5):
            gan.step(torch.randint(256, (gan.settings.batch, 16, 16, 3), dtype=torch.uint8))
        angles = gan.generator.frontend.linear(pixel_grid(16, 16, gan.device))
        return angles.std(1, correction=0).max().item()

    assert highest_frequency(1.1) == pytest.approx(2.2, rel=1e-3)
    assert highest_frequency(0) > 2.4
