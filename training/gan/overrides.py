"""A recipe under the flags that override it, and under those that follow from them."""

from dataclasses import replace
from typing import Any

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, declared_flags, flag_values, refuse_foreign_flags, with_flags
from qiren.networks.gan.config import FRONTENDS, INR, InrConfig
from qiren.networks.gan.frontends import has_angles
from qiren.quantum.circuit import Circuit
from qiren.quantum.wiring import well_wired
from qiren.training.gan.config import Settings
from qiren.training.gan.presets import Preset

_CIRCUIT_FLAGS = tuple(declared_flags(Circuit))
_OF_ANY_FRONTEND = {"bandwidth": 1.0, "frontend_lr_scale": 1.0, "bandwidth_limit": 0.0}


def resolve(preset: Preset, flags: Flags, base: Settings | None = None) -> Settings:
    """The settings that the flags make of the preset's, or of a `base` that came from those."""
    start, own = base or preset.settings, flag_values(preset.settings)
    implied: dict[str, Any] = {}
    generator = flags.get("generator", start.generator.architecture)
    if generator != start.generator.architecture:
        kept = {"resolution": start.generator.resolution, "cond": start.generator.cond}
        start = replace(start, generator=with_flags(preset.settings.generator, kept))
        implied = {x: own[x] for x in ("glr", "frontend_lr_scale", "bandwidth_limit")}
        if generator != INR:
            implied |= {"bandwidth_limit": 0.0, **preset.generators.get(generator, {})}
    if generator == INR and flags.get("frontend", start.generator.name) != start.generator.name:
        # A preset's own values of these are tuned for circuits.
        implied |= {name: own[name] for name in _OF_ANY_FRONTEND}
        if not has_angles(flags["frontend"]):
            implied |= _OF_ANY_FRONTEND | dict(preset.frontends.get(flags["frontend"], {}))
    settings = with_flags(start, {**implied, **flags})
    refuse_unused_flags(settings, flags)

    growth = settings.generator.resolution / start.generator.resolution
    denser = (
        settings.generator.resolution / own["resolution"]
        if "bandwidth_limit" in implied
        else growth
    )
    following = {
        # R1's best weight grows with the number of pixels (Karras et al. 2020, ADA, appendix D).
        "gamma": settings.gamma * growth**2,
        # A denser grid has room for higher frequencies.
        "bandwidth_limit": settings.bandwidth_limit * max(denser, 1),
    }
    if not flags.keys().isdisjoint(_CIRCUIT_FLAGS):
        assert isinstance(settings.generator, InrConfig)
        following |= flag_values(well_wired(settings.generator.frontend.circuit))
    settings = with_flags(settings, {x: following[x] for x in following if x not in flags})
    _refuse_idle_flags(settings, flags)
    return settings


def refuse_unused_flags(settings: Settings, flags: Flags) -> None:
    """Refuse the flags of parts that these settings do not have."""
    refuse_foreign_flags(settings, flags)
    for flag in flags.keys() & {"bandwidth_limit", "frontend_lr_scale"}:
        if not isinstance(settings.generator, InrConfig):
            raise UserError(
                f"--{flag.replace('_', '-')} is for --generator {INR}, "
                f"and this one is {settings.generator.architecture}"
            )


def _refuse_idle_flags(settings: Settings, flags: Flags) -> None:
    """Refuse a flag that does nothing, which would leave the user wrong about what was trained."""
    frontend, mode = settings.generator.name, settings.augment.mode
    for flag in _CIRCUIT_FLAGS:
        if flag in flags and not FRONTENDS.find(frontend).uses_circuit:
            raise UserError(f"--{flag} describes a circuit, and front end {frontend} has none")
    if settings.bandwidth_limit and not has_angles(frontend):
        raise UserError(f"--bandwidth-limit is for qiren and circuit-series, not {frontend}")
    for flag, needed in (("p", "fixed"), ("target", "ada"), ("ada_kimg", "ada")):
        if flag in flags and mode != needed:
            raise UserError(f"--{flag.replace('_', '-')} needs --aug {needed}")
    if "augpipe" in flags and mode == "noaug":
        raise UserError("--augpipe needs --aug ada or --aug fixed")
    if flags.get("aug") == "fixed" and "p" not in flags and not settings.augment.p:
        raise UserError("--aug fixed needs its strength, --p")
