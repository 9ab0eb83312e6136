"""The interface of losses, and the two regularisers that they all have: R1 and path length."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError
from qiren.training.gan.config import LOSSES, LossConfig, Settings

Stats = dict[str, Tensor]
Due = tuple[str, ...]  # A kind of step: the names of the lazy terms that it has.

_PATH_LENGTH_DECAY = 0.99

register_loss = LOSSES.register


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One pass over a part of the batch, up to where the discriminator sees it.

    `reals` and `fakes` are augmented, and `judge` gives the discriminator's logits for either.
    `drawn` are the fakes as the generator made them of `ws`. `inputs` has the step's pictures and
    random numbers, and `r1_factor` says how far R1's weight has annealed.
    """

    due: Due
    reals: Tensor
    fakes: Tensor
    judge: Callable[[Tensor], Tensor]
    ws: Tensor
    drawn: Tensor
    inputs: Mapping[str, Tensor]
    r1_factor: Tensor


class Loss(nn.Module):
    """The base of losses. A subclass defines `discriminator_loss` and `generator_loss`.

    Each term is a mean over the pictures. `intervals` has the steps between those of each lazy
    term. Buffers are the loss's state, which checkpoints keep, and must change in place.
    """

    Config: ClassVar[type[LossConfig]] = LossConfig
    needs_gamma = False  # Whether a recipe without the penalties would not be this loss.
    mean_path_length: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, self.config = settings, settings.loss
        self.intervals = {"r1": settings.r1_interval} if settings.gamma else {}
        self.intervals |= {"path_length": settings.pl_interval} if settings.pl_weight else {}
        self.register_buffer("mean_path_length", torch.zeros(()))

    def discriminator_loss(self, real_logits: Tensor, fake_logits: Tensor) -> Tensor:
        raise UserError(f"the {self.config.name} loss must define both networks' losses")

    def generator_loss(self, fake_logits: Tensor, batch: Batch) -> Tensor:
        raise UserError(f"the {self.config.name} loss must define both networks' losses")

    def penalties(self, reals: Tensor, real: Tensor, fakes: Tensor, fake: Tensor) -> Stats:
        """The terms that `gamma` weighs, by name, from the images and their logits."""
        return {"r1_penalty": gradient_penalty(real, reals)}

    def real_signs(self, real_logits: Tensor, fake_logits: Tensor) -> Tensor:
        """The verdicts on the reals, 1 for real and -1 for fake. Their mean steers ADA."""
        return real_logits.sign()

    def for_discriminator(self, batch: Batch) -> tuple[Tensor, Stats]:
        """All that the discriminator descends, and the statistics to log."""
        r1 = "r1" in batch.due
        reals, fakes = (x.detach().requires_grad_(r1) for x in (batch.reals, batch.fakes))
        if r1:  # Apart, so that a second derivative passes over its own pictures alone.
            real, fake = batch.judge(reals), batch.judge(fakes)
        else:
            real, fake = batch.judge(torch.cat([reals, fakes])).chunk(2)
        loss = self.discriminator_loss(real, fake)
        stats = {
            "discriminator_loss": loss,
            "real_logit": real.mean(),
            "fake_logit": fake.mean(),
            "real_sign": self.real_signs(real, fake).mean(),
        }
        for name, penalty in (self.penalties(reals, real, fakes, fake) if r1 else {}).items():
            loss = loss + self.settings.gamma * self.intervals["r1"] * batch.r1_factor * penalty
            stats[name] = penalty
        return loss, stats

    def for_generator(self, batch: Batch) -> tuple[Tensor, Stats]:
        """All that the generator descends, and the statistics to log."""
        loss = self.generator_loss(batch.judge(batch.fakes), batch)
        stats = {"generator_loss": loss}
        if "path_length" in batch.due:
            lengths = path_lengths(batch.drawn, batch.ws, batch.inputs["path_noise"])
            penalty = (lengths - self.mean_path_length).square().mean()
            loss = loss + self.settings.pl_weight * self.intervals["path_length"] * penalty
            stats |= {"path_length_penalty": penalty, "path_length": lengths.mean()}
        return loss, stats

    def after_step(self, stats: Stats) -> None:
        """Update the state from the whole batch's statistics."""
        if "path_length" in stats:
            self.mean_path_length.lerp_(stats.pop("path_length"), 1 - _PATH_LENGTH_DECAY)

    def due(self, step: int) -> Due:
        return tuple(name for name, interval in self.intervals.items() if step % interval == 0)

    def cycle(self) -> list[Due]:
        """The kinds of the first steps, which then repeat."""
        return [self.due(step) for step in range(math.lcm(*self.intervals.values()))]


def gradient_penalty(logits: Tensor, images: Tensor) -> Tensor:
    """Half the mean squared gradient of D at the images (Mescheder et al. 2018, Eq. 9)."""
    (gradient,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
    return gradient.square().sum((1, 2, 3)).mean() / 2


def path_lengths(images: Tensor, ws: Tensor, noise: Tensor) -> Tensor:
    """|J^T y| for each picture, where J = d image / d w (Karras et al. 2020, Eq. 4).

    `noise` is N(0, 1), shaped like `images`. The result is normalised for the numbers of pixels
    and layers, so one weight suits any generator.
    """
    projection = (images * noise).sum() / math.sqrt(images.shape[2] * images.shape[3])
    (gradient,) = torch.autograd.grad(projection, ws, create_graph=True)
    return torch.linalg.vector_norm(gradient, dim=(1, 2)) / math.sqrt(ws.shape[1])
