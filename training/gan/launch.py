"""Starting a run: check all that was asked, prepare, start the ranks, and train."""

import io
import reprlib
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from signal import Signals
from typing import Any, NamedTuple

import numpy as np
import torch

from qiren.dnnlib.console import log
from qiren.dnnlib.data.classes import Labels
from qiren.dnnlib.data.datasets import Dataset
from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.outputs import check_room
from qiren.dnnlib.version import __version__
from qiren.metrics.evaluator import Evaluator
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.weights import find_weights
from qiren.metrics.picture_sets import in_memory
from qiren.metrics.reference import measure_reference
from qiren.networks import storage
from qiren.networks.gan.model_file import check_reproducible
from qiren.torch_utils import distributed
from qiren.torch_utils.devices import device_of_rank, devices_of_ranks, many_steps
from qiren.torch_utils.local_ranks import local_ranks
from qiren.training.gan import loop, planning, run_folder
from qiren.training.gan.batch_split import passes_of_rank
from qiren.training.gan.board import Board, writer_class
from qiren.training.gan.checkpoint import Checkpoint, checkpoints_in, read_latest
from qiren.training.gan.execution import Execution
from qiren.training.gan.first_weights import FirstWeights
from qiren.training.gan.plan import Plan
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.request import Request
from qiren.training.gan.run_log import RunLog
from qiren.training.gan.step import Gan
from qiren.training.output import check_outside

_BYTES_ON_DISK_A_WEIGHT = 48  # Three checkpoints, while the oldest is replaced.


@dataclass(frozen=True)
class _Team:
    """Rank 0's device, the number of ranks, and how to reach the others once all is checked."""

    device: torch.device
    count: int
    gather: Callable[[], AbstractContextManager[distributed.Ranks]]


class Ending(NamedTuple):
    """How a call ended: with the run's settings, and the signal that cut it short, if any.

    A dry run has no `folder`, and a rank other than 0 has no `description` either.
    """

    description: dict[str, Any] | None = None
    folder: run_folder.RunFolder | None = None
    signal: Signals | None = None


def launch(request: Request, callback: loop.Callback | None = None) -> Ending:
    """Train as the request says, as rank 0 or as whichever rank torchrun has made this."""
    lead = partial(_lead, request, callback)
    device_name, gpus = request.device, request.gpus
    if launched := distributed.launched_ranks():
        index, count, gpu = launched
        if gpus not in (None, count):
            raise UserError(f"--gpus is {gpus}, and torchrun started {count} ranks; leave it out")
        device = device_of_rank(device_name, gpu)
        with distributed.join(index, count, device) as ranks:
            if index:
                _follow(request.data, ranks, device)
                return Ending()
            ending = lead(_Team(device, count, lambda: nullcontext(ranks)))
            if request.dry_run:
                ranks.broadcast_bytes()  # Nothing, which dismisses the others.
            return ending

    devices = devices_of_ranks(device_name, gpus or 1)
    if len(devices) == 1:
        return lead(_Team(devices[0], 1, lambda: nullcontext(distributed.Ranks())))
    if devices[0].type == "cpu" and device_name is None:
        log.warning(f"PyTorch finds no GPU: the {gpus} ranks share the CPU.")
    gather = partial(local_ranks, devices, partial(_follow, None))
    return lead(_Team(devices[0], len(devices), gather))


def _lead(request: Request, callback: loop.Callback | None, team: _Team) -> Ending:
    outdir = request.outdir
    with ExitStack() as stack:
        stack.enter_context(many_steps(team.device))
        saved = None
        if outdir and checkpoints_in(outdir):
            if not request.dry_run:
                stack.enter_context(run_folder.output_of(outdir).claim("trainer"))
            saved = read_latest(outdir)

        # All that can be refused is refused before the pictures are read, which may take minutes.
        plan, first = _plan(request, team, saved)
        execution = _execution(request, plan, team)
        plan, extractor = _with_extractor(plan, team.device, request.unscored)
        if request.tensorboard:
            writer_class()
        if plan.data.path is None and not plan.data.in_memory:
            log.warning("No --data given: using scikit-image's 100 built-in faces (grey, 25 px).")
        config = plan.settings.generator
        dataset = plan.data.load(config.resolution, request.pictures, config.cond)
        plan = planning.with_dataset(plan, dataset)
        if plan.scoring and extractor:
            plan.scoring.check_count(len(dataset.pixels), f"{plan.data.name} holds")
            plan.scoring.announce(extractor.weights)

        minutes = request.minutes
        if minutes is None and plan.settings.kimg is None:
            minutes = PRESETS[plan.preset].minutes
        this_call = {"device": str(team.device), "gpus": team.count, "minutes": minutes}
        description = {"qiren_version": __version__, **this_call, **plan.description()}
        description |= asdict(execution)
        if request.dry_run or outdir is None:
            return Ending(description)

        if saved is None:
            stack.enter_context(run_folder.output_of(outdir).claim("trainer"))
            run_folder.check_unused(outdir)
        evaluator = None
        if plan.scoring and extractor:
            reference = measure_reference(in_memory(dataset.pixels), extractor, plan.scoring)
            evaluator = Evaluator(plan.scoring, extractor, reference)

        ranks = stack.enter_context(team.gather())
        gan = Gan(plan.settings, team.device, ranks, execution.batch_gpu, execution.dtype)
        if saved is None:
            check_reproducible(gan.ema)
        if start := saved or first:
            start.restore(gan)
        folder = run_folder.RunFolder(
            outdir, plan, gan, saved.log if saved else RunLog(), description
        )
        _announce(folder, dataset, team)
        folder.start(dataset.pixels)
        try:
            if ranks.count > 1:
                ranks.broadcast_bytes(Checkpoint.of(plan, gan, RunLog()).to_bytes())
                ranks.broadcast_bytes(execution.to_bytes())
                if plan.data.in_memory:
                    ranks.broadcast_bytes(_packed(dataset))
                ranks.all_reduce_max(0)  # Until all have their pictures.
            if request.tensorboard:
                folder.board = stack.enter_context(
                    closing(Board(outdir, gan.images_seen, folder.log))
                )
            execution.prepare(gan)
            stop = loop.lead(folder, dataset, minutes, evaluator, callback)
        except (OSError, distributed.LostRankError):  # No fault of the settings'.
            raise
        except Exception:
            if saved is None and not folder.saved_images:
                folder.discard()
            raise
        return Ending(description, folder, stop)


