"""The weights of another run, for a new one to start from."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from qiren.dnnlib.console import log
from qiren.networks import storage
from qiren.networks.gan.config import DiscriminatorConfig, GeneratorConfig
from qiren.networks.gan.generator import build_generator, from_stored
from qiren.networks.gan.model_file import (
    generator_file,
    read_generator_or_checkpoint,
    stored_generator_config,
)
from qiren.training.gan import upsampling
from qiren.training.gan.checkpoint import Checkpoint, read_latest
from qiren.training.gan.step import Gan


@dataclass(frozen=True, kw_only=True)
class FirstWeights:
    """The networks that a new run starts from.

    A model file has no discriminator. `state` is named as in a checkpoint.
    """

    preset: str | None
    generator: GeneratorConfig
    discriminator: DiscriminatorConfig | None
    state: dict[str, Tensor]
    annealed_kimg: float = 0.0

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
            copies = ("generator", "average")
            return cls(
                preset=header.get("training", {}).get("preset"),
                generator=stored_generator_config(header, tensors),
                discriminator=None,
                state={f"{copy}.{name}": x for copy in copies for name, x in tensors.items()},
            )

    @classmethod
    def _of_checkpoint(cls, checkpoint: Checkpoint) -> "FirstWeights":
        settings = checkpoint.plan.settings
        return cls(
            preset=checkpoint.plan.preset,
            generator=settings.generator,
            discriminator=settings.discriminator,
            state=checkpoint.state,
            annealed_kimg=settings.anneal_from + checkpoint.images_seen / 1000,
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
        if gan.upsampling and (stored := storage.with_prefix(self.state, upsampling.PREFIX)):
            own = gan.upsampling.discriminator
            if all(x.shape == stored.get(name, x).shape for name, x in own.state_dict().items()):
                _load(own, stored)


def _load(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    storage.check_tensors(tensors, network.state_dict())
    network.load_state_dict(tensors)
