"""The weights of another run, for a new one to start from."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from qiren.dnnlib.console import log
from qiren.networks import storage
from qiren.networks.gan.config import MULTISCALE, DiscriminatorConfig, GeneratorConfig
from qiren.networks.gan.generator import build_generator, from_stored
from qiren.networks.gan.model_file import (
    generator_file,
    read_generator_or_checkpoint,
    stored_generator_config,
)
from qiren.networks.layers import copy_matching
from qiren.training.gan import upsampling
from qiren.training.gan.checkpoint import Checkpoint, read_latest
from qiren.training.gan.config import UpsamplingConfig
from qiren.training.gan.step import Gan


@dataclass(frozen=True, kw_only=True)
class FirstWeights:
    """The networks that a new run starts from.

    A model file has no discriminator. `state` is named as in a checkpoint. `kimg` is its run's
    length, and `anneal_from` and `upsampling` are that run's settings.
    """

    preset: str | None
    generator: GeneratorConfig
    discriminator: DiscriminatorConfig | None
    state: dict[str, Tensor]
    kimg: float = 0.0
    anneal_from: float = 0.0
    upsampling: UpsamplingConfig | None = None

    @classmethod
    def read(cls, path: Path) -> "FirstWeights":
        """The weights in a checkpoint, a model file or a run folder."""
        if path.is_dir() and (latest := read_latest(path)):
            return cls._of_checkpoint(latest)
        file = generator_file(path)
        with storage.loading(file):
            header, tensors = read_generator_or_checkpoint(file)
            if header["kind"] == storage.CHECKPOINT_KIND:
                return cls._of_checkpoint(Checkpoint.from_contents(header, tensors))
            training, generator = (
                header.get("training", {}),
                stored_generator_config(header, tensors),
            )
            copies = ("generator", "average")
            return cls(
                preset=training.get("preset"),
                generator=generator,
                discriminator=None,
                state={f"{copy}.{name}": x for copy in copies for name, x in tensors.items()},
                kimg=float(training.get("kimg", 0)),
                upsampling=UpsamplingConfig() if _upsamples(generator) else None,
            )

    @classmethod
    def _of_checkpoint(cls, checkpoint: Checkpoint) -> "FirstWeights":
        settings = checkpoint.plan.settings
        return cls(
            preset=checkpoint.plan.preset,
            generator=settings.generator,
            discriminator=settings.discriminator,
            state=checkpoint.state,
            kimg=checkpoint.images_seen / 1000,
            anneal_from=settings.anneal_from,
            upsampling=settings.upsampling if _upsamples(settings.generator) else None,
        )

    @property
    def highest_bandwidth(self) -> float:
        """The highest bandwidth of its circuits, less what rounding may have added."""
        gains = self.state.get("generator.frontend.linear.gain")
        return 0.0 if gains is None else 0.9999 * float(gains.abs().max())

    def keeps_its_gan(self, generator: GeneratorConfig) -> bool:
        """Whether its discriminator suits this generator, which may be for larger pictures."""
        same_side = generator.inr_resolution == self.generator.inr_resolution
        return self.discriminator is not None and same_side

    def restore(self, gan: Gan) -> None:
        """Give the networks these weights. A generator of larger pictures takes what it can."""
        for prefix, network in (("generator.", gan.generator), ("average.", gan.ema)):
            stored = from_stored(storage.with_prefix(self.state, prefix))
            if network.config.resolution > self.generator.resolution:
                smaller = storage.rebuild(partial(build_generator, self.generator), stored)
                network.grow_from(smaller.state_dict())
            else:
                _load(network, stored)
        if self.keeps_its_gan(gan.settings.generator):
            _load(gan.discriminator, storage.with_prefix(self.state, "discriminator."))
        elif self.discriminator:
            log.warning("The discriminator is for smaller pictures, so it starts anew.")
        if gan.upsampling:  # At a larger size, only its table of positions has another shape.
            stored = storage.with_prefix(self.state, upsampling.PREFIX)
            copy_matching(gan.upsampling.discriminator, stored)


def _upsamples(generator: GeneratorConfig) -> bool:
    return generator.architecture == MULTISCALE


def _load(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    storage.check_tensors(tensors, network.state_dict())
    network.load_state_dict(tensors)
