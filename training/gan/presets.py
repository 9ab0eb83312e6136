"""The named recipes, and how flags override them."""

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qiren.dnnlib.errors import UserError
from qiren.networks.gan.architectures import AnyConfig
from qiren.networks.gan.discriminators import DiscriminatorConfig
from qiren.networks.gan.frontends import FRONTENDS, FrontendConfig, has_angles
from qiren.networks.gan.inr_generator import GeneratorConfig
from qiren.networks.gan.stylegan2 import STYLEGAN2, ConvConfig
from qiren.quantum.circuit import Circuit
from qiren.quantum.wiring import well_wired
from qiren.training.gan.augment import AugmentConfig
from qiren.training.gan.config import Settings


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A recipe at 32 px. `frontends` holds the flags that suit each classical front end, and
    `convolutional` those that suit stylegan2.
    """

    settings: Settings
    frontends: Mapping[str, Mapping[str, float]]
    convolutional: Mapping[str, float] = dataclasses.field(default_factory=dict)
    snap: int = 50
    minutes: float | None = None


# Like the circuits' own, these come from the trials of Table 2: see docs/results.md.
_WIDE_FRONTENDS = {
    "rff": {"bandwidth": 1.0},
    "lff": {"bandwidth": 0.25},
    "siren": {"bandwidth": 7.5},
    "tanh": {"bandwidth": 3.0, "frontend_lr_scale": 0.25},
    "relu": {"bandwidth": 1.5, "frontend_lr_scale": 0.25},
}

_DEEP_INR = GeneratorConfig(
    latent_size=96,
    mapping_layers=2,
    mapping_rate=0.03,
    hidden=(48,) * 8,
    frontend=FrontendConfig(width=64, bandwidth=2.2),
)
_QUICK = Settings(
    generator=_DEEP_INR,
    discriminator=DiscriminatorConfig(name="light", width=192),
    augment=AugmentConfig(pipeline="jitter", ramp_kimg=50.0),
    kimg=None,
    batch=64,
    optimizer="soap",
    generator_rate=0.03,
    discriminator_rate=0.048,
    frontend_rate_scale=0.15,
    bandwidth_limit=1.2,  # Or some circuits drift up, and draw stripes and dots.
    adam_betas=(0.0, 0.95),
    gamma=0.15,
    r1_interval=8,
    warmup_kimg=2.0,
    anneal_kimg=60.0,
    least_rate_factor=0.3,  # At lower rates, faces lose structure again.
    mixing=0.0,
    ema_kimg=500.0,
    ema_ramp=0.1,
    held_out=128,
)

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
        settings=_QUICK,
        frontends=_WIDE_FRONTENDS,
        convolutional={"glr": 0.005},
        snap=10,
        minutes=10.0,
    ),
    "quality": Preset(
        settings=dataclasses.replace(
            _QUICK,
            generator=dataclasses.replace(
                _DEEP_INR,
                hidden=(64,) * 8,
                latent_size=112,
                frontend=FrontendConfig(width=128, bandwidth=2.0, circuit=Circuit(uploads=3)),
            ),
            discriminator=DiscriminatorConfig(name="light", width=384),
            kimg=6048.0,
            generator_rate=0.022,  # At quick's rates, networks this wide lurch at the start.
            discriminator_rate=0.03,
            warmup_kimg=4.0,
            anneal_kimg=200.0,
        ),
        frontends=_WIDE_FRONTENDS,
        convolutional={"glr": 0.005},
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
    "optimizer": "optimizer",
    "warmup_kimg": "warmup_kimg",
    "anneal_kimg": "anneal_kimg",
    "held_out": "held_out",
    "aug": "augment.mode",
    "augpipe": "augment.pipeline",
    "p": "augment.p",
    "target": "augment.target",
    "discriminator": "discriminator.name",
    "discriminator_width": "discriminator.width",
    "generator": "generator.architecture",
    "generator_width": "generator.width",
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
_INR_FLAGS = ("hidden", "rank", "activation", "frontend", "frontend_width", "bandwidth")
_FLAGS_OF_GENERATOR = {
    "inr": (*_INR_FLAGS, *_CIRCUIT_FLAGS, "bandwidth_limit", "frontend_lr_scale"),
    STYLEGAN2: ("generator_width",),
}


def resolve(preset: Preset, flags: Mapping[str, Any]) -> Settings:
    """The preset's settings under the flags that the user gave, and those that follow from them."""
    implied: dict[str, Any] = {}
    start = preset.settings
    if flags.get("generator") == STYLEGAN2:
        generator = ConvConfig(mapping_rate=start.generator.mapping_rate)
        start = dataclasses.replace(start, generator=generator, bandwidth_limit=0.0)
        implied |= preset.convolutional
    refuse_foreign_flags(start.generator, flags)
    if not has_angles(flags.get("frontend", "qiren")):
        # A preset's own values of these are tuned for circuits.
        implied |= {"bandwidth": 1.0, "frontend_lr_scale": 1.0, "bandwidth_limit": 0.0}
        implied |= preset.frontends.get(flags["frontend"], {})
    if "resolution" in flags:
        growth = flags["resolution"] / preset.settings.generator.resolution
        # R1's best weight grows with the number of pixels (Karras et al. 2020, ADA, appendix D).
        implied["gamma"] = preset.settings.gamma * growth**2
        # A denser grid has room for higher frequencies.
        implied.setdefault("bandwidth_limit", start.bandwidth_limit * max(growth, 1))

    changes = {_SETTING_OF_FLAG[flag]: value for flag, value in {**implied, **flags}.items()}
    changes.pop(_SETTING_OF_FLAG["generator"], None)
    settings = _replace_nested(start, changes)
    if "wiring" not in flags and not flags.keys().isdisjoint(_CIRCUIT_FLAGS):
        assert isinstance(settings.generator, GeneratorConfig)
        wiring = well_wired(settings.generator.frontend.circuit).wiring
        settings = _replace_nested(settings, {_SETTING_OF_FLAG["wiring"]: wiring})
    _refuse_idle_flags(settings, flags)
    return settings


def refuse_foreign_flags(generator: AnyConfig, flags: Mapping[str, Any]) -> None:
    for architecture, own_flags in _FLAGS_OF_GENERATOR.items():
        for flag in own_flags:
            if flag in flags and architecture != generator.architecture:
                raise UserError(
                    f"--{flag.replace('_', '-')} is for --generator {architecture}, "
                    f"and this one is {generator.architecture}"
                )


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
    frontend, mode = settings.generator.name, settings.augment.mode
    for flag in _CIRCUIT_FLAGS:
        if flag in flags and not FRONTENDS[frontend].uses_circuit:
            raise UserError(f"--{flag} describes a circuit, and front end {frontend} has none")
    if settings.bandwidth_limit and not has_angles(frontend):
        raise UserError(f"--bandwidth-limit is for qiren and circuit-series, not {frontend}")
    for flag, needed in (("p", "fixed"), ("target", "ada")):
        if flag in flags and mode != needed:
            raise UserError(f"--{flag} needs --aug {needed}")
    if "augpipe" in flags and mode == "noaug":
        raise UserError("--augpipe needs --aug ada or --aug fixed")
    if mode == "fixed" and "p" not in flags:
        raise UserError("--aug fixed needs its strength, --p")
