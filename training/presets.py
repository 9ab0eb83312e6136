"""The named recipes, and how flags override them."""

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qiren.dnnlib.errors import UserError
from qiren.networks.discriminators import DiscriminatorConfig
from qiren.networks.frontends import FRONTENDS, FrontendConfig
from qiren.networks.generator import GeneratorConfig
from qiren.quantum.circuit import Circuit
from qiren.training.augment import AugmentConfig
from qiren.training.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A recipe at 32 px. `frontends` holds the flags that suit each classical front end."""

    settings: Settings
    frontends: Mapping[str, Mapping[str, float]]
    snap: int = 50
    minutes: float | None = None


# The better of two trials each: see docs/results.md.
_WIDE_FRONTENDS = {
    "rff": {"bandwidth": 1.0},
    "lff": {"bandwidth": 1.0},
    "siren": {"bandwidth": 15.0},
    "tanh": {"bandwidth": 6.0},
    "relu": {"bandwidth": 3.0},
}

PRESETS = {
    "paper": Preset(
        settings=Settings(),
        frontends={
            "rff": {"frontend_width": 12},
            "lff": {"frontend_width": 12},
            "siren": {"bandwidth": 30.0},
        },
    ),
    "quick": Preset(
        settings=Settings(
            generator=GeneratorConfig(
                latent_size=128,
                mapping_layers=2,
                hidden=(48, 48, 48),
                frontend=FrontendConfig(width=64, bandwidth=2.2),
            ),
            discriminator=DiscriminatorConfig(name="light"),
            augment=AugmentConfig(mode="noaug"),
            kimg=None,
            batch=32,
            mirror=True,
            generator_rate=0.015,
            discriminator_rate=0.02,
            frontend_rate_scale=0.2,
            bandwidth_limit=1.2,  # Or some circuits drift up, and draw stripes and dots.
            adam_betas=(0.0, 0.99),
            gamma=0.1,
            mixing=0.0,
        ),
        frontends=_WIDE_FRONTENDS,
        snap=10,
        minutes=10.0,
    ),
    "quality": Preset(
        settings=Settings(
            generator=GeneratorConfig(
                mapping_layers=2,
                hidden=(128, 64, 64),
                frontend=FrontendConfig(width=128, bandwidth=2.0, circuit=Circuit(uploads=3)),
            ),
            mirror=True,
            generator_rate=0.0025,
            discriminator_rate=0.005,
            frontend_rate_scale=0.2,
            bandwidth_limit=1.2,
            adam_betas=(0.0, 0.99),
            gamma=0.1,
            mixing=0.0,
        ),
        frontends=_WIDE_FRONTENDS,
    ),
}

_CIRCUIT_FLAGS = tuple(field.name for field in dataclasses.fields(Circuit))
_SETTING_OF_FLAG = {
    "kimg": "kimg",
    "batch": "batch",
    "seed": "seed",
    "mirror": "mirror",
    "gamma": "gamma",
    "glr": "generator_rate",
    "dlr": "discriminator_rate",
    "frontend_lr_scale": "frontend_rate_scale",
    "bandwidth_limit": "bandwidth_limit",
    "pl_weight": "pl_weight",
    "mixing": "mixing",
    "ema_kimg": "ema_kimg",
    "aug": "augment.mode",
    "p": "augment.p",
    "target": "augment.target",
    "discriminator": "discriminator.name",
    "discriminator_width": "discriminator.width",
    "resolution": "generator.resolution",
    "latent_size": "generator.latent_size",
    "mapping_layers": "generator.mapping_layers",
    "hidden": "generator.hidden",
    "rank": "generator.rank",
    "activation": "generator.activation",
    "frontend": "generator.frontend.name",
    "frontend_width": "generator.frontend.width",
    "bandwidth": "generator.frontend.bandwidth",
    **{flag: f"generator.frontend.circuit.{flag}" for flag in _CIRCUIT_FLAGS},
}


def resolve(preset: Preset, flags: Mapping[str, Any]) -> Settings:
    """The preset's settings under the flags that the user gave, and those that follow from them."""
    implied: dict[str, Any] = {}
    if "frontend" in flags and flags["frontend"] != "qiren":
        # A preset's own values of these are tuned for circuits.
        implied |= {"bandwidth": 1.0, "frontend_lr_scale": 1.0, "bandwidth_limit": 0.0}
        implied |= preset.frontends.get(flags["frontend"], {})
    if "resolution" in flags:
        growth = flags["resolution"] / preset.settings.generator.resolution
        # R1's best weight grows with the number of pixels (Karras et al. 2020, ADA, appendix D).
        implied["gamma"] = preset.settings.gamma * growth**2
        # A denser grid has room for higher frequencies.
        implied.setdefault("bandwidth_limit", preset.settings.bandwidth_limit * max(growth, 1))

    changes = {_SETTING_OF_FLAG[flag]: value for flag, value in {**implied, **flags}.items()}
    settings = _replace_nested(preset.settings, changes)
    _refuse_idle_flags(settings, flags)
    return settings


def value_of_flag(settings: Settings, flag: str) -> Any:
    return operator.attrgetter(_SETTING_OF_FLAG[flag])(settings)


def part_of_flag(flag: str) -> str:
    """The field of Settings in which a flag's value lies."""
    return _SETTING_OF_FLAG[flag].partition(".")[0]


def _replace_nested(config: Any, changes: Mapping[str, Any]) -> Any:
    """dataclasses.replace with dotted names. Each level is checked once, with all its changes."""
    direct: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    for path, value in changes.items():
        field, _, rest = path.partition(".")
        if rest:
            nested[field][rest] = value
        else:
            direct[field] = value
    for field, inner in nested.items():
        direct[field] = _replace_nested(getattr(config, field), inner)
    return dataclasses.replace(config, **direct)


def _refuse_idle_flags(settings: Settings, flags: Mapping[str, Any]) -> None:
    """A flag that does nothing would leave the user wrong about what was trained."""
    frontend, mode = settings.generator.frontend.name, settings.augment.mode
    for flag in _CIRCUIT_FLAGS:
        if flag in flags and not FRONTENDS[frontend].uses_circuit:
            raise UserError(f"--{flag} describes a circuit, and front end {frontend} has none")
    if settings.bandwidth_limit and frontend != "qiren":
        raise UserError(f"--bandwidth-limit is for front end qiren, not {frontend}")
    for flag, needed in (("p", "fixed"), ("target", "ada")):
        if flag in flags and mode != needed:
            raise UserError(f"--{flag} needs --aug {needed}")
    if mode == "fixed" and "p" not in flags:
        raise UserError("--aug fixed needs its strength, --p")
