"""When a step is captured, and what a GPU does differently that a CPU can check."""

from dataclasses import replace

import pytest
import torch

from qiren.networks.gan.frontends import Frontend, register_frontend
from qiren.torch_utils.distributed import Ranks
from qiren.training.gan import memory
from qiren.training.gan.draws import Lookahead, draw_step
from qiren.training.gan.execution import Execution
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.step import Gan

TINY = {"resolution": 16, "latent_size": 8, "hidden": (8,), "discriminator_width": 8}


@pytest.fixture
def captured(monkeypatch):
    """Prepares a GAN as if on a GPU with room for so many steps. Lists the captures' streams."""

    def prepare(room=100, ranks=1, capture=None, **flags):
        settings, calls = resolve(PRESETS["quick"], TINY | flags), []
        gan = Gan(settings, torch.device("cpu"), Ranks(0, ranks))
        gan.device, gan.capture = torch.device("cuda"), capture or calls.append
        own = memory.estimate(settings, gan.pass_size, gan.device, torch.float32) - 10**9
        monkeypatch.setattr(memory, "memory_of", lambda _: room * own)
        Execution(precision="fp32", compile=False).prepare(gan)
        return calls

    return prepare


@pytest.mark.parametrize(("room", "streams"), [(100, [20]), (5, [1]), (1.5, [])])
def test_a_step_is_captured_by_default_as_far_as_memory_allows(captured, room, streams):
    assert captured(room) == streams


def test_a_users_code_and_several_ranks_are_not_captured_by_default(captured):
    @register_frontend("own")
    class Own(Frontend):
        pass

    assert captured(frontend="own") == captured(ranks=2) == []


def test_a_capture_that_fails_costs_one_line(captured, caplog):
    def fail(streams):
        raise RuntimeError("no such luck\nand a long story")

    captured(capture=fail)
    assert caplog.messages == ["The step cannot be captured, so it is slower: no such luck."]


def test_drawing_ahead_gives_each_steps_own_numbers_in_any_order():
    settings = replace(resolve(PRESETS["quick"], {"resolution": 64}), batch=8)
    lookahead = Lookahead(settings)
    for seen in (0, 8, 16, 16, 0, 800, 808):
        expected = draw_step(settings, seen, False)
        torch.testing.assert_close(lookahead.draw(seen), expected, atol=0, rtol=0)
