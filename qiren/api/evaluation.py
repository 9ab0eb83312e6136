"""Scoring a generator or a set of pictures against real pictures or their statistics."""

import copy
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from qiren.api.arguments import checked_path
from qiren.api.evaluation_request import EvaluationRequest
from qiren.api.generator import Generator
from qiren.api.given_data import AnyData, checked_data
from qiren.api.run import Run
from qiren.dnnlib.console import log
from qiren.dnnlib.data.datasets import builtin_faces, load_dataset
from qiren.dnnlib.data.labels import usable_labels
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.data.reading import ALL
from qiren.dnnlib.data.reference import DataReference
from qiren.dnnlib.data.selection import check_enlarging, open_reader
from qiren.dnnlib.data.sources import Data
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, declared_flags, flag_values, known_flags, with_flags
from qiren.dnnlib.hub import is_on_hub, model_path
from qiren.dnnlib.version import __version__
from qiren.metrics import picture_sets, statistics_file
from qiren.metrics.evaluator import Evaluator
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.weights import find_weights
from qiren.metrics.picture_sets import PictureSet
from qiren.metrics.protocol import Protocol
from qiren.metrics.reference import measure_reference
from qiren.metrics.results import Result, append_to_logs
from qiren.networks.gan.config import GeneratorConfig
from qiren.networks.gan.generator import GeneratorModule
from qiren.networks.gan.inr_generator import noisy_generator
from qiren.networks.gan.model_file import GENERATOR_FILE, generator_file, load_snapshot
from qiren.torch_utils.devices import choose_device
from qiren.training.gan import run_folder
from qiren.training.gan.scoring import generated


def evaluate(scored: Any, data: AnyData | None = None, **settings: Any) -> dict[str, float]:
    """Each score's name and value. `settings` are the flags of `qiren evaluate`.

    `scored` is a generator, its module, a run, the path of either, or pictures as `qiren.train`
    takes them. `data` is the real pictures or their statistics, and by default a run's own.
    """
    reals = None if data is None else checked_data(data)
    network: Path | GeneratorModule | None = None
    run = None
    if isinstance(scored, Run):  # Its folder may have gone on since, and only names the data.
        run, scored = scored.path, scored.generator
    if is_on_hub(scored):
        scored = model_path(scored, GENERATOR_FILE)
    if isinstance(scored, Generator | GeneratorModule):
        network = scored.module if isinstance(scored, Generator) else scored
        settings["device"] = settings.get("device") or network.device
    elif isinstance(scored, str | os.PathLike):
        file = generator_file(path := checked_path("scored", scored))
        network = path if file.suffix == ".safetensors" and file.is_file() else None
    if reals is None and not (run or isinstance(network, Path)):
        raise UserError("give the real pictures as data")
    images = checked_data(scored) if network is None else None
    results, _ = score(network, images, reals, settings, run)
    return {result.name: result.value for result in results}


