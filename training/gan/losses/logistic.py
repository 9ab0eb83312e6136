"""The non-saturating logistic loss (Eq. A7), which StyleGAN2 and the paper use."""

from torch import Tensor
from torch.nn import functional

from qiren.training.gan.loss import Batch, Loss, register_loss


@register_loss("logistic")
class Logistic(Loss):
    def discriminator_loss(self, real_logits: Tensor, fake_logits: Tensor) -> Tensor:
        return functional.softplus(-real_logits).mean() + functional.softplus(fake_logits).mean()

    def generator_loss(self, fake_logits: Tensor, batch: Batch) -> Tensor:
        return functional.softplus(-fake_logits).mean()
