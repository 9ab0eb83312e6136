"""A recipe under the flags that override it, and under those that follow from them."""

from dataclasses import replace
from typing import Any

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, declared_flags, flag_values, refuse_foreign_flags, with_flags
from qiren.networks.gan.config import (
    BATCH_NORM,
    FRONTENDS,
    GENERATORS,
    INR,
    MULTISCALE,
    GeneratorConfig,
    InrConfig,
)
from qiren.networks.gan.frontends import has_angles
from qiren.quantum.circuit import Circuit, Noise
from qiren.quantum.wiring import well_wired
from qiren.training.gan.config import LOSSES, Settings, UpsamplingConfig
from qiren.training.gan.presets import Preset

_CIRCUIT_FLAGS = tuple(declared_flags(Circuit))
_INRS = {INR, MULTISCALE, BATCH_NORM}
_OF_INR = ("bandwidth_limit", "frontend_lr_scale")
_OF_ANY_FRONTEND = {"bandwidth": 1.0, "frontend_lr_scale": 1.0, "bandwidth_limit": 0.0}
_NEEDING = {
    "r1_interval": "gamma",
    "pl_interval": "pl_weight",
    "least_lr_factor": "anneal_kimg",
    "anneal_from": "anneal_kimg",
}


def resolve(preset: Preset, flags: Flags, base: Settings | None = None) -> Settings:
    """The settings that the flags make of the preset's, or of a `base` that came from those."""
    start = base or preset.settings
    flags = {**implied_generator(preset, start.generator, flags), **flags}
    before, generator = flag_values(start), flags.get("generator", start.generator.architecture)
    GENERATORS.find(generator)
    if generator != before["generator"] and not {generator, before["generator"]} <= _INRS:
        kept = {name: before[name] for name in ("resolution", "cond")}
        start = replace(start, generator=with_flags(preset.settings.generator, kept))
    # Another part takes the values that suit it, where those differ from the earlier part's.
    old, new = _suiting(preset, before), _suiting(preset, {**flag_values(start), **flags})
    implied = {name: new[name] for name in new if new[name] != old[name]}
    settings = with_flags(start, {**implied, **flags})
    refuse_foreign_flags(settings, flags)

    side, usual = settings.generator.inr_resolution, preset.settings.generator.resolution
    earlier = (base or preset.settings).generator.inr_resolution
    limit_is_for = usual if "bandwidth_limit" in implied else max(earlier, usual)
    following: dict[str, Any] = {
        # R1's best weight grows with the number of pixels (Karras et al. 2020, ADA, appendix D).
        "gamma": settings.gamma * (side / earlier) ** 2,
        # A denser grid has room for higher frequencies.
        "bandwidth_limit": settings.bandwidth_limit * (max(side, usual) / limit_is_for),
    }
    if 0 < following["bandwidth_limit"] < 1:
        following["bandwidth_limit"] = 1.0
    if generator == MULTISCALE:  # At a low resolution it is not the default.
        following["lattice"] = side
    if (flags.keys() & _CIRCUIT_FLAGS) - declared_flags(Noise).keys():
        assert isinstance(settings.generator, InrConfig)
        following["wiring"] = well_wired(settings.generator.frontend.circuit).wiring
    settings = with_flags(settings, {x: following[x] for x in following if x not in flags})
    _check_needs(settings, flags)
    refuse_idle_flags(settings, flags, before)
    return settings


def implied_generator(preset: Preset, before: GeneratorConfig, flags: Flags) -> Flags:
    """The flag that puts an upsampler behind a plain INR, if the flags ask for larger pictures."""
    usual = preset.settings.generator.resolution
    side = declared_flags(Settings)["resolution"].convert(flags.get("resolution", usual))
    grows = before.architecture == INR and before.resolution <= usual < side
    return {"generator": MULTISCALE} if grows and preset.upsamples else {}


def _suiting(preset: Preset, chosen: Flags) -> dict[str, Any]:
    """The preset's values for the chosen generator and front end."""
    own = flag_values(preset.settings)
    values = {name: own[name] for name in ("glr", "frontend_width", *_OF_ANY_FRONTEND)}
    if chosen["generator"] not in _INRS:
        return values | {"bandwidth_limit": 0.0, **preset.generators.get(chosen["generator"], {})}
    if has_angles(chosen["frontend"]):
        return values  # A preset's own are tuned for circuits.
    return values | _OF_ANY_FRONTEND | dict(preset.frontends.get(chosen["frontend"], {}))


def idle_flags(chosen: Flags) -> dict[str, str]:
    """The flags that do nothing beside these choices, each with the end of a sentence on why."""
    idle: dict[str, str] = {}
    if (generator := chosen.get("generator", INR)) not in _INRS:
        reason = f"is for --generator {INR} and its variants, and this one is {generator}"
        idle |= dict.fromkeys(_OF_INR, reason)
    elif frontend := chosen.get("frontend"):
        if not FRONTENDS.find(frontend).uses_circuit:
            reason = f"describes a circuit, and front end {frontend} has none"
            idle |= dict.fromkeys(_CIRCUIT_FLAGS, reason)
        elif chosen.get("gates"):
            idle |= dict.fromkeys(("entangler", "wiring"), "is for the usual block, not --gates")
        if not has_angles(frontend):
            idle["bandwidth_limit"] = f"is for qiren and circuit-series, not {frontend}"
    if generator != MULTISCALE and "generator" in chosen:
        reason = f"is for --generator {MULTISCALE}, and this one is {generator}"
        idle |= dict.fromkeys(declared_flags(UpsamplingConfig), reason)
    for flag, mode in (("p", "fixed"), ("target", "ada"), ("ada_kimg", "ada")):
        if chosen.get("aug", mode) != mode:
            idle[flag] = f"needs --aug {mode}"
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
        harmless = flag in {*_NEEDING, *declared_flags(UpsamplingConfig)}
        harmless = harmless and values[flag] == before[flag]
        harmless |= flag == "bandwidth_limit" and "frontend" in values and not values[flag]
        if flag in flags and not harmless:
            raise UserError(f"--{flag.replace('_', '-')} {reason}")


def _check_needs(settings: Settings, flags: Flags) -> None:
    if flags.get("aug") == "fixed" and "p" not in flags and not settings.augment.p:
        raise UserError("--aug fixed needs its strength, --p")
    generator = settings.generator
    if "lattice" in flags and flag_values(generator)["lattice"] >= generator.resolution:
        raise UserError(f"--lattice must be below the resolution, {generator.resolution}")
    loss = settings.loss.name
    if "loss" in flags and LOSSES[loss].needs_gamma and not (settings.gamma or "gamma" in flags):
        raise UserError(f"--loss {loss} needs a weight for its penalties; give --gamma, such as 1")
