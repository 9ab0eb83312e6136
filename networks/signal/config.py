"""The settings of a model that fits one signal. It imports no torch."""

import math
from dataclasses import MISSING

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.errors import UserError, check_integer
from qiren.dnnlib.media.layout import Layout
from qiren.quantum.circuit import Circuit

_MODELS = ("qiren", "pure", "siren", "finer", "wire", "relu", "tanh", "rff", "lff")
_MAX_WIDTH = 2048


class SignalConfig(Config):
    """The settings of the model. Only those with circuits have a `circuit`, or noise."""

    name: str = setting(
        MISSING,
        "The network; pure is one circuit alone.  [default: qiren]",
        flag="model",
        choices=_MODELS,
    )
    layout: Layout
    depth: int = setting(MISSING, "Layers before the output.  [default: 3 or 7]", 1, 16)
    width: int = setting(MISSING, "Units in a classical layer.  [default: 10]")
    bandwidth: float = setting(
        MISSING, "Scale of the first frequencies.  [default: tuned]", 1e-3, 1e7
    )
    gain: float = setting(1.0, "Scale of later layers' inputs.  [default: tuned]", 1e-3, 1e3)
    normalisation: str = setting(
        "batch", "BatchNorm or not.  [default: batch]", choices=("batch", "none")
    )
    circuit: Circuit | None = None
    noise: float = setting(0.0, "Largest RX angle before measuring.  [default: 0]", 0, math.tau)

    @property
    def is_new(self) -> bool:
        """Whether it has what format 1 of the model files lacks."""
        noisy = self.circuit is not None and self.circuit.is_new
        return noisy or self.name in ("finer", "wire") or not self.layout.is_classic

    def check(self) -> None:
        check_integer("circuits x qubits" if self.circuit else "width", self.width, 1, _MAX_WIDTH)
        if (self.circuit is None) == (self.name in ("qiren", "pure")):
            raise UserError(f"a {self.name} model cannot have the circuit {self.circuit}")
        if self.circuit:
            self.circuit.check_entangles()
        if self.name in ("rff", "lff") and self.width % 2:
            raise UserError(f"{self.name} pairs sines with cosines, so its width must be even")
        needed = max(len(self.layout.size), self.layout.channels)
        if self.name == "pure" and self.width < needed:
            raise UserError(f"a pure circuit needs at least {needed} qubits for this signal")
