"""`qiren reproduce`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from qiren.commands import experiment_options, options
from qiren.dnnlib.console import log
from qiren.dnnlib.data.reading import ALL, Reading
from qiren.dnnlib.flags import with_flags
from qiren.dnnlib.processes import keep_freed_memory
from qiren.training.autoencoder.config import AUTOENCODER_FLAGS

_RUNNING = ("outdir", "device", "workers", "dry_run", "overwrite")


@click.group()
def reproduce() -> None:
    """Run one of the papers' experiments, with fair controls.

    Each writes a Markdown table, a CSV and figures into --outdir. The same command continues it
    after an interruption.
    """
    keep_freed_memory()


@reproduce.command()
@experiment_options.fits
def table1(**given: Any) -> None:
    """Fitting and upscaling single signals (Fig. 4-8)."""
    from qiren.experiments.table1 import Table1

    _conduct(Table1.name, partial(_fits, Table1), given)


@reproduce.command()
@experiment_options.fits
def ablations(**given: Any) -> None:
    """The parts of QIREN in a fit (Fig. A5, Table A1)."""
    from qiren.experiments.ablations import Ablations

    _conduct(Ablations.name, partial(_fits, Ablations), given)


@reproduce.command()
@experiment_options.gans
@click.option(
    "--published",
    type=click.Choice(["ffhq", "celeba-hq"]),
    default="ffhq",
    show_default=True,
    help="The paper's column to show beside the scores.",
)
def table2(**given: Any) -> None:
    """GANs with five front ends and three controls (Fig. A2-A4)."""
    from qiren.experiments.gan_rows import front_ends

    rows = front_ends(given["preset"], given["published"])
    _conduct("table2", partial(_gans, name="table2", title="Table 2: front ends", rows=rows), given)


@reproduce.command("table-a2")
@experiment_options.gans
def table_a2(**given: Any) -> None:
    """Modulation, more circuits and uploads, and StyleGAN2."""
    from qiren.experiments.gan_rows import generators

    table: dict[str, Any] = {
        "name": "table-a2",
        "title": "Table A2: generators",
        "published": "ffhq",
    }
    _conduct("table-a2", partial(_gans, rows=generators(given["preset"]), **table), given)


@reproduce.command()
@options.data
@options.declared(AUTOENCODER_FLAGS, "resolution", "layers", "epochs", "device")
@options.declared(AUTOENCODER_FLAGS, "skip_bad", "subset", "bits", "enlarge")
@experiment_options.running(trials=3, seeds=3)
def quanvolution(**given: Any) -> None:
    """Autoencoders that start with a circuit, a trained or a fixed convolution."""
    from qiren.dnnlib.data.reference import DataReference
    from qiren.experiments.autoencoder_jobs import Corpus
    from qiren.experiments.quanvolution import Quanvolutions
    from qiren.training.autoencoder.folder import prepare

    def build(data: Path, seeds: int, trials: int, **flags: Any) -> Quanvolutions:
        reading = with_flags(Reading(split=ALL), options.given(flags))
        settings, pictures = prepare(data, reading, options.given(flags))
        corpus = Corpus.of(DataReference.of(data, reading), pictures)
        return Quanvolutions(corpus, pictures, settings, seeds, trials)

    _conduct(Quanvolutions.name, build, given)


def _conduct(name: str, build: Callable[..., Any], given: dict[str, Any]) -> None:
    """Check where the experiment is to run, and only then build it, which may take minutes."""
    from qiren.experiments.experiment import check_outdir, conduct
    from qiren.torch_utils.devices import choose_device
    from qiren.training.output import check_outside

    running = {flag: given.pop(flag) for flag in _RUNNING}
    check_outdir(running["outdir"], name, running["overwrite"])
    check_outside(running["outdir"], given.get("data"))
    choose_device(running["device"])
    conduct(build(**given), **running)


def _fits(kind: Any, sound: Path | None, **effort: Any) -> Any:
    from qiren.experiments.signal_tasks import Effort, Task

    if sound is None:
        log.info("No --sound given: using pictures alone.")
    return kind(Task.of_sound(sound) if sound else None, Effort(**effort))


def _gans(data: Path, published: str, other_seeds: int | None, **given: Any) -> Any:
    from qiren.experiments.gan_tables import GanTable
    from qiren.experiments.published import DATA_SETS

    flags = options.given({flag: given.pop(flag) for flag in experiment_options.DATA_FLAGS})
    seeds = other_seeds or given["seeds"]
    return GanTable.on(data, flags, data_set=DATA_SETS[published], other_seeds=seeds, **given)
