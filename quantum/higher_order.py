"""Gradients by autograd, for the simulators that run a circuit backwards.

Their own gradients have no derivatives, and take one `pull` (the values' gradient) at a time.
"""

import torch
from torch import Tensor

from qiren.quantum import batched
from qiren.quantum.circuit import Circuit
from qiren.torch_utils.tracing import is_traced


def is_needed(pull: Tensor) -> bool:
    return torch.is_grad_enabled() or is_traced() or not torch._C._has_storage(pull)


def gradients(
    circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None, pull: Tensor
) -> list[Tensor | None]:
    """Those of the weights and of the angles."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, because the angles may themselves depend on these weights.
        weights, angles = weights.view_as(weights), angles.view_as(angles)
        values = batched.simulate(circuit, weights, angles, tilts=tilts)
    wanted = [tensor for tensor in (weights, angles) if tensor.requires_grad]
    found = iter(torch.autograd.grad(values, wanted, pull, create_graph=differentiable))
    return [next(found) if tensor.requires_grad else None for tensor in (weights, angles)]
