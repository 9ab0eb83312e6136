"""The settings of an autoencoder's training, and what a user may ask of it. It imports no torch."""

import math

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.data.reading import ALL, Reading
from qiren.dnnlib.flags import OnDevice, Overwriting, declared_flags
from qiren.networks.autoencoder.config import AutoencoderConfig


class AutoencoderSettings(Config):
    """The settings of training. The model's seed also decides the order of the pictures."""

    model: AutoencoderConfig = setting(AutoencoderConfig)
    epochs: int = setting(20, "Passes through the data.  [default: 20]", 1, 10**6)
    batch: int = setting(64, "Pictures in each step.  [default: 64]", 4, 2**16)
    lr: float = setting(0.002, "Learning rate.  [default: 0.002]", 0, 10, stored_as="rate")

    def steps(self, pictures: int) -> int:
        return self.epochs * math.ceil(pictures / self.batch)


class AutoencoderRequest(Overwriting, OnDevice):
    """The flags of an autoencoder's training beside its settings."""

    precompute: bool | None = setting(
        None,
        "When a fixed first layer runs.  [default: ahead, if its features take up to 2 GiB]",
        switch="on_demand",
    )
    reading: Reading = Reading(split=ALL)  # A test split is what is held out.


AUTOENCODER_FLAGS = declared_flags(AutoencoderSettings, AutoencoderRequest)
del AUTOENCODER_FLAGS["split"]