def score(
    network: Path | GeneratorModule | None,
    images: Data | None,
    data: Data | None,
    given: Flags,
    run: Path | None = None,
) -> tuple[list[Result], dict[str, Any]]:
    """The results for a model or for images, and a record of what was scored.

    With neither, it only saves the statistics of `data`. The `run` that a model file lies in names
    the data, and gets a log of the results.
    """
    flags = known_flags(given, declared_flags(EvaluationRequest))
    request = with_flags(EvaluationRequest(), flags)
    protocol, reading, resolution = request.protocol, request.reading, request.resolution
    device, wanted = choose_device(request.device), protocol.samples if "samples" in flags else None
    _check_apart(images, data)

    source, trained_on = dict[str, Any](), None
    noise = {x: value for x, value in flag_values(request.noise).items() if x in flags}
    if noise and network is None:
        raise UserError("noise and shots are for a generator's circuits, not for pictures")
    if network is not None:
        if isinstance(network, Path):
            (generator, training), run = load_snapshot(network), run_folder.holding(network)
        else:
            generator, training = copy.deepcopy(network), {}  # The user's stays where it is.
        generator = noisy_generator(generator, noise)
        if resolution not in (None, generator.img_resolution):
            raise UserError(
                f"this model is scored at its own {generator.img_resolution} px, not {resolution}"
            )
        resolution = generator.img_resolution
        if data is None:
            trained_on = run_folder.training_data(run)
            data, reading = trained_on.source, reading.over(trained_on.reading)
            log.info(f"No --data given: using the run's own, {data or 'the built-in faces'}.")
        name = generator_file(network).name if isinstance(network, Path) else None
        source = {"network": name, "kimg": training.get("kimg"), **noise}
    statistics = (
        data if isinstance(data, Path) and statistics_file.is_statistics_file(data) else None
    )
    if statistics:
        statistics_file.check_source(statistics, protocol)
    if request.save_stats:
        if statistics:
            raise UserError("--save-stats needs pictures as --data")
        statistics_file.check_destination(request.save_stats, protocol, request.overwrite)

    with ExitStack() as stack:
        # The quick refusals come first, then the weights, then what may take minutes.
        real_files = None
        if data and not statistics:
            real_files = stack.enter_context(open_reader(data, reading, resolution))
            _check_enough(real_files, None, protocol)
        if images:
            whole = replace(reading, subset=ALL, split=ALL)  # Those two flags are for --data.
            files = stack.enter_context(open_reader(images, whole, resolution, samples=True))
            _check_enough(files, wanted, protocol)
            if real_files and resolution is None:
                check_enlarging(real_files, reading, files.typical_side())
        weights = find_weights(protocol.features, request.weights)
        extractor = Extractor(replace(weights, bf16=request.precision == "bf16"), device)
        if images:
            scored = picture_sets.in_files(files, resolution, protocol.samples, protocol.seed)
            files.log_left_out()
            _check_enough(files, wanted, protocol)
            source = {"images": _whole_name(images), "resized": resolution is not None}
            protocol, resolution = replace(protocol, samples=scored.count), scored.resolution
        assert resolution is not None

        if statistics:
            reference = statistics_file.load_statistics(
                statistics, protocol, extractor.weights, resolution
            )
            protocol.announce(extractor.weights, reference.known)
        else:
            reals = _reals(real_files, resolution, trained_on, cached=network is not None)
            protocol.check_count(
                reals.count, f"{real_files.source.path if real_files else data} holds"
            )
            if source:
                protocol.announce(extractor.weights)
            reference = measure_reference(reals, extractor, protocol)
        if request.save_stats:
            statistics_file.save_statistics(request.save_stats, reference, extractor.weights)
            log.info(
                f"Wrote {request.save_stats}: {reference.count:,} pictures at {resolution} px, "
                f"with {extractor.weights.label} and {protocol.resizings[0]}."
            )
        if network is not None:
            counts = _class_counts(generator.config, real_files)
            scored = generated(generator.to(device), protocol.samples, protocol.seed, counts)
        results = Evaluator(protocol, extractor, reference).score(scored) if source else []

    source |= {"data": data and _whole_name(data), "qiren_version": __version__}
    if run and isinstance(network, Path) and not noise:  # Else they are not that file's scores.
        try:
            append_to_logs(run, results, source)
        except OSError as error:  # Someone else's run may be scored too.
            log.warning(f"The results are not logged in {run}: {error.strerror}")
    return results, source


def _whole_name(data: Data) -> str | None:
    return str(data.resolve()) if isinstance(data, Path) else None


def _class_counts(config: GeneratorConfig, reals: PictureReader | None) -> list[int] | None:
    """How often the real pictures have each of a generator's classes, if theirs are among those."""
    if not config.classes:
        return None
    if labels := reals and usable_labels(reals):
        counts = {x: count for x, count in zip(labels.names, labels.counts, strict=True) if count}
        if counts.keys() <= set(config.classes):
            return [counts.get(name, 0) for name in config.classes]
    log.warning("The real pictures lack the model's classes: those come as often as in training.")
    return None


def _check_apart(images: Data | None, data: Data | None) -> None:
    if not isinstance(images, Path) or not images.is_dir():
        return
    if generator_file(images).is_file():
        raise UserError(f"{images} is a run folder: score it with --network")
    if isinstance(data, Path) and data.is_dir():
        first, second = images.resolve(), data.resolve()
        if first in second.parents or second in first.parents:
            raise UserError("one of --images and --data lies in the other, and would count as both")


def _check_enough(files: PictureReader, wanted: int | None, protocol: Protocol) -> None:
    path, count = files.source.path, len(files.names_read())
    protocol.check_count(count, f"{path} holds")
    if wanted and wanted > count:
        raise UserError(f"--samples asks for {wanted}, and {path} holds {count}")


def _reals(
    files: PictureReader | None, resolution: int, trained_on: DataReference | None, cached: bool
) -> PictureSet:
    """The real pictures. Only a model's are cached, since 1024 px would fill a disk."""
    if files and not cached:
        reals = picture_sets.in_files(files, resolution)
    else:
        dataset = load_dataset(files, resolution) if files else builtin_faces(resolution)
        if trained_on and (difference := trained_on.difference(dataset)):
            raise UserError(f"give the real pictures with --data: {trained_on.name} {difference}")
        reals = picture_sets.in_memory(dataset.pixels)
    if files:
        files.log_left_out()
    return reals
