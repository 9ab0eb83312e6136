"""Losses, discriminators and generators that register from outside, with settings of their own."""

import copy
import json

import numpy as np
import pytest
import torch
from torch import nn

import qiren
from qiren.networks.gan.config import GENERATORS
from qiren.training.gan.config import LOSSES
from qiren.training.gan.draws import draw_step
from qiren.training.gan.losses.logistic import Logistic
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.step import Gan

SMALL = {"resolution": 16, "latent_size": 8, "discriminator_width": 8, "batch": 8}
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)


def small_gan(batch_gpu=None, **flags):
    return Gan(resolve(PRESETS["paper"], SMALL | flags), torch.device("cpu"), batch_gpu=batch_gpu)


def test_the_relativistic_step_descends_r3gans_objective():
    gan = small_gan(loss="relativistic", gamma=3.0, r1_interval=2, dlr=0.0, aug="noaug", mixing=0.0)
    generator, critic = copy.deepcopy((gan.generator, gan.discriminator))
    stats = gan.step(torch.tensor(PIXELS))

    reals = (torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1).requires_grad_()
    fakes = generator(draw_step(gan.settings, 0, False)["latents"][:, 0])
    real, fake = critic(reals), critic(fakes)
    slopes = torch.autograd.grad([real.sum(), fake.sum()], [reals, fakes], create_graph=True)
    r1, r2 = (slope.square().sum() / (2 * 8) for slope in slopes)
    torch.testing.assert_close([stats["r1_penalty"], stats["r2_penalty"]], [r1, r2])
    for prefix, network, loss in (
        ("discriminator", critic, -(real - fake).sigmoid().log().mean() + 2 * 3 * (r1 + r2)),
        ("generator", generator, -(fake - real).sigmoid().log().mean()),
    ):
        names, parameters = zip(*network.named_parameters(), strict=True)
        expected = torch.autograd.grad(loss, parameters, retain_graph=True)
        found = [gan.state()[f"adam.{prefix}.{name}.exp_avg"] for name in names]
        torch.testing.assert_close(found, list(expected), atol=1e-5, rtol=1e-3)
    assert "r2_penalty" not in gan.step(torch.tensor(PIXELS))


def test_under_it_ada_minds_neither_the_logits_offset_nor_the_passes():
    def real_sign(offset, batch_gpu):
        gan = small_gan(batch_gpu, loss="relativistic", gamma=1.0, batch=64, aug="noaug")
        # Logits that overlap, and depend on the picture alone.
        gan.discriminator.register_forward_hook(
            lambda _, images, logits: 0 * logits + images[0][:, 0, 0, 0] + offset
        )
        return gan.step(torch.tensor(PIXELS).repeat(8, 1, 1, 1))["real_sign"]

    assert -1 < real_sign(0, None) == real_sign(50, None) == real_sign(0, 8) < 1


def test_a_loss_owns_its_state_schedule_and_statistics(tmp_path):
    @qiren.register_loss("counting")
    class Counting(Logistic):
        class Config(qiren.Loss.Config):
            every: int = qiren.setting(2, "Steps between counts.", 1, 9)

        def __init__(self, settings):
            super().__init__(settings)
            self.intervals["count"] = self.config.every
            self.register_buffer("count", torch.zeros(()))

        def for_generator(self, batch):
            loss, stats = super().for_generator(batch)
            return loss, stats | ({"count": self.count + 1} if "count" in batch.due else {})

        def after_step(self, stats):
            super().after_step(stats)
            self.count.copy_(stats.get("count", self.count))

    for kimg in (0.016, 0.032, 0.056):
        run = qiren.train(PIXELS, tmp_path, loss="counting", every=3, kimg=kimg, **SMALL)
    assert [record["count"] for record in run.stats] == [1, 2, 3]
    del LOSSES["counting"]
    assert qiren.load_run(tmp_path).settings["every"] == 3


