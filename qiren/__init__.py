"""GANs whose generator is an implicit neural representation with a quantum front end.

These names and the command line are the public interface. They load on first use, which keeps
`import qiren` and `qiren --help` free of torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from qiren.dnnlib.version import __version__ as __version__

if TYPE_CHECKING:
    from qiren.api.autoencoder import Autoencoder, autoencode, load_autoencoder
    from qiren.api.evaluation import evaluate
    from qiren.api.fit import Fit, fit, load_fit
    from qiren.api.generator import Generator, load, load_projection
    from qiren.api.projection import Projection
    from qiren.api.run import Run, load_run, train
    from qiren.cli import main
    from qiren.dnnlib.config import setting
    from qiren.dnnlib.errors import UserError
    from qiren.networks.gan.discriminators import Discriminator, register_discriminator
    from qiren.networks.gan.frontends import Frontend, register_frontend
    from qiren.networks.gan.generator import GeneratorModule, register_generator
    from qiren.networks.signal.hybrid import HybridLayer, freeze_statistics
    from qiren.quantum.layer import ReuploadingCircuit
    from qiren.quantum.quanvolution.layer import Quanvolution
    from qiren.training.gan.loss import Loss, gradient_penalty, register_loss

__all__ = [
    "Autoencoder",
    "Discriminator",
    "Fit",
    "Frontend",
    "Generator",
    "GeneratorModule",
    "HybridLayer",
    "Loss",
    "Projection",
    "Quanvolution",
    "ReuploadingCircuit",
    "Run",
    "UserError",
    "autoencode",
    "evaluate",
    "fit",
    "freeze_statistics",
    "gradient_penalty",
    "load",
    "load_autoencoder",
    "load_fit",
    "load_projection",
    "load_run",
    "main",
    "register_discriminator",
    "register_frontend",
    "register_generator",
    "register_loss",
    "setting",
    "train",
]

_HOMES = {
    "qiren.api.autoencoder": ("Autoencoder", "autoencode", "load_autoencoder"),
    "qiren.api.evaluation": ("evaluate",),
    "qiren.api.fit": ("Fit", "fit", "load_fit"),
    "qiren.api.generator": ("Generator", "load", "load_projection"),
    "qiren.api.projection": ("Projection",),
    "qiren.api.run": ("Run", "load_run", "train"),
    "qiren.cli": ("main",),
    "qiren.dnnlib.config": ("setting",),
    "qiren.dnnlib.errors": ("UserError",),
    "qiren.networks.gan.discriminators": ("Discriminator", "register_discriminator"),
    "qiren.networks.gan.frontends": ("Frontend", "register_frontend"),
    "qiren.networks.gan.generator": ("GeneratorModule", "register_generator"),
    "qiren.networks.signal.hybrid": ("HybridLayer", "freeze_statistics"),
    "qiren.quantum.layer": ("ReuploadingCircuit",),
    "qiren.quantum.quanvolution.layer": ("Quanvolution",),
    "qiren.training.gan.loss": ("Loss", "gradient_penalty", "register_loss"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module 'qiren' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
