"""The state of a GAN in training, and one step of it."""

import copy

import torch
from torch import Tensor, nn

from qiren.networks.discriminators import build_discriminator
from qiren.networks.generator import InrGenerator
from qiren.torch_utils.devices import seeded
from qiren.torch_utils.pixels import from_uint8
from qiren.training import losses
from qiren.training.augment import Augmenter
from qiren.training.draws import Draws
from qiren.training.settings import Settings

_PATH_LENGTH_DECAY = 0.99


class Gan:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        config = settings.generator
        # Built on the CPU, so that a seed starts every device from the same weights.
        with seeded(settings.seed, torch.device("cpu")):
            critic = build_discriminator(settings.discriminator, config.resolution, config.channels)
            self.discriminator = critic.to(device)
            self.generator = InrGenerator(config).to(device)
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        rate = settings.generator_rate
        self.generator_optimiser = self._adam(
            (self.generator.mapping, rate),
            (self.generator.layers, rate),
            (self.generator.frontend, rate * settings.frontend_rate_scale),
        )
        self.discriminator_optimiser = self._adam((self.discriminator, settings.discriminator_rate))
        self.augmenter = Augmenter(settings.augment, device)
        self.mean_path_length = torch.zeros((), device=device)
        self.images_seen = 0

    def step(self, pictures: Tensor) -> dict[str, Tensor]:
        """Update D, G and the average from (batch, size, size, channels) uint8 pictures.

        Returns statistics as scalars on the device: nothing here waits for it.
        """
        draws = Draws(self.settings.seed, self.images_seen, self.device)
        reals = from_uint8(pictures.to(self.device, non_blocking=True))
        if self.settings.mirror:
            reals = torch.where(draws.uniform(len(reals), 1, 1, 1) < 0.5, reals.flip(3), reals)

        # One pass of the generator, and so of the circuits, serves both updates.
        styles = self.mixed_styles(draws)
        fakes = self.generator(styles)
        shown_reals, shown_fakes = self.augmenter(reals, draws), self.augmenter(fakes, draws)
        stats = self._update_discriminator(shown_reals, shown_fakes.detach())

        loss = losses.generator_loss(self.discriminator(shown_fakes))
        stats["generator_loss"] = loss.detach()
        if self.settings.pl_weight and self._is_due(self.settings.pl_interval):
            penalty = self._path_length_penalty(fakes, styles, draws)
            loss = loss + self.settings.pl_weight * self.settings.pl_interval * penalty
            stats["path_length_penalty"] = penalty.detach()
        _descend(self.generator_optimiser, loss)

        self.images_seen += self.settings.batch
        self._update_average()
        return stats | {"augment_p": self.augmenter.strength}

    def mixed_styles(self, draws: Draws) -> Tensor:
        """(layers, batch, latent_size). A mixed picture changes to a second w at some layer."""
        batch, layers = self.settings.batch, len(self.generator.layers)
        size = self.settings.generator.latent_size
        if not self.settings.mixing:
            return self.generator.style(draws.normal(batch, size)).expand(layers, -1, -1)
        first, second = self.generator.style(draws.normal(2 * batch, size)).chunk(2)
        mixed = draws.uniform(batch, 1) < self.settings.mixing
        last_of_first = (draws.uniform(batch, 1) * (layers - 1)).floor()
        layer = torch.arange(layers, device=self.device)[:, None, None]
        return torch.where(mixed & (layer > last_of_first), second, first)

    def _update_discriminator(self, reals: Tensor, fakes: Tensor) -> dict[str, Tensor]:
        regularise = self.settings.gamma > 0 and self._is_due(self.settings.r1_interval)
        reals = reals.detach().requires_grad_(regularise)
        real_logits, fake_logits = self.discriminator(reals), self.discriminator(fakes)
        loss = losses.discriminator_loss(real_logits, fake_logits)
        stats = {
            "discriminator_loss": loss,
            "real_logit": real_logits.mean(),
            "fake_logit": fake_logits.mean(),
            "real_sign": real_logits.sign().mean(),
        }
        if regularise:
            stats["r1_penalty"] = losses.r1_penalty(real_logits, reals)
            loss = loss + self.settings.gamma * self.settings.r1_interval * stats["r1_penalty"]
        _descend(self.discriminator_optimiser, loss)
        self.augmenter.observe(real_logits)
        return {name: value.detach() for name, value in stats.items()}

    def _path_length_penalty(self, fakes: Tensor, styles: Tensor, draws: Draws) -> Tensor:
        lengths = losses.path_lengths(fakes, styles, draws.normal(*fakes.shape))
        self.mean_path_length.lerp_(lengths.detach().mean(), 1 - _PATH_LENGTH_DECAY)
        return (lengths - self.mean_path_length).square().mean()

    @torch.no_grad()
    def _update_average(self) -> None:
        settings = self.settings
        half_life = min(1000 * settings.ema_kimg, settings.ema_ramp * self.images_seen)
        kept = 0.5 ** (settings.batch / half_life) if half_life else 0.0
        for old, new in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            old.lerp_(new, 1 - kept)

    def _is_due(self, interval: int) -> bool:
        """Lazy regularisers join the loss every `interval` steps, weighted by that interval."""
        return self.images_seen // self.settings.batch % interval == 0

    def _adam(self, *parts: tuple[nn.Module, float]) -> torch.optim.Adam:
        groups = [{"params": list(part.parameters()), "lr": rate} for part, rate in parts]
        fused = self.device.type in ("cpu", "cuda")
        return torch.optim.Adam(groups, betas=self.settings.adam_betas, fused=fused)


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    trained = [p for group in optimiser.param_groups for p in group["params"] if p.requires_grad]
    optimiser.zero_grad()
    # backward() lays each gradient out like its parameter, which fused Adam silently relies on.
    # Naming the inputs spares the other network's weight gradients.
    torch.autograd.backward(loss, inputs=trained)
    optimiser.step()
