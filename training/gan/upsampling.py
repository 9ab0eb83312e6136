"""The training of a multi-scale INR's upsampler, which learns beside the GAN on the lattice.

Half of its pictures are real ones at the lattice's size, so that it knows what it should draw. That
teaches it far faster than a discriminator alone does. The other half are the INR's own, whose
faults it learns to mend. A discriminator of patches judges both, which adds texture.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from qiren.dnnlib.media.pictures import reduction
from qiren.networks.gan.config import MultiscaleConfig
from qiren.networks.gan.discriminators import deviation_group
from qiren.networks.gan.generator import one_hot
from qiren.networks.gan.multiscale import MultiscaleGenerator
from qiren.networks.layers import Conv, Dense
from qiren.torch_utils import cubic
from qiren.torch_utils.grids import pixel_grid
from qiren.training.gan.config import Settings
from qiren.training.gan.draws import real_images
from qiren.training.gan.loss import Due, Stats, gradient_penalty
from qiren.training.soap import Soap

R1, R1_INTERVAL = "upsampler_r1", 8
PREFIX = "patch_discriminator."  # Of its tensors in a checkpoint.
_DISCRIMINATOR_SPEED = 1.5  # Its rate, in those of the upsampler.
_FEATURE_SHARE = 0.1  # Of the weight of the error in pixels.
_HALVINGS = 4
_DETAIL_GAIN = 4.0  # The detail is faint beside the picture that it adds to.
_POSITION_GAIN = 0.3
_DRIFT_WEIGHT = 1e-3  # Only differences of logits count, and bf16 loses those of large ones.


@dataclass(frozen=True, kw_only=True)
class Pairs:
    """Real pictures and the upsampler's, each beside the plain interpolation of its small form.

    `paired` is 1 where a fake began as the real one in its place, and 0 where the INR drew it.
    `adversarial` says how far the discriminator's verdict counts yet.
    """

    due: Due
    reals: Tensor
    blurred_reals: Tensor
    fakes: Tensor
    blurred_fakes: Tensor
    paired: Tensor
    adversarial: Tensor


class PatchDiscriminator(nn.Module):
    """A discriminator with a logit for each patch of 46 px, that knows where the patch lies."""

    def __init__(self, config: MultiscaleConfig, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        widths = [config.channels, *(width >> x for x in reversed(range(_HALVINGS)))]
        self.layers = nn.ModuleList(
            Conv(*pair, 4, stride=2, padding=1) for pair in itertools.pairwise(widths)
        )
        side, self.dtype = config.resolution >> _HALVINGS, dtype
        self.position = nn.Parameter(torch.zeros(side, side, width))
        self.hidden, self.logit = Dense(width, width, activate=True), Dense(width, 1)

    def forward(self, images: Tensor, blurred: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, (N, patches), and each layer's features."""
        x = blurred.lerp(images, _DETAIL_GAIN).to(self.dtype, memory_format=torch.channels_last)
        features = [x := layer(x) for layer in self.layers]
        x = self.hidden(x.movedim(1, 3) + (_POSITION_GAIN * self.position).to(x.dtype))
        return self.logit(x.to(images.dtype)).flatten(1), features


