"""A recipe under the flags that override it, and under those that follow from them."""

from dataclasses import replace
from typing import Any

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import (
    Flags,
    declared_flags,
    flag_values,
    flags_of_other_parts,
    refuse_foreign_flags,
    with_flags,
)
from qiren.networks.gan.config import (
    FRONTENDS,
    GENERATORS,
    INR,
    MULTISCALE,
    HypernetworkConfig,
    MultiscaleConfig,
)
from qiren.networks.gan.frontends import has_angles
from qiren.quantum.circuit import Circuit
from qiren.quantum.wiring import well_wired
from qiren.training.gan.config import LOSSES, Settings
from qiren.training.gan.presets import Preset

_CIRCUIT_FLAGS = tuple(declared_flags(Circuit))
_OF_INR = ("bandwidth_limit", "frontend_lr_scale")
_OF_ANY_FRONTEND = {"bandwidth": 1.0, "frontend_lr_scale": 1.0, "bandwidth_limit": 0.0}
_NEEDING = {"r1_interval": "gamma", "pl_interval": "pl_weight", "least_lr_factor": "anneal_kimg"}


def resolve(preset: Preset, flags: Flags, base: Settings | None = None) -> Settings:
    """The settings that the flags make of the preset's, or of a `base` that came from those."""
    start = base or preset.settings
    flags = flags if base else {**_for_larger_pictures(preset, flags), **flags}
    before, generator = flag_values(start), flags.get("generator", start.generator.architecture)
    GENERATORS.find(generator)
    if generator != before["generator"]:
        kept = {name: before[name] for name in ("resolution", "cond")}
        start = replace(start, generator=with_flags(preset.settings.generator, kept))
    # Another part takes the values that suit it, where those differ from the earlier part's.
    old, new = _suiting(preset, before), _suiting(preset, {**flag_values(start), **flags})
    implied = {name: new[name] for name in new if new[name] != old.get(name)}
    settings = with_flags(start, {**implied, **flags})
    refuse_foreign_flags(settings, flags)

    side, usual = settings.generator.resolution, preset.settings.generator.resolution
    limit_is_for = usual if "bandwidth_limit" in implied else max(before["resolution"], usual)
    following = {
        # R1's best weight grows with the number of pixels (Karras et al. 2020, ADA, appendix D).
        "gamma": settings.gamma * (side / before["resolution"]) ** 2,
    }
    if generator == INR and settings.bandwidth_limit:
        # A denser grid has room for higher frequencies, for which multiscale adds a level.
        following["bandwidth_limit"] = max(
            settings.bandwidth_limit * (max(side, usual) / limit_is_for), 1.0
        )
    if not flags.keys().isdisjoint(_CIRCUIT_FLAGS):
        assert isinstance(settings.generator, HypernetworkConfig)
        following |= flag_values(well_wired(settings.generator.frontend.circuit))
    settings = with_flags(settings, {x: following[x] for x in following if x not in flags})
    _check_needs(settings, flags)
    refuse_idle_flags(settings, flags, before)
    return settings


def _for_larger_pictures(preset: Preset, flags: Flags) -> Flags:
    """The choice of the multi-scale INR above the preset's size, unless a flag rules it out."""
    chosen, usual = {"generator": MULTISCALE}, preset.settings.generator.resolution
    side = declared_flags(Settings)["resolution"].convert(flags.get("resolution", usual))
    suits = MULTISCALE in preset.generators and side > usual
    return chosen if suits and flags_of_other_parts(Settings, chosen).isdisjoint(flags) else {}


def _suiting(preset: Preset, chosen: Flags) -> dict[str, Any]:
    """The preset's values for the chosen generator and front end."""
    own, generator = flag_values(preset.settings), chosen["generator"]
    varied = {name for values in preset.generators.values() for name in values}
    values = {x: own[x] for x in own if x in {*varied, "frontend_width", *_OF_ANY_FRONTEND}}
    if generator not in (INR, MULTISCALE):
        values["bandwidth_limit"] = 0.0
    elif not has_angles(chosen["frontend"]):  # A preset's own are tuned for circuits.
        values |= _OF_ANY_FRONTEND | dict(preset.frontends.get(chosen["frontend"], {}))
    if generator == MULTISCALE:  # Its bandwidth is that of the coarsest level.
        values["bandwidth"] = round(values["bandwidth"] / 3, 2)
        values["frontend_width"] = MultiscaleConfig().frontend.width
    return values | dict(preset.generators.get(generator, {}))


def idle_flags(chosen: Flags) -> dict[str, str]:
    """The flags that do nothing beside these choices, each with the end of a sentence on why."""
    idle: dict[str, str] = {}
    if (generator := chosen.get("generator", INR)) not in (INR, MULTISCALE):
        reason = f"is for --generator {INR} or {MULTISCALE}, and this one is {generator}"
        idle |= dict.fromkeys(_OF_INR, reason)
    elif frontend := chosen.get("frontend"):
        if not FRONTENDS.find(frontend).uses_circuit:
            reason = f"describes a circuit, and front end {frontend} has none"
            idle |= dict.fromkeys(_CIRCUIT_FLAGS, reason)
        if not has_angles(frontend):
            idle["bandwidth_limit"] = f"is for qiren and circuit-series, not {frontend}"
    for flag, mode in (("p", "fixed"), ("target", "ada"), ("ada_kimg", "ada")):
        if chosen.get("aug", mode) != mode:
            idle[flag] = f"needs --aug {mode}"
    if chosen.get("optimizer") == "adam":
        idle["channel_bases"] = "needs --optimizer soap"
    if chosen.get("aug") == "noaug":
        idle["augpipe"] = "needs --aug ada or --aug fixed"
    for flag, weight in _NEEDING.items():
        if weight in chosen and not declared_flags(Settings)[weight].convert(chosen[weight]):
            idle[flag] = f"needs a --{weight.replace('_', '-')} above 0"
    return idle


def refuse_idle_flags(settings: Settings, flags: Flags, before: Flags) -> None:
    """Refuse a flag that does nothing, which would leave the user wrong about what was trained."""
    values = flag_values(settings)
    for flag, reason in idle_flags(values).items():
        # These say nothing wrong where they only state what holds anyway.
        harmless = flag in _NEEDING and values[flag] == before[flag]
        harmless |= flag == "bandwidth_limit" and "frontend" in values and not values[flag]
        if flag in flags and not harmless:
            raise UserError(f"--{flag.replace('_', '-')} {reason}")


def _check_needs(settings: Settings, flags: Flags) -> None:
    if flags.get("aug") == "fixed" and "p" not in flags and not settings.augment.p:
        raise UserError("--aug fixed needs its strength, --p")
    loss = settings.loss.name
    if "loss" in flags and LOSSES[loss].needs_gamma and not (settings.gamma or "gamma" in flags):
        raise UserError(f"--loss {loss} needs a weight for its penalties; give --gamma, such as 1")
