"""`qiren reproduce`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qiren.commands import autoencode, options, scoring_options
from qiren.dnnlib.data.reading import ALL, Reading
from qiren.dnnlib.errors import check_number

if TYPE_CHECKING:
    from qiren.experiments.gan_rows import GanRow

Function = Callable[..., Any]

_SEED_COUNT = click.IntRange(1, 100)


@click.group()
def reproduce() -> None:
    """Run one of the papers' experiments, with fair controls.

    Each writes a Markdown table, a CSV and figures into --outdir. The same command continues it
    after an interruption.
    """


def _experiment(
    name: str, trials: int, *own: Callable[[Function], Function], seeds: int = 5
) -> Function:
    shared = [
        click.option(
            "--seeds",
            type=_SEED_COUNT,
            default=seeds,
            show_default=True,
            help="Runs of each model.",
        ),
        click.option(
            "--trials",
            type=click.IntRange(0, 12),
            default=trials,
            show_default=True,
            help="Tuning trials for each model.",
        ),
        click.option(
            "--workers",
            type=click.IntRange(1, 256),
            help="Runs at a time.  [default: one for each core or GPU]",
        ),
        click.option("-n", "--dry-run", is_flag=True, help="Say how long it will take, and stop."),
        options.overwrite,
    ]

    def decorate(function: Function) -> click.Command:
        for option in reversed([options.outdir, *own, *shared]):
            function = option(function)
        return reproduce.command(name)(function)

    return decorate


_FIT_OPTIONS = (
    click.option(
        "--sound",
        type=options.parse_path,
        metavar="FILE",
        help="A sound, of which the middle 1,000 samples are fitted.",
    ),
    click.option("--steps", type=int, help="Cut every fit to so many steps, for a trial run."),
    click.option(
        "--device", default="cpu", metavar="cpu|cuda|cuda:N", help="Where to run.  [default: cpu]"
    ),
)
_GAN_OPTIONS = (
    click.option(
        "--data",
        type=options.parse_path,
        required=True,
        metavar="PATH",
        help="Pictures: a folder, zip, tar, Parquet or NumPy file.",
    ),
    options.reading(),
    click.option("--mirror", is_flag=True, help="Flip half of the real pictures: good for faces."),
    click.option(
        "--preset",
        type=click.Choice(["paper", "quick", "quality"]),
        default="paper",
        show_default=True,
        help="The recipe.",
    ),
    click.option("--kimg", type=float, help="Length of each run.  [default: 6048; 100 for quick]"),
    scoring_options.features,
    scoring_options.samples,
    scoring_options.weights,
    click.option(
        "--other-seeds",
        type=_SEED_COUNT,
        help="Runs of the rows beyond QIREN, RFF and the controls.  [default: as --seeds]",
    ),
    options.device,
    options.compile,
)


@_experiment("table1", 10, *_FIT_OPTIONS)
def table1(**given: Any) -> None:
    """Fitting and upscaling single signals (Fig. 4-8)."""
    from qiren.experiments.table1 import Table1

    _fit(Table1, **given)


@_experiment("ablations", 10, *_FIT_OPTIONS)
def ablations(**given: Any) -> None:
    """The parts of QIREN in a fit (Fig. A5, Table A1)."""
    from qiren.experiments.ablations import Ablations

    _fit(Ablations, **given)


@_experiment("table2", 5, *_GAN_OPTIONS)
@click.option(
    "--published",
    type=click.Choice(["ffhq", "celeba-hq"]),
    default="ffhq",
    show_default=True,
    help="The paper's column to show beside the scores.",
)
def table2(published: str, **given: Any) -> None:
    """GANs with five front ends and three controls (Fig. A2-A4)."""
    from qiren.experiments.gan_rows import front_ends

    _train(
        "table2", "Table 2: front ends", front_ends(given["preset"], published), published, **given
    )


@_experiment("table-a2", 5, *_GAN_OPTIONS)
def table_a2(**given: Any) -> None:
    """Modulation, more circuits and uploads, and StyleGAN2."""
    from qiren.experiments.gan_rows import generators

    _train("table-a2", "Table A2: generators", generators(given["preset"]), "ffhq", **given)


@_experiment(
    "quanvolution",
    3,
    autoencode.data_option,
    options.reading(split=ALL),
    autoencode.resolution_option,
    autoencode.layers_option,
    autoencode.epochs_option,
    options.device,
    seeds=3,
)
def quanvolution(
    data: Path,
    reading: Reading,
    resolution: int | None,
    layers: int | None,
    epochs: int | None,
    seeds: int,
    trials: int,
    **running: Any,
) -> None:
    """Autoencoders that start with a circuit, a trained or a fixed convolution."""
    from qiren.experiments.autoencoder_jobs import Corpus
    from qiren.experiments.experiment import check_outdir, conduct
    from qiren.experiments.quanvolution import Quanvolutions

    check_outdir(running["outdir"], Quanvolutions.name, running["overwrite"])
    flags = options.given(layers=layers), options.given(epochs=epochs)
    settings, pictures = autoencode.prepare(data, resolution, reading, running["outdir"], *flags)
    corpus = Corpus.of(data, reading, pictures)
    conduct(Quanvolutions(corpus, pictures, settings, seeds, trials), **running)


def _fit(
    kind: Any, sound: Path | None, seeds: int, trials: int, steps: int | None, **running: Any
) -> None:
    from qiren.experiments.experiment import check_outdir, conduct
    from qiren.experiments.signal_tasks import Effort, Task

    check_outdir(running["outdir"], kind.name, running["overwrite"])
    if sound is None:
        options.say("No --sound given: using pictures alone.")
    task = Task.of_sound(sound) if sound else None
    conduct(kind(task, Effort(seeds=seeds, trials=trials, steps=steps)), **running)


def _train(
    name: str,
    title: str,
    rows: "list[GanRow]",
    data_set: str,
    *,
    data: Path,
    reading: Reading,
    preset: str,
    kimg: float | None,
    features: str | None,
    samples: int | None,
    weights: Path | None,
    seeds: int,
    other_seeds: int | None,
    compile: bool,
    mirror: bool,
    trials: int,
    **running: Any,
) -> None:
    from qiren.experiments.experiment import check_outdir, conduct
    from qiren.experiments.gan_jobs import Faces
    from qiren.experiments.gan_tables import GanTable
    from qiren.experiments.published import DATA_SETS
    from qiren.metrics.features.weights import find_weights
    from qiren.torch_utils.devices import choose_device
    from qiren.training.gan.presets import PRESETS

    # The quick refusals come first, then the weights, then what may take minutes.
    check_outdir(running["outdir"], name, running["overwrite"])
    options.check_outside(running["outdir"], data)
    choose_device(running["device"])
    kimg = (PRESETS[preset].settings.kimg or 100.0) if kimg is None else kimg
    check_number("kimg", kimg, 0.001, 1e9)
    protocol = scoring_options.protocol(["fid"], features, samples)
    data.stat()
    found = find_weights(protocol.features, weights)
    faces = Faces.read(data, reading)
    protocol.check_count(faces.count, f"{data} holds")
    scoring_options.announce(protocol, found)
    table = GanTable(
        name=name,
        title=title,
        rows=rows,
        data_set=DATA_SETS[data_set],
        faces=faces,
        preset=preset,
        kimg=kimg,
        protocol=protocol,
        weights=found,
        compile=compile,
        mirror=mirror,
        seeds=seeds,
        other_seeds=other_seeds or seeds,
        trials=trials,
    )
    conduct(table, **running)
