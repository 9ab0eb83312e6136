"""From the flags that a user gave to a plan: for a new run, or for one that goes on."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qiren.dnnlib.data.datasets import Dataset
from qiren.dnnlib.data.reading import Reading
from qiren.dnnlib.errors import UserError
from qiren.metrics.protocol import Protocol, metrics_of
from qiren.training.gan import presets
from qiren.training.gan.checkpoint import Checkpoint
from qiren.training.gan.config import Settings
from qiren.training.gan.data_record import DataRecord
from qiren.training.gan.first_weights import FirstWeights
from qiren.training.gan.plan import Plan

_OTHER_SETTINGS = "leave it out to continue that run, or choose another --outdir"


@dataclass(frozen=True, kw_only=True)
class Request:
    """None stands for a flag that was not given. `flags` are those that override a preset."""

    outdir: Path | None
    data: Path | None
    reading: Reading
    preset: str | None
    resume: Path | None = None
    minutes: float | None = None
    snap: int | None = None
    batch_gpu: int | None = None
    precision: str | None = None
    compile: bool = False
    metrics: Sequence[str] | None = None
    features: str | None = None
    samples: int | None = None
    weights: Path | None = None
    dry_run: bool = False
    flags: Mapping[str, Any]

    @property
    def unscored(self) -> bool:
        return self.metrics is not None and list(self.metrics) == ["none"]


def new_plan(request: Request, default_preset: str, first: FirstWeights | None) -> Plan:
    inherited = first.preset if first and first.preset in tuple(presets.PRESETS) else None
    preset = request.preset or inherited or default_preset
    recipe = presets.PRESETS[preset]
    if first is None:
        settings = presets.resolve(recipe, request.flags)
    else:
        settings = _around(first, recipe, request)
    plan = Plan(
        preset=preset,
        settings=settings,
        data=DataRecord(path=_whole_path(request.data), **vars(request.reading)),
        snap=request.snap or recipe.snap,
        batch_gpu=request.batch_gpu,
        resume=_whole_path(request.resume),
    )
    return _with_scoring(plan, request)


def continued_plan(request: Request, saved: Checkpoint) -> Plan:
    """The saved plan, in which only what does not alter the outcome so far may change."""
    plan, flags, run = saved.plan, dict(request.flags), f"the run in {request.outdir}"
    kimg = flags.pop("kimg", plan.settings.kimg)
    if request.resume and _whole_path(request.resume) != plan.resume:
        raise UserError(f"--resume starts a new run, and there is {run}; {_OTHER_SETTINGS}")
    pairs = _beside(plan.settings, flags)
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
    data = replace(plan.data, path=_whole_path(request.data) or plan.data.path, **vars(reading))
    if request.data is None and data.source and not data.source.exists():
        raise UserError(f"the pictures of {run}, {data.path}, are gone; give them with --data")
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
    settings = replace(plan.settings, generator=generator)
    return replace(plan, settings=settings, data=plan.data.completed(dataset))


def _around(first: FirstWeights, recipe: presets.Preset, request: Request) -> Settings:
    """The networks are the file's; all else is the recipe's or a flag's."""
    networks: dict[str, Any] = {"generator": first.generator}
    if first.discriminator:
        networks["discriminator"] = first.discriminator
    flags = request.flags
    fixed = {flag: flags[flag] for flag in flags if presets.part_of_flag(flag) in networks}
    pairs = _beside(replace(recipe.settings, **networks), fixed)
    _refuse_contradictions(pairs, str(request.resume), "leave it out")
    # Parts of a recipe follow from these.
    kind = "frontend" if first.generator.architecture == "inr" else "generator"
    implying = {kind: first.generator.name, "resolution": first.generator.resolution}
    free = {flag: value for flag, value in flags.items() if flag not in fixed}
    return replace(presets.resolve(recipe, free | implying), **networks)


def _with_scoring(plan: Plan, request: Request) -> Plan:
    """A run may begin to score later, but its scores must stay comparable."""
    wanted = {"features": request.features, "samples": request.samples}
    given: dict[str, Any] = {name: value for name, value in wanted.items() if value is not None}
    if request.metrics is not None and not request.unscored:
        given["metrics"] = metrics_of(request.metrics)
    elif (given or request.weights) and (request.unscored or plan.scoring is None):
        raise UserError("--features, --samples and --weights need --metrics")
    if plan.scoring:
        saved = dataclasses.asdict(plan.scoring)
        pairs = {name: (value, saved[name]) for name, value in given.items()}
        advice = "leave it out, and score in other ways with `qiren evaluate`"
        _refuse_contradictions(pairs, f"the run in {request.outdir}", advice)
    return replace(
        plan,
        scoring=plan.scoring or (Protocol(**given) if given else None),
        weights=_whole_path(request.weights) or plan.weights,
    )


def _beside(settings: Settings, flags: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    presets.refuse_foreign_flags(settings.generator, flags)
    return {flag: (value, presets.value_of_flag(settings, flag)) for flag, value in flags.items()}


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


def _whole_path(path: Path | None) -> str | None:
    if path is None:
        return None
    # A link to a file keeps its name, whose suffix says what the file is.
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
