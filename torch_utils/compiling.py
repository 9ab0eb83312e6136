"""A whole training step as one compiled graph.

torch.compile can follow neither autograd's own calls nor second derivatives. So one eager run is
first recorded, backward passes and all, as a flat list of operations, and that is compiled.
"""

import warnings
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from qiren.torch_utils.capturing import Step, Tensors, restoring


def compile_step(step: Step, example: Tensors, state: Iterable[Tensor]) -> Step:
    """The step, compiled for inputs like the example.

    The step must read no tensor's value, and return scalars. `state` is all that the step changes,
    in place. Compiling leaves it as it was.
    """
    with restoring(state), warnings.catch_warnings():
        # Advice on speed: float32 products are meant to be exact, and large circuits are complex.
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores|.* for complex operators")
        graph = make_fx(lambda inputs: step(inputs))(example)
        compiled = torch.no_grad()(torch.compile(graph.forward, fullgraph=True, dynamic=False))
        compiled(example)
    return compiled
