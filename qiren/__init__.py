"""GANs whose generator is an implicit neural representation with a quantum front end.

These names and the command line are the public interface. They load on first use, which keeps
`import qiren` and `qiren --help` free of torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from qiren.dnnlib.version import __version__ as __version__

if TYPE_CHECKING:
    from qiren.api.autoencoder import Autoencoder, load_autoencoder
    from qiren.api.fit import Fit, load_fit
    from qiren.api.generator import Generator, Projection, load, load_projection
    from qiren.cli import main
    from qiren.dnnlib.errors import UserError
    from qiren.networks.gan.frontends import Frontend, register_frontend
    from qiren.quantum.layer import ReuploadingCircuit
    from qiren.quantum.quanvolution.layer import Quanvolution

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
    "Autoencoder": "qiren.api.autoencoder",
    "Fit": "qiren.api.fit",
    "Frontend": "qiren.networks.gan.frontends",
    "Generator": "qiren.api.generator",
    "Projection": "qiren.api.generator",
    "Quanvolution": "qiren.quantum.quanvolution.layer",
    "ReuploadingCircuit": "qiren.quantum.layer",
    "UserError": "qiren.dnnlib.errors",
    "load": "qiren.api.generator",
    "load_autoencoder": "qiren.api.autoencoder",
    "load_fit": "qiren.api.fit",
    "load_projection": "qiren.api.generator",
    "main": "qiren.cli",
    "register_frontend": "qiren.networks.gan.frontends",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qiren' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
