"""The whole objective: the non-saturating loss (Eq. A7) and its two regularisers."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    return functional.softplus(-real_logits).mean() + functional.softplus(fake_logits).mean()


def generator_loss(fake_logits: Tensor) -> Tensor:
    return functional.softplus(-fake_logits).mean()


def r1_penalty(real_logits: Tensor, reals: Tensor) -> Tensor:
    """Half the mean squared gradient of D at real images (Mescheder et al. 2018, Eq. 9)."""
    (gradient,) = torch.autograd.grad(real_logits.sum(), reals, create_graph=True)
    return gradient.square().sum((1, 2, 3)).mean() / 2


def path_lengths(images: Tensor, styles: Tensor, noise: Tensor) -> Tensor:
    """|J^T y| for each picture, where J = d image / d w (Karras et al. 2020, Eq. 4).

    `styles` is (layers, pictures, latent_size) and `noise` is N(0, 1), shaped like `images`. The
    result is normalised for the numbers of pixels and layers, so one weight suits any generator.
    """
    projection = (images * noise).sum() / math.sqrt(images.shape[2] * images.shape[3])
    (gradient,) = torch.autograd.grad(projection, styles, create_graph=True)
    return torch.linalg.vector_norm(gradient, dim=(0, 2)) / math.sqrt(len(styles))
