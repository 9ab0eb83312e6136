"""Gradients by autograd, for fast operations whose backward pass is written by hand.

Their own gradients have no derivatives, and take one gradient of the output at a time.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from qiren.torch_utils.tracing import is_traced


def is_needed(grad_output: Tensor) -> bool:
    return torch.is_grad_enabled() or is_traced() or not torch._C._has_storage(grad_output)


def gradients(
    twin: Callable[..., Tensor], inputs: Sequence[Tensor], grad_output: Tensor
) -> list[Tensor | None]:
    """The inputs' gradients, through a twin of the operation in plain torch."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, because one input may itself depend on another.
        inputs = [tensor.view_as(tensor) for tensor in inputs]
        output = twin(*inputs)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(output, wanted, grad_output, create_graph=differentiable))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]
