"""The weights of another run, for a new one to start from."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from qiren.networks import storage
from qiren.networks.gan.config import DiscriminatorConfig, GeneratorConfig
from qiren.networks.gan.generator import from_stored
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
        gains = self.state.get("generator.frontend.linear.gain")
        return 0.0 if gains is None else 0.9999 * float(gains.abs().max())

    def restore(self, gan: Gan) -> None:
        networks = {"generator.": gan.generator, "average.": gan.ema}
        others = {"discriminator.": gan.discriminator} if self.discriminator else {}
        for prefix, network in {**networks, **others}.items():
            stored = from_stored(storage.with_prefix(self.state, prefix))
            storage.check_tensors(stored, network.state_dict())
            network.load_state_dict(stored)
