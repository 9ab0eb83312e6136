"""GANs whose generator is an implicit neural representation with a quantum front end.

These names and the command line are the public interface. They load on first use, which keeps
`import qiren` and `qiren --help` free of torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qiren.api import Generator, Projection, load, load_projection
    from qiren.autoencoders import Autoencoder, load_autoencoder
    from qiren.cli import main
    from qiren.dnnlib.errors import UserError
    from qiren.fits import Fit, load_fit
    from qiren.networks.frontends import Frontend, register_frontend
    from qiren.quantum.layer import ReuploadingCircuit
    from qiren.quantum.quanvolution import Quanvolution

__version__ = "0.1.0"
__all__ = [
    "Autoencoder",
    "Fit",
    "Frontend",
    "Generator",
    "Projection",
    "Quanvolution",
    "ReuploadingCircuit",
    "UserError",
    "load",
    "load_autoencoder",
    "load_fit",
    "load_projection",
    "main",
    "register_frontend",
]

_HOMES = {
    "Autoencoder": "qiren.autoencoders",
    "Fit": "qiren.fits",
    "Frontend": "qiren.networks.frontends",
    "Generator": "qiren.api",
    "Projection": "qiren.api",
    "Quanvolution": "qiren.quantum.quanvolution",
    "ReuploadingCircuit": "qiren.quantum.layer",
    "UserError": "qiren.dnnlib.errors",
    "load": "qiren.api",
    "load_autoencoder": "qiren.autoencoders",
    "load_fit": "qiren.fits",
    "load_projection": "qiren.api",
    "main": "qiren.cli",
    "register_frontend": "qiren.networks.frontends",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qiren' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
