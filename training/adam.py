"""Fused Adam, as one operation that a compiled step can hold. Its state exists from the start."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

EPSILON = 1e-8

torch.library.define(
    "qiren::adam_",
    "(Tensor(a!)[] parameters, Tensor[] gradients, Tensor(b!)[] steps, Tensor(c!)[] means, "
    "Tensor(d!)[] squares, float lr, Tensor? scale, float beta1, float beta2) -> ()",
)


class Adam:
    """The Adam optimiser of one network.

    `lrs` names parts of the network whose learning rate is not `lr`.
    """

    def __init__(
        self,
        network: nn.Module,
        betas: tuple[float, float],
        lr: float,
        lrs: Mapping[str, float] | None = None,
    ) -> None:
        self._betas = betas
        named = dict(network.named_parameters())
        self._moments = {
            name: {
                "step": parameter.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
            for name, parameter in named.items()
        }
        names = [name for name, parameter in named.items() if parameter.requires_grad]
        self.trained = [named[name] for name in names]
        self._groups: dict[float, dict[int, str]] = {}  # By rate: places in `trained`, and names.
        for place, name in enumerate(names):
            own_lr = (lrs or {}).get(name.partition(".")[0], lr)
            self._groups.setdefault(own_lr, {})[place] = name

    def state(self, prefix: str) -> dict[str, Tensor]:
        return {
            f"{prefix}{name}.{key}": tensor
            for name, moments in self._moments.items()
            for key, tensor in moments.items()
        }

    @torch.no_grad()
    def update(self, gradients: Sequence[Tensor], scale: float | Tensor = 1.0) -> None:
        """Take a step along the gradients of `trained`, at `scale` times the rates.

        A compiled step would freeze a number, so there a scale that changes must be a tensor.
        """
        for lr, group in self._groups.items():
            rows = (
                (self.trained[place], gradients[place], *self._moments[name].values())
                for place, name in group.items()
            )
            lrs = (lr, scale) if isinstance(scale, Tensor) else (scale * lr, None)
            torch.ops.qiren.adam_(*zip(*rows, strict=True), *lrs, *self._betas)


def _descend(
    parameters: list[Tensor],
    gradients: list[Tensor],
    steps: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    lr: float,
    scale: Tensor | None,
    beta1: float,
    beta2: float,
) -> None:
    adam(
        parameters,
        list(map(_laid_out_like, parameters, gradients)),
        means,
        squares,
        [],
        steps,
        fused=True,
        lr=lr if scale is None else lr * scale,
        beta1=beta1,
        beta2=beta2,
        eps=EPSILON,
        weight_decay=0.0,
        amsgrad=False,
        maximize=False,
    )


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The gradient with the parameter's strides.

    Fused Adam walks through raw memory, and is silently wrong if the strides differ.
    """
    same = gradient.stride() == parameter.stride()
    return gradient if same else torch.empty_like(parameter).copy_(gradient)


torch.library.impl("qiren::adam_", ("cpu", "cuda", "mps"), _descend)
torch.library.register_fake("qiren::adam_", lambda *_: None)
