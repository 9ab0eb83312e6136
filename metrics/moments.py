"""The mean and covariance of features, gathered batch by batch, and the Fréchet distance."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Gaussian:
    """The mean, (size,), and covariance, (size, size), of features, in float64 on the CPU."""

    mean: Tensor
    covariance: Tensor

    @cached_property
    def factor(self) -> Tensor:
        """A (size, rank) matrix whose product with its own transpose is the covariance."""
        variances, axes = torch.linalg.eigh(self.covariance)
        # Rounding leaves the null space with variances of either sign, which a root would inflate.
        genuine = variances > variances[-1] * len(variances) * torch.finfo(torch.float64).eps
        return axes[:, genuine] * variances[genuine].sqrt()


class Moments:
    """A running mean and covariance, whose memory does not depend on the number of rows."""

    def __init__(self, size: int) -> None:
        self._count = 0
        self._mean = torch.zeros(size, dtype=torch.float64)
        self._scatter = torch.zeros(size, size, dtype=torch.float64)

    def add(self, features: Tensor) -> None:
        """Merge a batch of features, (rows, size), into the moments.

        It is centred on its own mean, since a raw sum of squares would lose digits.
        """
        rows = features.double()
        mean = rows.mean(0)
        centred, shift = rows - mean, mean - self._mean
        share = len(rows) / (self._count + len(rows))
        self._scatter.addmm_(centred.T, centred).addr_(shift, shift, alpha=self._count * share)
        self._mean += share * shift
        self._count += len(rows)

    def gaussian(self) -> Gaussian:
        return Gaussian(self._mean.clone(), self._scatter / (self._count - 1))


def frechet_distance(first: Gaussian, second: Gaussian) -> float:
    """The squared Fréchet distance, |m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^(1/2)).

    FID reports it without a further root. With C = F F^T, the last trace is the sum of the singular
    values of F1^T F2. Those are real and non-negative whatever the ranks.
    """
    overlap = torch.linalg.svdvals(first.factor.T @ second.factor).sum()
    spread = first.factor.square().sum() + second.factor.square().sum() - 2 * overlap
    return float((first.mean - second.mean).square().sum() + spread.clamp(min=0))
