"""R3GAN's objective (Huang et al. 2024): the relativistic pairing loss, with R1 and R2."""

import torch
from torch import Tensor
from torch.nn import functional

from qiren.networks.gan.discriminators import deviation_group
from qiren.training.gan.loss import Batch, Loss, Stats, gradient_penalty, register_loss


@register_loss("relativistic")
class Relativistic(Loss):
    """The loss under which each real picture is to outscore the fake one that it is paired with."""

    needs_gamma = True

    def discriminator_loss(self, real_logits: Tensor, fake_logits: Tensor) -> Tensor:
        return functional.softplus(fake_logits - real_logits).mean()

    def generator_loss(self, fake_logits: Tensor, batch: Batch) -> Tensor:
        with torch.no_grad():
            real_logits = batch.judge(batch.reals)
        return functional.softplus(real_logits - fake_logits).mean()

    def penalties(self, reals: Tensor, real: Tensor, fakes: Tensor, fake: Tensor) -> Stats:
        return {
            "r1_penalty": gradient_penalty(real, reals),
            "r2_penalty": gradient_penalty(fake, fakes),
        }

    def real_signs(self, real_logits: Tensor, fake_logits: Tensor) -> Tensor:
        # Only differences count here, so 0 is no threshold, and each class has one of its own.
        if self.settings.generator.cond:
            return (real_logits - fake_logits).sign()
        # No pass or rank divides a group.
        shape = (-1, deviation_group(self.settings.batch))
        middle = (real_logits + fake_logits).view(shape).mean(1, keepdim=True) / 2
        return (real_logits.view(shape) - middle).sign()
