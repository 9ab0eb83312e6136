"""SOAP (Vyas et al. 2024): Adam in the eigenbases of the two covariances of a matrix's gradient."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from qiren.training.adam import EPSILON, Adam

COVARIANCE_DECAY = 0.95
STEPS_PER_REFRESH = 32
MIN_SIDE = 16  # Narrower tensors gain little, and are left to Adam.
MAX_ROTATED_SIDE = 600  # A basis costs the square of its side at each step, and the cube to renew.


def refresh_is_due(steps: int) -> bool:
    """Whether the bases are to be refreshed after this many steps.

    Bases start as the identity, so the first refreshes follow each other closely.
    """
    return steps % STEPS_PER_REFRESH == 0 or steps.bit_count() == 1


class Soap(Adam):
    """Adam, with SOAP for the matrices and convolutions of the parts that `lrs` does not name.

    `update` reads no value and has no branches, so it compiles. `refresh` goes between updates.
    The matrix products of `update`, which are most of its cost, compute in `dtype` if one is given.
    With `by_channel`, a convolution whose inputs are too many for a basis gets one for their
    channels, which all places in its kernel share.
    """

    def __init__(
        self,
        network: nn.Module,
        betas: tuple[float, float],
        lr: float,
        lrs: Mapping[str, float] | None = None,
        dtype: torch.dtype | None = None,
        by_channel: bool = False,
    ) -> None:
        super().__init__(network, betas, lr, lrs)
        self._lr, self._steps = lr, self.trained[0].new_zeros((), dtype=torch.float32)
        self._matrices: dict[int, _Matrix] = {}  # By their places in `trained`.
        group = self._groups.pop(lr, {})
        for place, name in group.items():
            parameter = self.trained[place]
            if name.partition(".")[0] in (lrs or {}) or not _is_matrix(parameter):
                self._groups.setdefault(lr, {})[place] = name
            else:
                matrix = _Matrix(parameter, betas, dtype or parameter.dtype, by_channel)
                self._matrices[place] = matrix
                self._moments[name] = matrix.state()

    @property
    def has_bases(self) -> bool:
        return bool(self._matrices)

    def state(self, prefix: str) -> dict[str, Tensor]:
        return super().state(prefix) | {f"{prefix}steps": self._steps}

    @torch.no_grad()
    def refresh(self) -> list[Tensor]:
        """Move the bases towards the covariances' eigenvectors. Returns all that this changes."""
        return [tensor for matrix in self._matrices.values() for tensor in matrix.refresh()]

    @torch.no_grad()
    def update(self, gradients: Sequence[Tensor], scale: float | Tensor = 1.0) -> None:
        super().update(gradients, scale)
        self._steps += 1
        first, second = (1 - beta**self._steps for beta in self._betas)
        step_size = -self._lr * scale * second.sqrt() / first
        for place, matrix in self._matrices.items():
            matrix.update(gradients[place], step_size)


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter[0].numel()) >= MIN_SIDE


class _Matrix:
    """SOAP's state for one parameter, seen as a matrix with a row for each output.

    Side 0 is its rows, and side 1 its columns. `mean` is the gradient's, and `squares` are those of
    the rotated gradient.
    """

    def __init__(
        self, parameter: Tensor, betas: tuple[float, float], dtype: torch.dtype, by_channel: bool
    ) -> None:
        self._parameter, self._betas, self._dtype = parameter, betas, dtype
        self._channels_last = not parameter.is_contiguous()
        self._mean = torch.zeros_like(parameter)
        shape = self._flat(parameter).shape
        self._squares = parameter.new_zeros(shape)
        rows, columns = shape
        if by_channel and self._channels_last and columns > MAX_ROTATED_SIDE:
            columns = parameter.shape[1]
        sizes = {side: n for side, n in enumerate((rows, columns)) if n <= MAX_ROTATED_SIDE}
        self._covariances = {side: parameter.new_zeros(n, n) for side, n in sizes.items()}
        self._bases = {side: torch.eye(n).to(parameter) for side, n in sizes.items()}

    def state(self) -> dict[str, Tensor]:
        return {
            "exp_avg": self._mean,
            "rotated_exp_avg_sq": self._squares,
            **{f"covariance{side}": x for side, x in self._covariances.items()},
            **{f"basis{side}": x for side, x in self._bases.items()},
        }

    def update(self, gradient: Tensor, step_size: Tensor) -> None:
        first, second = self._betas
        self._mean.lerp_(gradient, 1 - first)
        flat = self._flat(gradient).to(self._dtype)
        for side, covariance in self._covariances.items():
            rows = flat.reshape(-1, len(covariance)).T if side else flat
            covariance.lerp_((rows @ rows.T).to(covariance.dtype), 1 - COVARIANCE_DECAY)
        bases = {side: basis.to(self._dtype) for side, basis in self._bases.items()}
        rotated = self._rotated(flat, bases)
        self._squares.mul_(second).addcmul_(rotated, rotated, value=1 - second)
        mean = self._rotated(self._flat(self._mean), bases) if first else rotated
        inverses = {side: basis.T for side, basis in bases.items()}
        direction = self._rotated((self._squares + EPSILON**2).rsqrt_().mul_(mean), inverses)
        parameter = self._in_memory_order(self._parameter)
        parameter.addcmul_(direction.view(parameter.shape), step_size)

    def refresh(self) -> list[Tensor]:
        """Take one step of the power method (Algorithm 4), with the largest eigenvalues first."""
        for side, basis in self._bases.items():
            powered = self._covariances[side] @ basis
            order = (basis * powered).sum(0).argsort(descending=True, stable=True)
            squares = self._squares.view(-1, len(basis)) if side else self._squares
            squares.copy_(squares.index_select(side, order))
            basis.copy_(torch.linalg.qr(powered[:, order]).Q)
        return [self._squares, *self._bases.values()]

    def _rotated(self, x: Tensor, bases: Mapping[int, Tensor]) -> Tensor:
        x = x.to(self._dtype)
        for side, basis in bases.items():
            x = (x.reshape(-1, len(basis)) @ basis).view(x.shape) if side else basis.T @ x
        return x.to(self._parameter.dtype)

    def _in_memory_order(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1) if self._channels_last else x

    def _flat(self, x: Tensor) -> Tensor:
        return self._in_memory_order(x).flatten(1)
