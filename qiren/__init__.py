"""GANs whose generator is an implicit neural representation with a quantum front end.

These names and the command line are the public interface. They load on first use, which keeps
`import qiren` and `qiren --help` free of torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qiren.api import Generator, Projection, load, load_projection
    from qiren.cli import main
    from qiren.dnnlib.errors import UserError
    from qiren.fits import Fit, load_fit
    from qiren.networks.frontends import Frontend, register_frontend
    from qiren.quantum.layer import ReuploadingCircuit

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "Frontend",
    "Generator",
    "Projection",
    "ReuploadingCircuit",
    "UserError",
    "load",
    "load_fit",
    "load_projection",
    "main",
    "register_frontend",
]

_HOMES = {
    "Fit": "qiren.fits",
    "Frontend": "qiren.networks.frontends",
    "Generator": "qiren.api",
    "Projection": "qiren.api",
    "ReuploadingCircuit": "qiren.quantum.layer",
    "UserError": "qiren.dnnlib.errors",
    "load": "qiren.api",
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
