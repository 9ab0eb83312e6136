"""Keeping out of the way of torch.func, torch.compile, torch.export and the like."""

import functools
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from qiren.torch_utils.branches import Branches

_Key = TypeVarTuple("_Key")
_Constant = TypeVar("_Constant")


def is_traced(*tensors: Tensor) -> bool:
    """Whether torch is recording or transforming operations, and so must see each of them."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or not all(isinstance(mode, Branches) for mode in _get_current_dispatch_mode_stack())
        or any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)
    )


def cached_constant(make: Callable[[*_Key], _Constant]) -> Callable[[*_Key], _Constant]:
    """Cache the tensors that a function makes, but never a trace's stand-ins for them."""
    # Training may later reuse what was cached in inference mode.
    cached = functools.lru_cache(maxsize=32)(torch.inference_mode(False)(make))

    @functools.wraps(make)
    def get(*key: *_Key) -> _Constant:
        return make(*key) if is_traced() else cached(*key)

    return get
