"""The state of a GAN in training, and one step of it."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from qiren.networks.gan.architectures import build_generator
from qiren.networks.gan.discriminators import build_discriminator, deviation_group
from qiren.networks.gan.frontends import AngleFrontend
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.torch_utils.devices import seeded, send
from qiren.torch_utils.distributed import Ranks, exchanging
from qiren.torch_utils.pixels import from_uint8
from qiren.training.gan import losses
from qiren.training.gan.adam import Adam
from qiren.training.gan.augment import Augmenter, augment
from qiren.training.gan.batch_split import passes_of_rank
from qiren.training.gan.config import Settings
from qiren.training.gan.draws import draw_step
from qiren.training.gan.schedule import Due, cycle, step_rates
from qiren.training.gan.soap import Soap, refresh_is_due

_PATH_LENGTH_DECAY = 0.99
_ALONE = Ranks()

Stats = dict[str, Tensor]
Inputs = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class _Pass:
    """A part of the batch, up to where the discriminator sees it."""

    due: Due
    inputs: Inputs
    styles: Tensor
    fakes: Tensor
    shown_reals: Tensor
    shown_fakes: Tensor


class Gan:
    """Every rank has the same one. `share` is this rank's places in each batch.

    `dtype` is that of the discriminator's hidden layers, SOAP's products and the INR's gradients.
    """

    def __init__(
        self,
        settings: Settings,
        device: torch.device,
        ranks: Ranks = _ALONE,
        batch_gpu: int | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.settings, self.device, self.ranks = settings, device, ranks
        parts = passes_of_rank(settings.batch, ranks.index, ranks.count, batch_gpu)
        self.share, self.pass_size = slice(parts[0].start, parts[-1].stop), len(parts[0])
        config, group = settings.generator, deviation_group(settings.batch)
        # Built on the CPU, so that a seed starts every device from the same weights.
        with seeded(settings.seed, torch.device("cpu")):
            self.discriminator = build_discriminator(
                settings.discriminator, config.resolution, config.channels, group, dtype
            ).to(device)
            self.generator = build_generator(config).to(device)
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        if isinstance(self.generator, InrGenerator):
            self.generator.bf16_gradients = dtype == torch.bfloat16
        betas, rate = settings.adam_betas, settings.generator_rate
        slower = {"frontend": rate * settings.frontend_rate_scale}
        kind = partial(Soap, dtype=dtype) if settings.optimizer == "soap" else Adam
        self.generator_optimiser = kind(self.generator, betas, rate, slower)
        self.discriminator_optimiser = kind(self.discriminator, betas, settings.discriminator_rate)
        self.augmenter = Augmenter(settings.augment, device)
        self.mean_path_length = torch.zeros((), device=device)
        self.images_seen = 0
        self._compiled: dict[Due, Callable[[Inputs], Stats]] = {}

    def state(self) -> dict[str, Tensor]:
        """The live tensors. With the settings and `images_seen`, they decide all later steps."""
        return {
            **self.generator.state_dict(prefix="generator."),
            **self.average.state_dict(prefix="average."),
            **self.discriminator.state_dict(prefix="discriminator."),
            "augment.strength": self.augmenter.strength,
            "augment.sign_sum": self.augmenter.sign_sum,
            "mean_path_length": self.mean_path_length,
            **self.generator_optimiser.state("adam.generator."),
            **self.discriminator_optimiser.state("adam.discriminator."),
        }

    def step(self, pictures: Tensor) -> Stats:
        """Update D, G and the average from this rank's (count, size, size, channels) uint8 reals.

        Returns the whole batch's statistics as scalars on the device: nothing here waits for it.
        """
        due = Due.at(self.settings, self.images_seen)
        inputs = self._inputs(due, pictures)
        with exchanging():
            stats = self._compiled[due](inputs) if self._compiled else self._advance(due, inputs)
        self.images_seen += self.settings.batch
        if refresh_is_due(self.images_seen // self.settings.batch):
            self.refresh_preconditioners()
        return stats

    def compile(self) -> None:
        """From now on, run each kind of step as one graph. All ranks must call this together."""
        from qiren.torch_utils.compiling import compile_step  # Importing it takes seconds.

        config = self.settings.generator
        shape = (self.share.stop - self.share.start, *[config.resolution] * 2, config.channels)
        pictures = torch.zeros(shape, dtype=torch.uint8)
        self._compiled = {
            due: compile_step(
                partial(self._advance, due), self._inputs(due, pictures), self.state().values()
            )
            for due in dict.fromkeys(cycle(self.settings))
        }

    def mixed_styles(self, latents: Tensor, mixing: Tensor | None) -> Tensor:
        """(layers, pictures, latent_size). A mixed picture changes to a second w at some layer."""
        layers = len(self.generator.layers)
        styles = self.generator.style(latents.flatten(0, 1))
        if mixing is None:
            return styles.expand(layers, -1, -1)
        first, second = styles.view(latents.shape).unbind(1)
        mixed, last_of_first = mixing[:, :1] < self.settings.mixing, mixing[:, 1:] * (layers - 1)
        layer = torch.arange(layers, device=self.device)[:, None, None]
        return torch.where(mixed & (layer > last_of_first.floor()), second, first)

    @torch.no_grad()
    def update_average(self, rate: Tensor) -> None:
        for old, new in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            old.lerp_(new, rate)

    def refresh_preconditioners(self) -> None:
        for optimiser in (self.generator_optimiser, self.discriminator_optimiser):
            if isinstance(optimiser, Soap):
                # Eigenvectors amplify rounding, and so would set unlike machines apart.
                self.ranks.copy_first(optimiser.refresh())

    def _inputs(self, due: Due, pictures: Tensor) -> Inputs:
        draws = draw_step(self.settings, self.images_seen, due.path_length)
        inputs = {name: numbers[self.share] for name, numbers in draws.items()}
        rates = step_rates(self.settings, self.images_seen)
        inputs |= {"pictures": pictures.contiguous(), "rates": rates}
        return {name: send(tensor, self.device) for name, tensor in inputs.items()}

    def _advance(self, due: Due, inputs: Inputs) -> Stats:
        """All that runs on the device. What differs between steps of one `due` is in `inputs`."""
        average_rate, adjust_augmentation, rate_factor, r1_factor = inputs["rates"]
        rows = {name: x.split(self.pass_size) for name, x in inputs.items() if name != "rates"}
        parts = [dict(zip(rows, part, strict=True)) for part in zip(*rows.values(), strict=True)]
        first: Iterable[_Pass]
        second: Iterable[_Pass]
        if len(parts) == 1:
            # One run of the generator, and so of the circuits, serves both updates.
            first = second = [self._forward(due, parts[0])]
        else:
            # Made as they are needed, so that only one is in memory.
            first = (torch.no_grad()(self._forward)(due, part) for part in parts)
            second = (self._forward(due, part) for part in parts)
        # A rate that never changes stays in double precision, as stored runs have it.
        scale = rate_factor if self.settings.warmup_kimg or self.settings.anneal_kimg else 1.0
        discriminator_loss = partial(self._discriminator_loss, r1_factor)
        stats = self._descend(self.discriminator_optimiser, discriminator_loss, first, scale)
        stats |= self._descend(self.generator_optimiser, self._generator_loss, second, scale)
        if limit := self.settings.highest_bandwidth:
            assert isinstance(self.generator.frontend, AngleFrontend)
            self.generator.frontend.limit_bandwidth(limit)

        if due.path_length:
            self.mean_path_length.lerp_(stats.pop("path_length"), 1 - _PATH_LENGTH_DECAY)
        self.augmenter.observe(stats["real_sign"], self.settings.batch, adjust_augmentation)
        self.update_average(average_rate)
        return stats | {"augment_p": self.augmenter.strength.clone()}

    def _forward(self, due: Due, inputs: Inputs) -> _Pass:
        reals = from_uint8(inputs["pictures"])
        if self.settings.mirror:
            reals = torch.where(inputs["mirror"].view(-1, 1, 1, 1) < 0.5, reals.flip(3), reals)
        styles = self.mixed_styles(inputs["latents"], inputs.get("mixing"))
        noise = [inputs["layer_noise"]] if "layer_noise" in inputs else []
        shown_fakes = fakes = self.generator(styles, *noise)
        if self.settings.augment.mode != "noaug":
            strength, pipeline = self.augmenter.strength, self.settings.augment.pipeline
            reals = augment(reals, strength, inputs["augment_reals"], pipeline)
            shown_fakes = augment(fakes, strength, inputs["augment_fakes"], pipeline)
        return _Pass(
            due=due,
            inputs=inputs,
            styles=styles,
            fakes=fakes,
            shown_reals=reals,
            shown_fakes=shown_fakes,
        )

    def _discriminator_loss(self, r1_factor: Tensor, this: _Pass) -> tuple[Tensor, Stats]:
        reals = this.shown_reals.detach().requires_grad_(this.due.r1)
        fakes = this.shown_fakes.detach()
        if this.due.r1:  # Apart, so that the second derivative passes over the reals alone.
            real_logits, fake_logits = self.discriminator(reals), self.discriminator(fakes)
        else:
            real_logits, fake_logits = self.discriminator(torch.cat([reals, fakes])).chunk(2)
        loss = losses.discriminator_loss(real_logits, fake_logits)
        stats = {
            "discriminator_loss": loss,
            "real_logit": real_logits.mean(),
            "fake_logit": fake_logits.mean(),
            "real_sign": real_logits.sign().mean(),
        }
        if this.due.r1:
            stats["r1_penalty"] = losses.r1_penalty(real_logits, reals)
            weight = self.settings.gamma * self.settings.r1_interval * r1_factor
            loss = loss + weight * stats["r1_penalty"]
        return loss, stats

    def _generator_loss(self, this: _Pass) -> tuple[Tensor, Stats]:
        loss = losses.generator_loss(self.discriminator(this.shown_fakes))
        stats = {"generator_loss": loss}
        if this.due.path_length:
            lengths = losses.path_lengths(this.fakes, this.styles, this.inputs["path_noise"])
            penalty = (lengths - self.mean_path_length).square().mean()
            loss = loss + self.settings.pl_weight * self.settings.pl_interval * penalty
            stats |= {"path_length_penalty": penalty, "path_length": lengths.mean()}
        return loss, stats

    def _descend(
        self,
        optimiser: Adam,
        loss_of: Callable[[_Pass], tuple[Tensor, Stats]],
        passes: Iterable[_Pass],
        scale: float | Tensor,
    ) -> Stats:
        """One update on the mean loss over all passes of all ranks."""
        sums: list[Tensor] = []
        for this in passes:
            (loss, stats), weight = loss_of(this), len(this.fakes) / self.settings.batch
            gradients = torch.autograd.grad(
                weight * loss, optimiser.trained, materialize_grads=True
            )
            terms = [weight * torch.stack(list(stats.values())).detach(), *gradients]
            sums = list(map(torch.add, sums, terms)) if sums else terms
        means, *whole_gradients = self.ranks.add_up(sums)
        optimiser.update(whole_gradients, scale)
        return dict(zip(stats, means, strict=True))