class Upsampling:
    """The upsampler's discriminator, their optimisers and their losses.

    It takes one picture of each of the batch's groups, which no pass or rank divides. The loss is
    the relativistic one over patches, with R1. Pairs add their error in pixels and in the
    discriminator's features (Wang et al. 2018, Eq. 4).
    """

    def __init__(
        self,
        settings: Settings,
        generator: MultiscaleGenerator,
        ema: MultiscaleGenerator,
        dtype: torch.dtype,
    ) -> None:
        self.config, self.upsampler, self._ema = settings.upsampling, generator.upsampler, ema
        self.group, config, lr = deviation_group(settings.batch), generator.config, self.config.lr
        self.upsampler.trains_in_bf16 = dtype == torch.bfloat16
        self.discriminator = PatchDiscriminator(config, self.config.width, dtype).to(ema.device)
        soap = partial(Soap, betas=settings.adam_betas, dtype=dtype, by_channel=True)
        own_lrs = {"frontends": lr * settings.frontend_lr_scale}
        self.optimiser = soap(self.upsampler, lr=lr, lrs=own_lrs)
        self.discriminator_optimiser = soap(self.discriminator, lr=_DISCRIMINATOR_SPEED * lr)
        matrix = reduction(config.resolution, config.inr_resolution)
        self._reduction = torch.tensor(matrix, device=ema.device)

    def state(self) -> dict[str, Tensor]:
        return {
            **self.discriminator.state_dict(prefix=PREFIX),
            **self.optimiser.state("adam.upsampler."),
            **self.discriminator_optimiser.state(f"adam.{PREFIX}"),
        }

    def reduced(self, images: Tensor) -> Tensor:
        """Images at the lattice's size, as a data set of that size would hold them."""
        return (self._reduction @ images @ self._reduction.T).clamp(-1, 1)

    def pairs(self, due: Due, adversarial: Tensor, inputs: Mapping[str, Tensor]) -> Pairs:
        """A pass's pictures, up to where the discriminator sees them."""
        config, ema = self._ema.config, self._ema
        own = {name: x[:: self.group] for name, x in inputs.items()}
        reals, paired = real_images(own), own["paired"]
        with torch.no_grad():
            c = one_hot(own["labels"], ema.c_dim) if ema.c_dim else None
            ws = ema.mapping.style(own["latents"][:, 0], c)[:, None].expand(-1, ema.num_ws, -1)
            drawn, small = ema.on_lattice(ema.predict(ws)).clamp(-1, 1), self.reduced(reals)
        given = drawn.lerp(small, paired.view(-1, 1, 1, 1))
        noise = inputs["upsampler_noise"].reshape(len(reals), -1)[:, : config.noise_size]
        side = config.resolution
        enlarge = cubic.sampler(pixel_grid(side, side, reals.device), side)
        blurred_reals, blurred_fakes = (
            enlarge(x.movedim(1, 3)).movedim(3, 1) for x in (small, given)
        )
        return Pairs(
            due=due,
            reals=reals,
            blurred_reals=blurred_reals,
            fakes=self.upsampler(given, noise),
            blurred_fakes=blurred_fakes,
            paired=paired,
            adversarial=adversarial,
        )

    def for_discriminator(self, pairs: Pairs) -> tuple[Tensor, Stats]:
        reals = pairs.reals.detach().requires_grad_(R1 in pairs.due)
        real, _ = self.discriminator(reals, pairs.blurred_reals)
        fake, _ = self.discriminator(pairs.fakes.detach(), pairs.blurred_fakes)
        loss = functional.softplus(fake - real).mean()
        total = loss + _DRIFT_WEIGHT * (real + fake).square().mean()
        if R1 in pairs.due:
            penalty = gradient_penalty(real, reals) / real.shape[1]
            total = total + self.config.gamma * R1_INTERVAL * penalty
        return total, {"patch_loss": loss}

    def for_upsampler(self, pairs: Pairs) -> tuple[Tensor, Stats]:
        with torch.no_grad():
            real, of_reals = self.discriminator(pairs.reals, pairs.blurred_reals)
        fake, of_fakes = self.discriminator(pairs.fakes, pairs.blurred_fakes)
        features = zip(of_fakes[1:], of_reals[1:], strict=True)
        mismatch = sum(_size(found - wanted) / (_size(wanted) + 1e-6) for found, wanted in features)
        error = (2 * pairs.paired * _size(pairs.fakes - pairs.reals)).mean()
        # The INR's own pictures may change, but not at half of the lattice's size.
        change = functional.avg_pool2d(self._reduction @ pairs.fakes @ self._reduction.T, 2)
        change = change - functional.avg_pool2d(self.reduced(pairs.blurred_fakes), 2)
        drift = ((1 - pairs.paired) * _size(change)).mean()
        weight = self.config.pixel_weight
        judged = functional.softplus(real - fake).mean()
        judged = judged + weight * _FEATURE_SHARE * (2 * pairs.paired * mismatch).mean()
        return weight * (error + drift) + pairs.adversarial * judged, {"upsampling_error": error}


def _size(x: Tensor) -> Tensor:
    """Each picture's mean absolute value."""
    return x.abs().mean((1, 2, 3))
