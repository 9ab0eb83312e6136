"""The weights of another run, for a new one to start from."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor

from qiren.dnnlib.console import log
from qiren.networks import storage
from qiren.networks.gan.config import DiscriminatorConfig, GeneratorConfig, MultiscaleConfig
from qiren.networks.gan.generator import build_generator, from_stored
from qiren.networks.gan.model_file import (
    generator_file,
    read_generator_or_checkpoint,
    stored_generator_config,
)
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
        )

    @property
    def highest_bandwidth(self) -> float:
        """The highest bandwidth of its circuits, less what rounding may have added."""
        if isinstance(self.generator, MultiscaleConfig):  # In the terms of its coarsest level.
            starts = [x.bandwidth for x in self.generator.frontends]
            scales = {f"frontend.{i}": starts[0] / x for i, x in enumerate(starts)}
        else:
            scales = {"frontend": 1.0}
        gains = ((self.state.get(f"generator.{x}.linear.gain"), y) for x, y in scales.items())
        return max(0.0 if x is None else 0.9999 * y * float(x.abs().max()) for x, y in gains)

    def restore(self, gan: Gan) -> None:
        """Give the networks these weights. Those for larger pictures take over what they can."""
        grows = gan.settings.generator.resolution > self.generator.resolution
        for prefix, network in (("generator.", gan.generator), ("average.", gan.ema)):
            stored = from_stored(storage.with_prefix(self.state, prefix))
            smaller = storage.rebuild(partial(build_generator, self.generator), stored)
            if grows:
                network.grow_from(smaller.state_dict())
            else:
                network.load_state_dict(stored)
        if not self.discriminator:
            return
        stored = storage.with_prefix(self.state, "discriminator.")
        if not grows:
            storage.check_tensors(stored, gan.discriminator.state_dict())
            gan.discriminator.load_state_dict(stored)
        elif not gan.discriminator.grow_from(stored):
            log.warning("This discriminator cannot grow to that size, so it starts anew.")
