"""A whole training step as one compiled graph, which a GPU captures and replays.

torch.compile can follow neither autograd's own calls nor second derivatives. So one eager run is
first recorded, backward passes and all, as a flat list of operations, and that is compiled.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

Tensors = dict[str, Tensor]
Step = Callable[[Tensors], Tensors]


def compile_step(step: Step, example: Tensors, state: Iterable[Tensor]) -> Step:
    """The step, compiled for inputs like the example.

    The step must read no tensor's value, and return scalars. `state` is all that the step changes,
    in place. Compiling leaves it as it was.
    """
    on_gpu = next(iter(example.values())).is_cuda
    with _restoring(state), warnings.catch_warnings():
        # Advice on speed: float32 products are meant to be exact, and large circuits are complex.
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores|.* for complex operators")
        graph = make_fx(lambda inputs: step(inputs))(example)
        compiled = torch.compile(
            graph.forward, fullgraph=True, dynamic=False, options={"triton.cudagraphs": on_gpu}
        )

        @torch.no_grad()
        def run(inputs: Tensors) -> Tensors:
            torch.compiler.cudagraph_mark_step_begin()
            outputs = compiled(inputs)
            # A copy, because the next replay overwrites its outputs.
            return dict(zip(outputs, torch.stack(list(outputs.values())), strict=True))

        run(example)
    return run


@contextmanager
def _restoring(state: Iterable[Tensor]) -> Iterator[None]:
    kept = [(tensor.detach(), tensor.detach().clone()) for tensor in state]
    try:
        yield
    finally:
        for tensor, before in kept:
            tensor.copy_(before)
