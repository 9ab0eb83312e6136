"""The settings of an autoencoder. It imports no torch."""

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.errors import MAX_SEED, UserError
from qiren.quantum.quanvolution import MAX_LAYERS

ENCODERS = ("quantum", "classical", "random")
PATCH = 4


class AutoencoderConfig(Config):
    """The settings of the network. The data decide `channels`."""

    encoder: str = setting(
        "quantum",
        "The first layer: a fixed circuit, a trained convolution or a fixed one.  "
        "[default: quantum]",
        choices=ENCODERS,
    )
    latent: int = setting(2, "Size of the latent, up to 1024.  [default: 2]", 1, 1024)
    resolution: int = setting(
        32,
        "A multiple of 4, up to 128.  [default: that of most pictures, or 32 if it is above 64]",
        2 * PATCH,
        128,
    )
    channels: int = 1
    layers: int = setting(1, "Layers of the circuit.  [default: 1]", 1, MAX_LAYERS)
    seed: int = setting(0, "Decides circuit, weights and order.  [default: 0]", 0, MAX_SEED)

    def check(self) -> None:
        if self.resolution % PATCH:
            raise UserError(f"resolution must be a multiple of {PATCH}, not {self.resolution}")
        if self.channels not in (1, 3):
            raise UserError(f"channels must be 1 or 3, not {self.channels!r}")
