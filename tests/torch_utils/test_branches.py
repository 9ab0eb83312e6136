"""Spreading operations over streams, with stand-ins that note what each operation waits for."""

import contextlib
import graphlib
import random
from types import SimpleNamespace

import pytest
import torch

from qiren.torch_utils.branches import Branches
from qiren.torch_utils.capturing import mean_difference

OPERATIONS = [
    lambda a, b, c: a.add_(b),
    lambda a, b, c: a[:2].copy_(b[2:]),
    lambda a, b, c: torch.sub(b, c, out=a),
    lambda a, b, c: torch._foreach_mul_([a, b], 0.75),
]


class Stream:
    def __init__(self, waits):
        self._waits, self._before = waits, set()

    def wait_stream(self, other):
        pass

    def wait_event(self, event):
        self._before.add(event)

    def record_event(self):
        self._waits.append(self._before)
        self._before = {len(self._waits) - 1}
        return len(self._waits) - 1


@pytest.fixture
def branches(monkeypatch):
    """Makes a context with so many streams, and a list of what each operation waits for."""
    monkeypatch.setattr(torch.cuda, "stream", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: Stream([]))

    def make(count):
        waits = []
        return SimpleNamespace(mode=Branches([Stream(waits) for _ in range(count)]), waits=waits)

    return make


def in_any_allowed_order(waits, chance):
    sorter, ready = graphlib.TopologicalSorter(dict(enumerate(waits))), []
    sorter.prepare()
    while sorter.is_active():
        ready += sorter.get_ready()
        yield (step := ready.pop(chance.randrange(len(ready))))
        sorter.done(step)


@pytest.mark.parametrize("seed", range(10))
def test_any_order_that_the_streams_allow_gives_the_programs_result(branches, seed):
    chance, start = random.Random(seed), torch.randn(16, 4, dtype=torch.float64)
    program = [(chance.choice(OPERATIONS), chance.sample(range(16), 3)) for _ in range(60)]

    def run(order, context):
        tensors = [row.clone() for row in start]
        with context:
            for operation, places in (program[step] for step in order):
                operation(*(tensors[place] for place in places))
        return torch.stack(tensors)

    spread = branches(2 + seed)
    expected = run(range(60), spread.mode)
    order = list(in_any_allowed_order(spread.waits, chance))
    assert sorted(order) == list(range(60)) != order
    assert torch.equal(run(order, contextlib.nullcontext()), expected)


def test_chains_that_only_read_the_same_tensor_overlap_and_keep_it_alive(branches):
    spread, shared = branches(4), torch.ones(3)
    with spread.mode:
        first, second = shared + 1, shared + 2
        results = [first * 2, second * 2]
        total = results[0] + results[1]
    assert spread.waits == [set(), set(), {0}, {1}, {2, 3}] and total.tolist() == [10] * 3
    assert list(spread.mode.borrowed) == [shared.data_ptr()]


def test_a_graphs_difference_counts_small_tensors_as_much_as_large_ones():
    large, small, zero = torch.full((9,), 1e6), torch.tensor([1e-6]), torch.zeros(2)
    assert mean_difference([large, small, zero], [large, small, zero]) == 0
    assert mean_difference([large, -small, zero], [large, small, zero]) == pytest.approx(0.5)
    assert not mean_difference([large, small * torch.nan], [large, small]) <= 1
