"""The state of a GAN in training, and one step of it."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError
from qiren.networks.gan.batch_norm import BatchNormGenerator
from qiren.networks.gan.classes import classes_of_seeds
from qiren.networks.gan.discriminators import (
    DiscriminatorInputs,
    build_discriminator,
    deviation_group,
)
from qiren.networks.gan.frontends import AngleFrontend, QuantumFrontend
from qiren.networks.gan.generator import GeneratorModule, build_generator, one_hot
from qiren.networks.gan.inr_generator import InrGenerator
from qiren.networks.gan.multiscale import MultiscaleGenerator
from qiren.torch_utils.capturing import Capturer, Step, restoring
from qiren.torch_utils.devices import check_shape, seeded, send
from qiren.torch_utils.distributed import Ranks, exchanging
from qiren.training.adam import Adam
from qiren.training.gan import upsampling
from qiren.training.gan.augment import Augmenter, augment
from qiren.training.gan.batch_split import passes_of_rank
from qiren.training.gan.config import LOSSES, Settings
from qiren.training.gan.draws import Lookahead, draw_step, real_images, shot_seed
from qiren.training.gan.loss import Batch, Due, Stats
from qiren.training.gan.schedule import step_factors, upsampling_factors
from qiren.training.gan.upsampling import Upsampling
from qiren.training.soap import Soap, refresh_is_due

_ALONE = Ranks()
_PICTURES_FOR_STATISTICS = 512

Inputs = dict[str, Tensor]
_Pass = TypeVar("_Pass")


class Gan:
    """The networks, their optimisers and the loss. Every rank has the same ones.

    `share` is this rank's places in each batch. `dtype` is that of the discriminator's hidden
    layers, SOAP's products, the INR's gradients and an upsampler's layers. `measured` are the front
    ends that draw shots.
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
        inputs = DiscriminatorInputs(
            config.inr_resolution, config.channels, group, dtype, len(config.classes)
        )
        # Built on the CPU, so that a seed starts every device from the same weights.
        with seeded(settings.seed, torch.device("cpu")):
            self.discriminator = build_discriminator(settings.discriminator, inputs).to(device)
            self.generator = build_generator(config).to(device)
            self.loss = LOSSES.find(settings.loss.name)(settings).to(device)
            self.ema = copy.deepcopy(self.generator).requires_grad_(False)
            self.upsampling, styled = None, cast(nn.Module, self.generator)
            if isinstance(self.generator, MultiscaleGenerator):
                assert isinstance(self.ema, MultiscaleGenerator)
                self.upsampling = Upsampling(settings, self.generator, self.ema, dtype)
                self.loss.intervals[upsampling.R1] = upsampling.R1_INTERVAL
                parts_of_inr = dict(self.generator.named_children())
                del parts_of_inr["upsampler"]
                styled = nn.ModuleDict(parts_of_inr)
        if any(parameter.requires_grad for parameter in self.loss.parameters()):
            raise UserError("a loss's parameters are not trained; put them in a network")
        scales = self.generator.lr_scales()
        if isinstance(self.generator, InrGenerator):
            self.generator.bf16_gradients = dtype == torch.bfloat16
            scales = {"frontend": settings.frontend_lr_scale} | scales
        own_lrs = {part: settings.glr * scale for part, scale in scales.items()}
        kind = partial(Soap, dtype=dtype) if settings.optimizer == "soap" else Adam
        self.generator_optimiser = kind(styled, settings.adam_betas, settings.glr, own_lrs)
        self.discriminator_optimiser = kind(self.discriminator, settings.adam_betas, settings.dlr)
        self.augmenter = Augmenter(settings.augment, device)
        self.images_seen = 0
        circuits = (x for x in self.generator.modules() if isinstance(x, QuantumFrontend))
        self.measured = [frontend for frontend in circuits if frontend.circuit.shots]
        self._graphs: dict[Due, Step] = {}
        self._refresh_graph: Step | None = None
        self._lookahead = Lookahead(settings) if device.type == "cuda" else None

    def state(self) -> dict[str, Tensor]:
        """The live tensors. With the settings and `images_seen`, they decide all later steps."""
        return {
            **self.generator.stored_tensors("generator."),
            **self.ema.stored_tensors("average."),
            **self.discriminator.state_dict(prefix="discriminator."),
            "augment.strength": self.augmenter.strength,
            "augment.sign_sum": self.augmenter.sign_sum,
            **self.loss.state_dict(),
            **self.generator_optimiser.state("adam.generator."),
            **self.discriminator_optimiser.state("adam.discriminator."),
            **(self.upsampling.state() if self.upsampling else {}),
        }

    def step(self, pictures: Tensor, labels: Tensor | None = None) -> Stats:
        """Update D, G and the EMA from this rank's (count, size, size, channels) uint8 reals.

        Each fake takes the class of the real picture in its place. Returns the whole batch's
        statistics as scalars on the device: nothing here waits for it.
        """
        due = self.loss.due(self.images_seen // self.settings.batch)
        inputs = self._inputs(due, pictures, labels)
        for place, frontend in enumerate(self.measured):
            frontend.shot_seed = shot_seed(self.settings, self.images_seen, place)
        with exchanging():
            stats = self._step_of(due)(inputs)
        self.images_seen += self.settings.batch
        if refresh_is_due(self.images_seen // self.settings.batch):
            self.refresh_preconditioners()
        return stats

    def compile(self) -> None:
        """From now on, run each kind of step as one graph. All ranks must call this together."""
        from qiren.torch_utils.compiling import compile_step  # Importing it takes seconds.

        self._graphs = {
            due: compile_step(partial(self._advance, due), example, self.state().values())
            for due, example in self._examples()
        }

    def capture(self, streams: int) -> None:
        """From now on, have the GPU replay each kind of step. This is for a rank on its own."""
        state = self.state().values()
        capturer, graphs = Capturer(self.device, state), {}
        with restoring(state):
            for due, example in self._examples():
                step = self._step_of(due)
                graphs[due] = capturer.capture(step, example, None if self._graphs else streams)
            self._graphs = graphs
            if self._preconditioned:
                graphs[due](example)  # So that there are covariances to check a refresh on.
                self._refresh_graph = capturer.capture(self._refresh, {}, streams)

    def mixed_styles(
        self,
        latents: Tensor,
        mixing: Tensor | None,
        c: Tensor | None = None,
        generator: GeneratorModule | None = None,
    ) -> Tensor:
        """The styles, (pictures, num_ws, w_dim). A mixed picture changes its w at some layer."""
        layers = self.generator.num_ws
        c = None if c is None else c.repeat_interleave(latents.shape[1], dim=0)
        w = (generator or self.generator).mapping.style(latents.flatten(0, 1), c)
        if mixing is None:
            return w.expand(layers, -1, -1).transpose(0, 1)
        first, second = w.view(latents.shape).unbind(1)
        mixed, last_of_first = mixing[:, :1] < self.settings.mixing, mixing[:, 1:] * (layers - 1)
        layer = torch.arange(layers, device=self.device)[:, None, None]
        return torch.where(mixed & (layer > last_of_first.floor()), second, first).transpose(0, 1)

    @torch.no_grad()
    def update_ema(self, weight: Tensor) -> None:
        for old, new in zip(self.ema.parameters(), self.generator.parameters(), strict=True):
            old.lerp_(new, weight)

    @torch.no_grad()
    def measure_average(self) -> None:
        """Give the averaged generator the statistics of its present weights, to sample with."""
        self.ema.mapping.update_w_avg()
        if isinstance(self.ema, BatchNormGenerator):
            # Styles are mixed as in training, since its statistics are what the weights suit.
            drawn = draw_step(replace(self.settings, batch=_PICTURES_FOR_STATISTICS), 0, False)
            inputs, c = {name: x.to(self.device) for name, x in drawn.items()}, None
            if self.ema.c_dim:
                labels = classes_of_seeds(self.ema.config, range(_PICTURES_FOR_STATISTICS))
                c = one_hot(torch.tensor(labels, device=self.device), self.ema.c_dim)
            ws = self.mixed_styles(inputs["latents"], inputs.get("mixing"), c, self.ema)
            self.ema.freeze_statistics(ws)

    def refresh_preconditioners(self) -> None:
        (self._refresh_graph or self._refresh)({})

    @property
    def _preconditioned(self) -> list[Soap]:
        optimisers = [self.generator_optimiser, self.discriminator_optimiser]
        if self.upsampling:
            optimisers += [self.upsampling.optimiser, self.upsampling.discriminator_optimiser]
        return [x for x in optimisers if isinstance(x, Soap) and x.has_bases]

    def _refresh(self, _: Inputs) -> Stats:
        for optimiser in self._preconditioned:
            # Eigenvectors amplify rounding, and so would set unlike machines apart.
            self.ranks.broadcast(optimiser.refresh())
        return {}

    def _step_of(self, due: Due) -> Step:
        return self._graphs.get(due) or partial(self._advance, due)

    def _examples(self) -> Iterator[tuple[Due, Inputs]]:
        """Each kind of step, and inputs for it with random pictures."""
        config, random = self.settings.generator, torch.Generator().manual_seed(0)
        shape = (self.share.stop - self.share.start, *[config.resolution] * 2, config.channels)
        pictures = torch.randint(256, shape, dtype=torch.uint8, generator=random)
        labels = torch.zeros(len(pictures), dtype=torch.int64) if config.cond else None
        for due in dict.fromkeys(self.loss.cycle()):
            yield due, self._inputs(due, pictures, labels)

    def _inputs(self, due: Due, pictures: Tensor, labels: Tensor | None) -> Inputs:
        if self._lookahead and not self.settings.pl_weight:
            draws = self._lookahead.draw(self.images_seen)
        else:
            draws = draw_step(self.settings, self.images_seen, "path_length" in due)
        inputs = {name: numbers[self.share] for name, numbers in draws.items()}
        factors = step_factors(self.settings, self.images_seen)
        if self.upsampling:
            factors = torch.cat([factors, upsampling_factors(self.settings, self.images_seen)])
        inputs |= {"pictures": pictures.contiguous(), "factors": factors}
        inputs |= {} if labels is None else {"labels": labels}
        return {name: send(tensor, self.device) for name, tensor in inputs.items()}

    def _advance(self, due: Due, inputs: Inputs) -> Stats:
        """All that runs on the device. What differs between steps of one `due` is in `inputs`."""
        ema_weight, adjust_augmentation, lr_factor, r1_factor, *later = inputs["factors"]
        rows = {name: x.split(self.pass_size) for name, x in inputs.items() if name != "factors"}
        parts = [dict(zip(rows, part, strict=True)) for part in zip(*rows.values(), strict=True)]
        # A rate that never changes stays in double precision, as stored runs have it.
        scale = lr_factor if self.settings.warmup_kimg or self.settings.anneal_kimg else 1.0
        players = [
            (self.discriminator_optimiser, self.loss.for_discriminator),
            (self.generator_optimiser, self.loss.for_generator),
        ]
        stats = self._play(players, partial(self._forward, due, r1_factor), parts, scale)
        if own := self.upsampling:
            own_scale, adversarial = later
            own_players = [
                (own.discriminator_optimiser, own.for_discriminator),
                (own.optimiser, own.for_upsampler),
            ]
            stats |= self._play(own_players, partial(own.pairs, due, adversarial), parts, own_scale)

        with torch.no_grad():
            if limit := self.settings.highest_bandwidth:
                assert isinstance(self.generator.frontend, AngleFrontend)
                self.generator.frontend.limit_bandwidth(limit)
            self.generator.after_update()
            self.loss.after_step(stats)
        self.augmenter.observe(stats["real_sign"], self.settings.batch, adjust_augmentation)
        self.update_ema(ema_weight)
        return stats | {"augment_p": self.augmenter.strength.clone()}

    def _forward(self, due: Due, r1_factor: Tensor, inputs: Inputs) -> Batch:
        reals = real_images(inputs)
        c = one_hot(inputs["labels"], self.generator.c_dim) if self.generator.c_dim else None
        ws = self.mixed_styles(inputs["latents"], inputs.get("mixing"), c)
        fakes = drawn = self.generator.fakes(ws, inputs.get("layer_noise"))
        reals = self.as_judged(reals)
        check_shape("the generator's images", drawn, *reals.shape)
        if self.settings.augment.mode != "noaug":
            strength, pipeline = self.augmenter.strength, self.settings.augment.pipeline
            reals = augment(reals, strength, inputs["augment_reals"], pipeline)
            fakes = augment(drawn, strength, inputs["augment_fakes"], pipeline)
        return Batch(
            due=due,
            reals=reals,
            fakes=fakes,
            judge=partial(self.judge, c),
            ws=ws,
            drawn=drawn,
            inputs=inputs,
            r1_factor=r1_factor,
        )

    def judge(self, c: Tensor | None, images: Tensor) -> Tensor:
        """The logits of a pass's reals or fakes, or of several such sets one after another."""
        classes = [] if c is None else [c.repeat(len(images) // len(c), 1)]
        logits = self.discriminator(images, *classes)
        check_shape("the discriminator's logits", logits, len(images))
        return logits

    def as_judged(self, reals: Tensor) -> Tensor:
        """Real images at the size that the discriminator takes."""
        return self.upsampling.reduced(reals) if self.upsampling else reals

    def _play(
        self,
        players: Sequence[tuple[Adam, Callable[[_Pass], tuple[Tensor, Stats]]]],
        forward: Callable[[Inputs], _Pass],
        parts: Sequence[Inputs],
        scale: float | Tensor,
    ) -> Stats:
        """Update a discriminator and then what it judges. Each is an optimiser and its loss."""
        first: Iterable[_Pass]
        second: Iterable[_Pass]
        if len(parts) == 1:
            # One run of the generator, and so of the circuits, serves both updates.
            first = second = [forward(parts[0])]
        else:
            # Made as they are needed, so that only one is in memory.
            first, second = map(torch.no_grad()(forward), parts), map(forward, parts)
        weights = [len(part["pictures"]) / self.settings.batch for part in parts]
        stats = self._descend(*players[0], zip(first, weights, strict=True), scale)
        return stats | self._descend(*players[1], zip(second, weights, strict=True), scale)

    def _descend(
        self,
        optimiser: Adam,
        loss_of: Callable[[_Pass], tuple[Tensor, Stats]],
        passes: Iterable[tuple[_Pass, float]],
        scale: float | Tensor,
    ) -> Stats:
        """One update on the mean loss over all passes of all ranks, each with its share."""
        sums: list[Tensor] = []
        for batch, weight in passes:
            loss, stats = loss_of(batch)
            for name, value in (stats | {"the total": loss}).items():
                check_shape(f"{name} of the {self.settings.loss.name} loss, a mean,", value)
            gradients = torch.autograd.grad(
                weight * loss, optimiser.trained, materialize_grads=True
            )
            terms = [weight * torch.stack(list(stats.values())).detach(), *gradients]
            sums = list(map(torch.add, sums, terms)) if sums else terms
        means, *whole_gradients = self.ranks.all_reduce(sums)
        optimiser.update(whole_gradients, scale)
        return dict(zip(stats, means, strict=True))