def _follow(own_data: Path | None, ranks: distributed.Ranks, device: torch.device) -> None:
    """Train beside rank 0. All but pictures on disk comes from it: no disk need be shared."""
    if not (content := ranks.broadcast_bytes()):
        return
    start = Checkpoint.from_contents(*storage.unpack(content))
    plan, execution = start.plan, Execution.from_bytes(ranks.broadcast_bytes())
    config = plan.settings.generator
    if plan.data.in_memory:
        arrays = np.load(io.BytesIO(ranks.broadcast_bytes()))
        labels = Labels(config.classes, arrays["labels"]) if config.cond else None
        dataset = Dataset(pixels=arrays["pixels"], sha256="", fingerprint="", labels=labels)
    else:
        data = plan.data.moved(own_data, plan.data.reading)
        dataset = data.load(config.resolution, labelled=config.cond, quiet=True)
        if difference := data.difference(dataset):
            raise UserError(f"on the machine of rank {ranks.index}, {data.name} {difference}")
    gan = Gan(plan.settings, device, ranks, execution.batch_gpu, execution.dtype)
    start.restore(gan)
    ranks.all_reduce_max(0)
    with many_steps(device):
        execution.prepare(gan)
        loop.follow(gan, dataset)


def _packed(dataset: Dataset) -> bytes:
    content = io.BytesIO()
    np.savez(
        content, pixels=dataset.pixels, labels=dataset.labels.indices if dataset.labels else []
    )
    return content.getvalue()


def _plan(
    request: Request, team: _Team, saved: Checkpoint | None
) -> tuple[Plan, FirstWeights | None]:
    outdir, first = request.outdir, None
    if saved:
        assert outdir is not None
        run_folder.check_own(outdir, saved.plan)
        plan = planning.continued_plan(request, saved)
    else:
        if outdir:
            run_folder.check_unused(outdir)
        if request.resume:
            first = FirstWeights.read(request.resume)
        plan = planning.new_plan(
            request, "quick" if team.device.type == "cpu" else "quality", first
        )
        if first and not first.discriminator:
            log.warning(f"{request.resume} has only a generator: the discriminator starts anew.")
        if first and 0 < plan.settings.highest_bandwidth < first.highest_bandwidth:
            log.warning(
                f"Some circuits of {request.resume} are above the bandwidth limit, and will be "
                "clipped to it; --bandwidth-limit 0 leaves them."
            )
    passes_of_rank(plan.settings.batch, 0, team.count, plan.batch_gpu)
    if outdir:
        check_outside(outdir, plan.data.source)
        check_room(outdir, _BYTES_ON_DISK_A_WEIGHT * plan.settings.main_weights)
    return plan, first


def _execution(request: Request, plan: Plan, team: _Team) -> Execution:
    execution = Execution.choose(team.device, request.precision, request.compile)
    execution = execution.fitted(plan, team.count, team.device)
    if execution.batch_gpu != plan.batch_gpu:
        log.info(
            f"The batch of {plan.settings.batch} would not fit in memory: a step takes it "
            f"{execution.batch_gpu} at a time. --batch-gpu chooses another number."
        )
    return execution


def _with_extractor(
    plan: Plan, device: torch.device, unscored: bool
) -> tuple[Plan, Extractor | None]:
    if plan.scoring is None or unscored:
        return plan, None
    if plan.data.source:
        with open_pictures(plan.data.source) as source:
            plan.scoring.check_count(len(source), f"{plan.data.name} holds")
    weights = find_weights(plan.scoring.features, Path(plan.weights) if plan.weights else None)
    if plan.weights_sha256 not in (None, weights.sha256):
        raise UserError(f"--weights must be those that scored the run so far, not {weights.path}")
    return replace(plan, weights_sha256=weights.sha256), Extractor(weights, device)


def _announce(folder: run_folder.RunFolder, dataset: Dataset, team: _Team) -> None:
    gan, (count, resolution, _, channels) = folder.gan, dataset.pixels.shape
    place = team.device if team.count == 1 else f"{team.count} ranks ({team.device.type})"
    log.info(
        f"{count:,} {'grey' if channels == 1 else 'colour'} pictures at {resolution} px; preset "
        f"{folder.plan.preset} on {place}; {gan.settings.generator.name} generator of "
        f"{gan.generator.count_parameters():,} parameters."
    )
    if labels := dataset.labels:
        log.info(f"Its {len(labels.names):,} classes are {reprlib.repr(list(labels.names))}.")
    if gan.images_seen >= gan.settings.total_images:
        log.info("This run has its full length; a larger --kimg extends it.")
    elif gan.images_seen:
        log.info(f"Continuing from {gan.images_seen / 1000:g} kimg.")