@pytest.mark.parametrize("mistake", ["a plain tensor", "dropout"])
def test_a_generator_that_its_file_would_not_give_again_is_refused(tmp_path, mistake):
    @qiren.register_generator("forgetful")
    class Forgetful(qiren.GeneratorModule):
        def __init__(self, config):
            super().__init__(config)
            self.waves = torch.randn(3, 2) if mistake == "a plain tensor" else torch.ones(3, 2)
            self.dropout = nn.Dropout(0.5 * (mistake == "dropout"))

        def colours(self, ws, coordinates, noise=None):
            return self.dropout(ws[:, 0, :3, None] + (self.waves @ coordinates.T).sin())

    with pytest.raises(qiren.UserError, match="other pictures once it is loaded"):
        qiren.train(PIXELS, tmp_path, generator="forgetful", kimg=0.008, **SMALL)
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.fixture
def noisy():
    @qiren.register_generator("noisy")
    class Noisy(qiren.GeneratorModule):
        class Config(qiren.GeneratorModule.Config):
            grain: tuple[float, ...] = qiren.setting((0.5,), "The noise's strengths.", 0, 1)
            limited: bool = qiren.setting(True, "Clip the bias.")
            noise_size = 256

        def __init__(self, config):
            super().__init__(config)
            self.slow, self.fast = nn.Linear(self.w_dim, 3), nn.Linear(self.w_dim, 3)

        def images(self, ws, noise):
            colour = self.slow(ws[:, 0]) + self.fast(ws[:, 0])
            return colour[..., None, None] + sum(self.config.grain) * noise.view(-1, 1, 16, 16)

        def lr_scales(self):
            return {"slow": 0.1}

        def after_update(self):
            if self.config.limited:
                self.fast.bias.zero_()


def test_a_generator_has_its_noise_rates_and_hook(noisy):
    gan = small_gan(generator="noisy")
    before = copy.deepcopy(gan.generator)
    gan.step(torch.tensor(PIXELS))
    moves = [
        (getattr(gan.generator, x).weight - getattr(before, x).weight) for x in ("slow", "fast")
    ]
    assert [move.abs().max().item() for move in moves] == pytest.approx([2e-4, 2e-3], rel=0.01)
    assert before.fast.bias.all() and not gan.generator.fast.bias.any()


def test_its_settings_are_flags_that_are_checked_stored_and_kept_apart(cli, noisy, tmp_path):
    train = ("train", "--generator=noisy", "--resolution=16", "--kimg=0.008", "--batch=8")
    assert "--grain LIST" in cli("train", "--help")[1]
    assert "grain must be a number from 0 to 1" in cli(*train, "-n", "--grain=0.1,2")[2]
    assert (
        "--grain is for --generator noisy, and this one is inr"
        in cli("train", "-n", "--grain=0")[2]
    )
    assert "--hidden is for --generator inr" in cli(*train, "-n", "--hidden=4")[2]
    np.save(tmp_path / "data.npy", PIXELS)
    run, data = tmp_path / "run", ("--data", tmp_path / "data.npy")
    assert cli(*train, *data, "--outdir", run, "--grain=0.1,0.2", "--limited=0")[0] == 0
    stored = json.loads(cli("info", run, "--json")[1])["generator"]
    assert (stored["grain"], stored["limited"], stored["latent_size"]) == ([0.1, 0.2], False, 96)
    assert "--grain is 0.3, and the run" in cli("train", "--outdir", run, "--grain=0.3")[2]
    assert json.loads(cli("train", "-n", *data, "--resume", run)[1])["generator"]["grain"] == [
        0.1,
        0.2,
    ]
    assert qiren.load(run).interpolate([0, 1], 3).shape == (3, 16, 16, 3)
    with pytest.raises(qiren.UserError, match="takes coordinates"):
        qiren.load(run).generate(0, size=32)
    del GENERATORS["noisy"]
    assert "run or import the file that registers it" in cli("info", run)[2]


@pytest.mark.parametrize("name", ["gamma", "samples"])
def test_a_setting_cannot_take_anothers_name(tmp_path, name):
    fields = {"__annotations__": {name: float}, name: qiren.setting(1.0, "Mine.")}
    config = type("Config", (qiren.Loss.Config,), fields)
    qiren.register_loss("mine")(type("Mine", (Logistic,), {"Config": config, "__module__": "mine"}))
    with pytest.raises(qiren.UserError, match=f"the setting {name}"):
        qiren.train(PIXELS, tmp_path, loss="mine")


def test_a_discriminator_that_would_mislead_is_refused(tmp_path):
    @qiren.register_discriminator("column")
    class Column(qiren.Discriminator):
        def __init__(self, config, inputs):
            super().__init__(config, inputs)
            self.linear = nn.Linear(inputs.channels, 1)

        def forward(self, images):
            return self.linear(images.mean((2, 3)))

    for settings, cause in (({}, r"logits must have shape \(8\)"), ({"cond": 1}, "takes classes")):
        with pytest.raises(qiren.UserError, match=cause):
            qiren.train(PIXELS, tmp_path, discriminator="column", **SMALL, **settings)
    with pytest.raises(qiren.UserError, match="built-in discriminator"):
        qiren.register_discriminator("light")(Column)
