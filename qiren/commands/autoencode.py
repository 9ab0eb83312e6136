"""`qiren autoencode`."""

from pathlib import Path
from typing import Any

import click

from qiren.commands import options
from qiren.dnnlib.processes import keep_freed_memory
from qiren.training.autoencoder.config import AUTOENCODER_FLAGS


@click.command()
@options.data
@options.outdir
@options.declared(AUTOENCODER_FLAGS)
def autoencode(data: Path, outdir: Path, **flags: Any) -> None:
    """Train an autoencoder whose first layer is a circuit, or a control."""
    from qiren.training.autoencoder.folder import run_autoencoder

    keep_freed_memory()
    metrics, signal = run_autoencoder(data, outdir, flags)
    if metrics:
        scores = f"Held-out MSE {1000 * metrics['mse']:.3g}e-3"
        if "neighbour_accuracy" in metrics:
            scores += f", nearest-neighbour accuracy {metrics['neighbour_accuracy']:.1%}"
        ending = options.ending(signal)
        click.echo(f"{scores}\n{ending} after {metrics['epochs']:.3g} epochs. See {outdir}")
    options.exit_if_stopped(signal)
