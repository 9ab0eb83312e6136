"""The state of a GAN in training, and one step of it."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qiren.networks.discriminators import build_discriminator, deviation_group
from qiren.networks.generator import InrGenerator
from qiren.torch_utils.devices import seeded
from qiren.torch_utils.distributed import Ranks
from qiren.torch_utils.pixels import from_uint8
from qiren.training import losses
from qiren.training.augment import Augmenter
from qiren.training.batch_split import passes_of_rank
from qiren.training.draws import BatchDraws, Draws
from qiren.training.settings import Settings

_PATH_LENGTH_DECAY = 0.99
_ALONE = Ranks()

Stats = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class _Pass:
    """A part of the batch, up to where the discriminator sees it."""

    part: range
    draws: BatchDraws
    styles: Tensor
    fakes: Tensor
    shown_reals: Tensor
    shown_fakes: Tensor


class Gan:
    """Every rank has the same one. `share` is this rank's places in each batch."""

    def __init__(
        self,
        settings: Settings,
        device: torch.device,
        ranks: Ranks = _ALONE,
        batch_gpu: int | None = None,
    ) -> None:
        self.settings, self.device, self.ranks = settings, device, ranks
        self._parts = passes_of_rank(settings.batch, ranks.index, ranks.count, batch_gpu)
        self.share = slice(self._parts[0].start, self._parts[-1].stop)
        config, group = settings.generator, deviation_group(settings.batch)
        # Built on the CPU, so that a seed starts every device from the same weights.
        with seeded(settings.seed, torch.device("cpu")):
            self.discriminator = build_discriminator(
                settings.discriminator, config.resolution, config.channels, group
            ).to(device)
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

    def state(self) -> dict[str, Tensor]:
        """The live tensors. With the settings and `images_seen`, they decide all later steps."""
        state = {
            **self.generator.state_dict(prefix="generator."),
            **self.average.state_dict(prefix="average."),
            **self.discriminator.state_dict(prefix="discriminator."),
            "augment.strength": self.augmenter.strength,
            "augment.sign_sum": self.augmenter.sign_sum,
            "mean_path_length": self.mean_path_length,
        }
        for prefix, network, optimiser in (
            ("generator", self.generator, self.generator_optimiser),
            ("discriminator", self.discriminator, self.discriminator_optimiser),
        ):
            for name, parameter in network.named_parameters(prefix=f"adam.{prefix}"):
                state |= {f"{name}.{key}": x for key, x in optimiser.state[parameter].items()}
        return state

    def step(self, pictures: Tensor) -> Stats:
        """Update D, G and the average from this rank's (count, size, size, channels) uint8 reals.

        Returns the whole batch's statistics as scalars on the device: nothing here waits for it.
        """
        batch = self.settings.batch
        draws = BatchDraws(Draws(self.settings.seed, self.images_seen, self.device), batch)
        reals = from_uint8(pictures.to(self.device, non_blocking=True))
        first: Iterable[_Pass]
        second: Iterable[_Pass]
        if len(self._parts) == 1:
            # One run of the generator, and so of the circuits, serves both updates.
            first = second = [self._forward(reals, draws, self._parts[0])]
        else:
            # Made as they are needed, so that only one is in memory.
            first = (torch.no_grad()(self._forward)(reals, draws, part) for part in self._parts)
            second = (self._forward(reals, draws, part) for part in self._parts)
        stats = self._descend(self.discriminator_optimiser, self._discriminator_loss, first)
        stats |= self._descend(self.generator_optimiser, self._generator_loss, second)

        self.images_seen += batch
        if "path_length" in stats:
            self.mean_path_length.lerp_(stats.pop("path_length"), 1 - _PATH_LENGTH_DECAY)
        self.augmenter.observe(stats["real_sign"], batch, self.images_seen // batch)
        self._update_average()
        return stats | {"augment_p": self.augmenter.strength}

    def mixed_styles(self, draws: Draws, count: int) -> Tensor:
        """(layers, count, latent_size). A mixed picture changes to a second w at some layer."""
        layers, size = len(self.generator.layers), self.settings.generator.latent_size
        if not self.settings.mixing:
            return self.generator.style(draws.normal(count, size)).expand(layers, -1, -1)
        latents = draws.normal(2, count, size, axis=1)
        first, second = self.generator.style(latents.flatten(0, 1)).chunk(2)
        mixed = draws.uniform(count, 1) < self.settings.mixing
        last_of_first = (draws.uniform(count, 1) * (layers - 1)).floor()
        layer = torch.arange(layers, device=self.device)[:, None, None]
        return torch.where(mixed & (layer > last_of_first), second, first)

    def _forward(self, own_reals: Tensor, draws: BatchDraws, part: range) -> _Pass:
        reals = own_reals.narrow(0, part.start - self.share.start, len(part))
        if self.settings.mirror:
            flipped = draws.of("mirror", part).uniform(len(part), 1, 1, 1) < 0.5
            reals = torch.where(flipped, reals.flip(3), reals)
        styles = self.mixed_styles(draws.of("styles", part), len(part))
        fakes = self.generator(styles)
        return _Pass(
            part=part,
            draws=draws,
            styles=styles,
            fakes=fakes,
            shown_reals=self.augmenter(reals, draws.of("reals", part)),
            shown_fakes=self.augmenter(fakes, draws.of("fakes", part)),
        )

    def _discriminator_loss(self, this: _Pass) -> tuple[Tensor, Stats]:
        regularise = self.settings.gamma > 0 and self._is_due(self.settings.r1_interval)
        reals = this.shown_reals.detach().requires_grad_(regularise)
        real_logits = self.discriminator(reals)
        fake_logits = self.discriminator(this.shown_fakes.detach())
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
        return loss, stats

    def _generator_loss(self, this: _Pass) -> tuple[Tensor, Stats]:
        loss = losses.generator_loss(self.discriminator(this.shown_fakes))
        stats = {"generator_loss": loss}
        if self.settings.pl_weight and self._is_due(self.settings.pl_interval):
            noise = this.draws.of("path_length", this.part).normal(*this.fakes.shape)
            lengths = losses.path_lengths(this.fakes, this.styles, noise)
            penalty = (lengths - self.mean_path_length).square().mean()
            loss = loss + self.settings.pl_weight * self.settings.pl_interval * penalty
            stats |= {"path_length_penalty": penalty, "path_length": lengths.mean()}
        return loss, stats

    def _descend(
        self,
        optimiser: torch.optim.Optimizer,
        loss_of: Callable[[_Pass], tuple[Tensor, Stats]],
        passes: Iterable[_Pass],
    ) -> Stats:
        """One update on the mean loss over all passes of all ranks."""
        trained = [p for g in optimiser.param_groups for p in g["params"] if p.requires_grad]
        optimiser.zero_grad()
        totals: Stats = {}
        for this in passes:
            (loss, stats), weight = loss_of(this), len(this.part) / self.settings.batch
            # backward() lays each gradient out like its parameter, which fused Adam silently
            # relies on. Naming the inputs spares the other network's weight gradients.
            torch.autograd.backward(weight * loss, inputs=trained)
            for name, value in stats.items():
                part = weight * value.detach()
                totals[name] = totals[name] + part if name in totals else part
        self.ranks.add_up([*(p.grad for p in trained if p.grad is not None), *totals.values()])
        optimiser.step()
        return totals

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
        adam = torch.optim.Adam(groups, betas=self.settings.adam_betas, fused=fused)
        # Adam would make these at its first step; a checkpoint needs them from the start.
        for parameter in (p for part, _ in parts for p in part.parameters()):
            adam.state[parameter] = {
                "step": torch.zeros((), device=self.device if fused else "cpu"),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        return adam
