"""From the flags that a user gave to a plan: for a new run, or for one that goes on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from qiren.dnnlib.console import log
from qiren.dnnlib.data.datasets import Dataset
from qiren.dnnlib.data.reference import DataReference, whole_path
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import (
    Flags,
    declared_flags,
    flag_values,
    flags_of,
    refuse_foreign_flags,
    with_flags,
)
from qiren.metrics.protocol import Protocol
from qiren.networks.gan.config import (
    INR,
    MULTISCALE,
    DiscriminatorConfig,
    GeneratorConfig,
    InrConfig,
)
from qiren.training.gan import presets
from qiren.training.gan.checkpoint import Checkpoint
from qiren.training.gan.config import Settings
from qiren.training.gan.first_weights import FirstWeights
from qiren.training.gan.overrides import implied_generator, refuse_idle_flags, resolve
from qiren.training.gan.plan import Plan
from qiren.training.gan.request import Request

_INHERITED = ("anneal_from", "patch_width")  # From the run of --resume, like the networks.
_OTHER_SETTINGS = "leave it out to continue that run, or choose another --outdir"


def new_plan(request: Request, default_preset: str, first: FirstWeights | None) -> Plan:
    inherited = first.preset if first and first.preset in tuple(presets.PRESETS) else None
    preset = request.preset or inherited or default_preset
    recipe = presets.PRESETS[preset]
    if first is None:
        settings = resolve(recipe, request.overrides, request.base)
    else:
        settings = _around(first, recipe, request)
    if request.base:
        before, after = flag_values(request.base), flag_values(settings)
        for flag in (x for x in before if x not in request.overrides):
            if before[flag] != after.get(flag, before[flag]):
                change = f"from {_as_typed(before[flag])} to {_as_typed(after[flag])}"
                log.warning(f"The flags also change --{flag.replace('_', '-')} {change}.")
    plan = Plan(
        preset=preset,
        settings=settings,
        data=DataReference.of(request.given_data, request.reading),
        snap=request.snap or recipe.snap,
        batch_gpu=request.batch_gpu,
        resume=whole_path(request.resume),
    )
    return _with_scoring(plan, request)


def continued_plan(request: Request, saved: Checkpoint) -> Plan:
    """The saved plan, in which only what does not alter the outcome so far may change."""
    plan, flags, run = saved.plan, dict(request.overrides), f"the run in {request.outdir}"
    if request.base:
        asked = resolve(presets.PRESETS[request.preset or plan.preset], flags, request.base)
        inherited = [*declared_flags(GeneratorConfig, DiscriminatorConfig), *_INHERITED]
        of_file = inherited if plan.resume else []
        flags = {x: value for x, value in flag_values(asked).items() if x not in of_file} | flags
    kimg = with_flags(plan.settings, {"kimg": flags.pop("kimg", plan.settings.kimg)}).kimg
    if request.resume and whole_path(request.resume) != plan.resume:
        raise UserError(f"--resume starts a new run, and there is {run}; {_OTHER_SETTINGS}")
    pairs = _beside(plan.settings, flags, request.overrides)
    if request.preset:
        pairs = {"preset": (request.preset, plan.preset)} | pairs
    unstarted = "" if saved.images_seen else ", or remove that run, which has saved no progress"
    _refuse_contradictions(pairs, run, _OTHER_SETTINGS + unstarted)

    settings = replace(plan.settings, kimg=kimg)
    if settings.total_images + settings.batch <= saved.images_seen:
        raise UserError(
            f"--kimg {kimg:g} is less than the {saved.images_seen / 1000:g} that {run} has seen"
        )
    reading = request.reading.over(plan.data.reading)
    _refuse_contradictions({"bits": (reading.bits, plan.data.bits)}, run, _OTHER_SETTINGS)
    data = plan.data.moved(request.given_data, reading)
    if request.given_data is None and data.absence:
        raise UserError(f"the pictures of {run}{data.absence}; give them with --data")
    snap, batch_gpu = request.snap or plan.snap, request.batch_gpu or plan.batch_gpu
    plan = replace(plan, settings=settings, data=data, snap=snap, batch_gpu=batch_gpu)
    return _with_scoring(plan, request)


def with_dataset(plan: Plan, dataset: Dataset) -> Plan:
    """Note a new run's pictures, or check that they are those of a run that goes on."""
    if plan.data.count is not None:
        if difference := plan.data.difference(dataset):
            raise UserError(
                f"--data must be the run's own, and {plan.data.name} {difference}; "
                "to train on it, start a new run with --resume"
            )
        return plan
    channels, generator = dataset.pixels.shape[-1], plan.settings.generator
    if plan.resume is None:
        generator = replace(generator, channels=channels)
    elif channels > generator.channels:
        raise UserError(f"{plan.resume} draws in grey, and --data is in colour")
    if labels := dataset.labels:
        if generator.classes not in ((), labels.names):
            raise UserError(f"{plan.resume} has other classes than {plan.data.name}")
        generator = replace(generator, classes=labels.names, class_counts=labels.counts)
    settings = replace(plan.settings, generator=generator)
    return replace(plan, settings=settings, data=plan.data.completed(dataset))


