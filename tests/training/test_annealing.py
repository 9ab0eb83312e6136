"""The schedules, and the pictures that are held out to show overfitting."""

import json

import numpy as np
import pytest
import torch

from qiren.networks.gan.inr_generator import InrGenerator
from qiren.training.gan import loop
from qiren.training.gan.config import Settings
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.reals import Reals
from qiren.training.gan.schedule import annealing
from qiren.training.gan.step import Gan

SMALL = {"resolution": 16, "hidden": (16,), "frontend_width": 4, "discriminator_width": 32}


def small_gan(**flags):
    return Gan(resolve(PRESETS["quick"], SMALL | flags), torch.device("cpu"))


@pytest.mark.parametrize(
    ("kimg", "factors"),
    [
        (0.5, (0.25 / 1.05**0.5, 1 / 1.05)),
        (10, (0.5**0.5, 0.5)),
        (30, (0.5, 0.25)),
        (990, (0.1, 0.1)),
    ],
)
def test_rates_and_r1_follow_their_formulas_whatever_the_length(kimg, factors):
    for length in (None, 1000):
        settings = Settings(kimg=length, warmup_kimg=2, anneal_kimg=10)
        assert annealing(settings, kimg) == pytest.approx(factors)
    assert annealing(Settings(), kimg) == (1, 1)
    floored = Settings(warmup_kimg=2, anneal_kimg=10, least_lr_factor=0.3)
    assert annealing(floored, kimg) == pytest.approx((0.3, 0.1) if kimg == 990 else factors)


@pytest.mark.parametrize(("count", "kept_out"), [(799, 0), (800, 16), (1100, 20), (9000, 40)])
def test_an_epoch_shows_all_pictures_but_those_held_out(count, kept_out):
    pictures = np.zeros((count, 16, 16, 3), np.uint8)
    pictures[:, 0, 0, 0], pictures[:, 0, 0, 1] = np.divmod(np.arange(count), 256)
    gan, shown, judged = small_gan(held_out=40, batch=100), set(), []
    reals = Reals(pictures, gan)
    for gan.images_seen in range(0, count, 100):
        shown |= {
            256 * high + low for high, low, _ in reals.next_batch()["pictures"][:, 0, 0].tolist()
        }
    assert len(shown) == count - kept_out

    def is_shown(images):
        judged.append(len(images))
        numbers = ((images[:, :2, 0, 0] + 1) * 127.5).round() @ torch.tensor([256.0, 1.0])
        return torch.tensor([float(number in shown) for number in numbers.tolist()])

    gan.discriminator = is_shown
    assert reals.judge() == ({"held_out_logit": 0, "trained_logit": 1} if kept_out else {})
    assert sum(judged) == 2 * kept_out


@pytest.mark.slow
def test_the_log_shows_a_discriminator_that_learns_noise_by_heart(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "IMAGES_PER_TICK", 1000)
    noise = np.random.default_rng(0).integers(0, 256, (800, 16, 16, 3), np.uint8)
    np.save(tmp_path / "noise.npy", noise)
    monkeypatch.setattr(InrGenerator, "synthesis", fresh_noise)
    flags = (
        "--device=cpu --resolution=16 --hidden=8 --circuits=4 --discriminator-width=64 --gamma=0"
    )
    place = ("--data", tmp_path / "noise.npy", "--outdir", tmp_path / "run")
    assert (
        cli(
            "train",
            *flags.split(),
            *place,
            "--aug=noaug",
            "--mirror=0",
            "--precision=fp32",
            "--kimg=8",
        )[0]
        == 0
    )
    lines = (tmp_path / "run" / "stats.jsonl").read_text().splitlines()
    gaps = [x["trained_logit"] - x["held_out_logit"] for x in map(json.loads, lines)]
    assert len(gaps) == 8 and gaps[-1] > max(1, 2 * abs(gaps[0]))


def fresh_noise(generator, styles, noise):
    """A perfect generator of such pictures, so that only memory tells the reals apart."""
    return 2 * torch.rand(len(styles), 3, 16, 16) - 1 + 0 * styles.sum()


def test_a_run_says_once_that_ada_has_reached_its_cap(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("qiren.training.gan.loop.IMAGES_PER_TICK", 32)
    monkeypatch.setattr(
        "qiren.training.gan.augment.Augmenter.observe",
        lambda self, *_: self.strength.add_(0.3).clamp_(0, 0.8),
    )
    flags = ("--device=cpu", "--resolution=16", "--hidden=8", "--batch=32", "--kimg=0.16")
    said = cli("train", "--outdir", tmp_path, *flags)[2]
    assert said.count("its cap") == 1 and "0.096 kimg: augmentation has reached" in said
