import pytest

from qiren.networks.gan.config import DiscriminatorConfig, InrConfig
from qiren.networks.gan.generator import build_generator
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS


def test_the_paper_preset_is_the_papers_recipe():
    assert (
        resolve(PRESETS["paper"], {}).to_json().items()
        >= {
            "generator": InrConfig().to_json(),
            "discriminator": DiscriminatorConfig().to_json(),
            "augment": {"mode": "ada", "p": 0, "target": 0.6, "ramp_kimg": 500, "pipeline": "full"},
            "kimg": 6048,
            "batch": 64,
            "adam_betas": (0, 0.98),
            "generator_rate": 0.002,
            "discriminator_rate": 0.00235,
            "frontend_rate_scale": 1,
            "bandwidth_limit": 0,
            "gamma": 0,
            "pl_weight": 0,
            "mirror": False,
            "mixing": 0.9,
            "ema_kimg": 20,
            "ema_ramp": 0.05,
            "optimizer": "adam",
            "warmup_kimg": 0,
            "anneal_kimg": 0,
            "held_out": 0,
        }.items()
    )


def test_quality_has_more_circuits_and_uploads_than_the_paper():
    frontend = PRESETS["quality"].settings.generator.frontend
    assert frontend.width >= 32
    assert frontend.circuit.uploads > 2


@pytest.mark.parametrize("preset", PRESETS)
def test_no_generator_is_larger_than_the_papers_stylegan2(preset):
    assert build_generator(PRESETS[preset].settings.generator).count_parameters() <= 1_380_000


def test_the_papers_rff_has_six_frequencies_unless_a_flag_says_otherwise():
    def width(**flags):
        return resolve(PRESETS["paper"], {"frontend": "rff", **flags}).generator.frontend.width

    assert (width(), width(frontend_width=20)) == (12, 20)


def test_r1_grows_with_the_pixels_unless_it_is_given():
    quick = PRESETS["quick"]
    assert resolve(quick, {"resolution": 64, "generator": "inr"}).gamma == pytest.approx(
        4 * quick.settings.gamma
    )
    assert resolve(quick, {"resolution": 64, "gamma": 0.0}).gamma == 0


def test_the_bandwidth_limit_is_for_circuits_and_follows_the_grid():
    def limit(**flags):
        return resolve(PRESETS["quick"], flags).bandwidth_limit

    assert (limit(), limit(resolution=16), limit(resolution=64)) == (1.2, 1.2, 1.2)
    assert limit(resolution=64, generator="inr") == limit(resolution=128, lattice=64) == 2.4
    assert limit(resolution=64, frontend="lff") == limit(resolution=64, bandwidth_limit=0) == 0