def _around(first: FirstWeights, recipe: presets.Preset, request: Request) -> Settings:
    """The networks are the file's; all else, and a larger size, is the recipe's or a flag's."""
    flags, of_file = request.overrides, flag_values(request.base) if request.base else {}
    if request.base:
        of_file |= implied_generator(recipe, request.base.generator, flags)
    generator = _grown(first.generator, recipe, {**of_file, **flags})
    networks: dict[str, Any] = {"generator": generator}
    if first.discriminator:
        networks["discriminator"] = first.discriminator
    of_networks = declared_flags(GeneratorConfig, *[DiscriminatorConfig] * (len(networks) - 1))
    fixed = {flag: flags[flag] for flag in flags if flag in of_networks}
    asked = {flag: of_file[flag] for flag in of_file if flag in of_networks} | fixed
    pairs = _beside(replace(recipe.settings, **networks), asked, fixed)
    advice = "leave it out, of --config too" if request.base else "leave it out"
    _refuse_contradictions(pairs, str(request.resume), advice)
    # Parts of a recipe follow from these.
    own = flag_values(generator)
    implying: dict[str, Any] = {
        x: own[x] for x in own if x in {"generator", "frontend", "resolution"}
    }
    if "lattice" in own:
        implying["lattice"] = generator.inr_resolution
    free = {flag: value for flag, value in flags.items() if flag not in fixed}
    settings = replace(resolve(recipe, free | implying, request.base), **networks)
    if of_file.get("resolution") == generator.resolution > first.generator.resolution:
        return settings  # Those of a run that grew, which say where its schedules started.
    return _with_ages(settings, first, flags)


def _with_ages(settings: Settings, first: FirstWeights, flags: Flags) -> Settings:
    """The settings with the schedules that go on. At their start, much would be unlearned."""
    if first.upsampling:
        width = settings.upsampling.width if "patch_width" in flags else first.upsampling.width
        own = replace(settings.upsampling, width=width, age=first.upsampling.age + first.kimg)
        settings = replace(settings, upsampling=own)
    generator = settings.generator
    grows = generator.resolution > first.generator.resolution and first.keeps_its_gan(generator)
    if grows and settings.anneal_kimg and "anneal_from" not in flags:
        return replace(settings, anneal_from=first.anneal_from + first.kimg)
    return settings


def _grown(generator: GeneratorConfig, recipe: presets.Preset, flags: Flags) -> GeneratorConfig:
    """A file's generator at the resolution of the flags, if that is higher."""
    side = declared_flags(GeneratorConfig)["resolution"].convert(flags.get("resolution"))
    if side is None or side <= generator.resolution:
        return generator
    changes = {"resolution": side}
    kind = {**implied_generator(recipe, generator, changes), **flags}.get("generator")
    if generator.architecture == INR and kind == MULTISCALE:
        changes |= {"generator": kind, "lattice": generator.resolution}
        changes |= {x: flags[x] for x in ("lattice", "level_widths") if x in flags}
    elif generator.architecture == MULTISCALE:
        changes["lattice"] = generator.inr_resolution
    return with_flags(generator, changes)


def _with_scoring(plan: Plan, request: Request) -> Plan:
    """The plan with the scoring asked for. A run may begin to score later, but not change it."""
    given, has_metrics = request.scoring, plan.scoring and not request.unscored
    if (given or request.weights) and not (has_metrics or "metrics" in given):
        raise UserError("--features, --samples and --weights need --metrics")
    if plan.scoring:
        pairs = {name: (value, getattr(plan.scoring, name)) for name, value in given.items()}
        advice = "leave it out, and score in other ways with `qiren evaluate`"
        _refuse_contradictions(pairs, f"the run in {request.outdir}", advice)
    return replace(
        plan,
        scoring=plan.scoring or (Protocol(**given) if given else None),
        weights=whole_path(request.weights) or plan.weights,
    )


def _beside(settings: Settings, flags: Flags, typed: Flags) -> dict[str, tuple[Any, Any]]:
    """Each flag's value, and the one that the settings have. The user has `typed` some of them."""
    own = flags_of(settings)
    pairs = {x: (own[x][0].convert(flags[x]), own[x][1]) for x in own if x in flags}
    if all(given == saved for given, saved in pairs.values()):
        refuse_foreign_flags(settings, typed)
        if not isinstance(settings.generator, InrConfig):
            refuse_idle_flags(settings, typed, flag_values(settings))
    return pairs


def _refuse_contradictions(pairs: Mapping[str, tuple[Any, Any]], holder: str, advice: str) -> None:
    for flag, (given, saved) in pairs.items():
        if given != saved:
            name = "circuits or --frontend-width" if flag == "frontend_width" else flag
            raise UserError(
                f"--{name.replace('_', '-')} is {_as_typed(given)}, and {holder} has "
                f"{_as_typed(saved)}; {advice}"
            )


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "full" if value is None else str(value)  # Only --rank can be None.
