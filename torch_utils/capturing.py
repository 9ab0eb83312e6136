"""Steps as CUDA graphs, which a GPU replays without waiting for Python to launch each operation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from qiren.torch_utils.branches import Branches

Tensors = dict[str, Tensor]
Step = Callable[[Tensors], Tensors]

STREAMS = 20
_TOLERANCE = 0.01  # Some gradients are summed in no fixed order, and Adam can magnify that.


class Capturer:
    """A maker of graphs on one GPU. They share their memory, so they must run one at a time.

    `state` is all that the steps change, in place. Capturing leaves it as it was.
    """

    def __init__(self, device: torch.device, state: Iterable[Tensor]) -> None:
        self._device, self._state = device, [x.detach() for x in state]
        self._stream, *self._branches = (torch.cuda.Stream(device) for _ in range(1 + STREAMS))
        self._pool = torch.cuda.graph_pool_handle()

    def capture(self, step: Step, example: Tensors, streams: int | None) -> Step:
        """The step as a graph for inputs like the example, with its operations on so many streams.

        A compiled step has no operations to spread, and takes None. The step must read no tensor's
        value, and return scalars. This raises RuntimeError unless the graph does to the example
        what the step does.
        """
        inputs, graph = {name: x.clone() for name, x in example.items()}, torch.cuda.CUDAGraph()
        branches = Branches(self._branches[:streams])
        # With backward passes in this thread, so that the run before readies all that they use.
        with torch.cuda.device(self._device), torch.autograd.set_multithreading_enabled(False):
            expected = self._effects(step, example)
            with self._recording(graph), branches if streams else nullcontext():
                outputs = step(inputs)
                packed = torch.stack(list(outputs.values())) if outputs else torch.empty(0)
        replay = _Replay(graph, inputs, list(outputs), packed, (step, branches.borrowed))
        difference = mean_difference(self._effects(replay, example), expected)
        if not difference <= _TOLERANCE:
            raise RuntimeError(f"its graph's results differ by {difference:.0%}")
        return replay

    @contextmanager
    def _recording(self, graph: torch.cuda.CUDAGraph) -> Iterator[None]:
        # When a capture fails, torch stays on its stream, and hides the cause under another error.
        try:
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, self._pool, self._stream, "thread_local"),
            ):
                yield
        except RuntimeError as error:
            raise RuntimeError(error.__context__ or error) from error

    def _effects(self, step: Step, example: Tensors) -> list[Tensor]:
        """What the step returns, and how it would change the state."""
        with restoring(self._state) as before:
            outputs = step(example)
            return [*outputs.values(), *map(torch.sub, self._state, before)]


@dataclass(frozen=True)
class _Replay:
    """A graph as a step. It keeps the `owners` of the memory that it reads and did not make."""

    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    names: list[str]
    outputs: Tensor
    owners: object

    def __call__(self, given: Tensors) -> Tensors:
        for name, x in given.items():
            self.inputs[name].copy_(x)
        self.graph.replay()
        # A copy, because the next replay overwrites its outputs.
        return dict(zip(self.names, self.outputs.clone(), strict=True))


def mean_difference(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The mean of the pairs' relative differences, each from 0 to 1."""
    sizes = [
        torch.stack([(a - b).norm(), a.norm() + b.norm()])
        for a, b in zip(found, expected, strict=True)
    ]
    differences, wholes = torch.stack(sizes).T
    return float((differences / wholes)[wholes != 0].mean())


@contextmanager
def restoring(state: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Give the tensors their values back after the block, which gets copies of those."""
    tensors = [tensor.detach() for tensor in state]
    kept = [tensor.clone() for tensor in tensors]
    try:
        yield kept
    finally:
        for tensor, before in zip(tensors, kept, strict=True):
            tensor.copy_(before)
