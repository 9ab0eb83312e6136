"""`qiren evaluate`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from qiren import __version__
from qiren.commands import options, scoring_options
from qiren.dnnlib.console import print_result
from qiren.dnnlib.data.reading import ALL, Reading
from qiren.dnnlib.errors import UserError, check_integer

if TYPE_CHECKING:
    from qiren.dnnlib.data.reader import PictureReader
    from qiren.metrics.picture_sets import PictureSet
    from qiren.metrics.protocol import Protocol
    from qiren.training.gan.data_record import DataRecord


@click.command()
@options.network
@click.option("--images", type=options.parse_path, metavar="PATH", help="Or a set of samples.")
@click.option(
    "--data",
    type=options.parse_path,
    metavar="PATH",
    help="The real pictures, or an .npz of their statistics.  [default: the run's data]",
)
@options.reading()
@scoring_options.add(default="fid50k_full")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "bf16"]),
    default="fp32",
    show_default=True,
    help="Of the feature network. bf16 is quicker where the device has it, and is not FID.",
)
@click.option("--seed", default=0, show_default=True, help="Decides the samples and KID's subsets.")
@click.option(
    "--resolution", type=int, help="Side to prepare pictures at.  [default: that of the samples]"
)
@click.option(
    "--save-stats",
    type=options.parse_path,
    metavar="FILE.npz",
    help="Write the real pictures' mu and sigma.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
@options.overwrite
@options.device
def evaluate(
    network: Path | None,
    images: Path | None,
    data: Path | None,
    reading: Reading,
    metrics: list[str],
    features: str | None,
    samples: int | None,
    weights: Path | None,
    precision: str,
    seed: int,
    resolution: int | None,
    save_stats: Path | None,
    as_json: bool,
    overwrite: bool,
    device: str | None,
) -> None:
    """Score a generator or a set of pictures: FID, KID and more.

    A result's name states its features and its number of samples, unless it is a standard
    protocol exactly, as fid50k_full is.
    """
    _check_flags(network, images, data, resolution, save_stats)
    if not (images or save_stats):
        network = options.network_or_builtin(network)

    from qiren.dnnlib.data.selection import check_enlarging, open_reader
    from qiren.metrics import picture_sets, statistics_file
    from qiren.metrics.evaluator import Evaluator
    from qiren.metrics.features.extractor import Extractor
    from qiren.metrics.features.weights import find_weights
    from qiren.metrics.reference import measure_reference
    from qiren.metrics.results import append_to_logs, format_json, format_table
    from qiren.networks.gan.model_file import generator_file, load_snapshot
    from qiren.torch_utils.devices import choose_device
    from qiren.training.gan import run_folder

    chosen_device = choose_device(device)
    protocol = scoring_options.protocol(metrics, features, samples, seed)
    if resolution is not None:
        check_integer("resolution", resolution, 1, picture_sets.MAX_RESOLUTION)

    run, source, trained_on = None, {}, None
    if network:
        generator, training = load_snapshot(network)
        scored = picture_sets.generated(generator.to(chosen_device), protocol.samples, seed)
        if resolution not in (None, scored.resolution):
            raise UserError(
                f"this model is scored at its own {scored.resolution} px, not {resolution}"
            )
        resolution = scored.resolution
        run = run_folder.holding(network)
        if data is None:
            trained_on = run_folder.training_data(run)
            data, reading = trained_on.source, reading.over(trained_on.reading)
            options.say(f"No --data given: using the run's own, {data or 'the built-in faces'}.")
        source = {"network": generator_file(network).name, "kimg": training.get("kimg")}
    given = data if data and statistics_file.is_statistics_file(data) else None
    if given:
        statistics_file.check_source(given, protocol)
    if save_stats:
        if given:
            raise UserError("--save-stats needs pictures as --data")
        statistics_file.check_destination(save_stats, protocol, overwrite)

    with ExitStack() as stack:
        # The quick refusals come first, then the weights, then what may take minutes.
        real_files = None
        if data and not given:
            real_files = stack.enter_context(open_reader(data, reading, resolution))
            _check_enough(real_files, None, protocol)
        if images:
            if images.is_dir() and generator_file(images).is_file():
                raise UserError(f"{images} is a run folder: score it with --network")
            whole = replace(reading, subset=ALL, split=ALL)  # Those two flags are for --data.
            files = stack.enter_context(open_reader(images, whole, resolution, samples=True))
            _check_enough(files, samples, protocol)
            if real_files and resolution is None:
                check_enlarging(real_files, reading, files.typical_side())
        found = replace(find_weights(protocol.features, weights), bf16=precision == "bf16")
        extractor = Extractor(found, chosen_device)
        if images:
            scored = picture_sets.in_files(files, resolution, protocol.samples, seed)
            options.list_skipped(files)
            _check_enough(files, samples, protocol)
            protocol, resized = replace(protocol, samples=scored.count), resolution is not None
            source = {"images": str(images.resolve()), "resized": resized}
            resolution = scored.resolution
        assert resolution is not None

        if given:
            reference = statistics_file.load_statistics(given, protocol, found, resolution)
            scoring_options.announce(protocol, found, reference.known)
        else:
            if network:
                reals = _prepared_reals(real_files, resolution, trained_on)
            else:
                assert real_files is not None
                reals = _streamed_reals(real_files, resolution)
            protocol.check_count(reals.count, f"{data} holds")
            if source:
                scoring_options.announce(protocol, found)
            reference = measure_reference(reals, extractor, protocol)
        if save_stats:
            statistics_file.save_statistics(save_stats, reference, found)
            options.say(
                f"Wrote {save_stats}: {reference.count:,} pictures at {resolution} px, with "
                f"{found.label} and {protocol.resizings[0]}."
            )
        results = Evaluator(protocol, extractor, reference).score(scored) if source else []

    source |= {"data": data and str(data.resolve()), "qiren_version": __version__}
    if run:  # First, because printing fails if a pipe has closed in the meantime.
        try:
            append_to_logs(run, results, source)
        except OSError as error:  # Someone else's run may be scored too.
            options.say(f"The results are not logged in {run}: {error.strerror}")
    if as_json:
        print_result(format_json(results, source))
    elif results:
        print_result(format_table(results))


def _check_enough(files: "PictureReader", samples: int | None, protocol: "Protocol") -> None:
    path, count = files.source.path, len(files.names_read())
    protocol.check_count(count, f"{path} holds")
    if samples and samples > count:
        raise UserError(f"--samples asks for {samples}, and {path} holds {count}")


def _prepared_reals(
    files: "PictureReader | None", resolution: int, trained_on: "DataRecord | None"
) -> "PictureSet":
    """The very pixels that training has in its cache."""
    from qiren.dnnlib.data.datasets import builtin_faces, load_dataset
    from qiren.metrics.picture_sets import in_memory

    dataset = load_dataset(files, resolution) if files else builtin_faces(resolution)
    if files:
        options.list_skipped(files)
    if trained_on and (difference := trained_on.difference(dataset)):
        raise UserError(f"give the real pictures with --data: {trained_on.name} {difference}")
    return in_memory(dataset.pixels)


def _streamed_reals(files: "PictureReader", resolution: int) -> "PictureSet":
    """Not through the cache, which at 1024 px would fill a disk."""
    from qiren.metrics.picture_sets import in_files

    reals = in_files(files, resolution)
    options.list_skipped(files)
    return reals


def _check_flags(
    network: Path | None,
    images: Path | None,
    data: Path | None,
    resolution: int | None,
    save_stats: Path | None,
) -> None:
    if network and images:
        raise click.UsageError("Give either --network or --images, not both.")
    if not (network or data):
        raise click.UsageError("Missing option '--data'.")
    if save_stats and not (network or images) and resolution is None:
        raise click.UsageError("--save-stats needs the --resolution of the models to be scored.")
    if images and data:
        first, second = images.resolve(), data.resolve()
        if (
            first.is_dir()
            and second.is_dir()
            and (first in second.parents or second in first.parents)
        ):
            raise UserError("one of --images and --data lies in the other, and would count as both")
