"""`qiren autoencode`."""

import reprlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qiren.commands import options
from qiren.dnnlib.data.reading import ALL, Reading
from qiren.dnnlib.errors import UserError

if TYPE_CHECKING:
    from qiren.dnnlib.data.labels import LabelledSet
    from qiren.training.autoencoder.loop import AutoencoderSettings

_LARGEST_KEPT, _OTHERWISE = 64, 32

data_option = click.option(
    "--data",
    type=options.parse_path,
    required=True,
    metavar="PATH",
    help="Pictures: a folder, an archive, a NumPy file, or MNIST's or CIFAR-10's files.",
)
resolution_option = click.option(
    "--resolution",
    type=int,
    help="A multiple of 4, up to 128.  [default: that of most pictures, or 32 if it is above 64]",
)
layers_option = click.option("--layers", type=int, help="Layers of the circuit.  [default: 1]")
epochs_option = click.option("--epochs", type=int, help="Passes through the data.  [default: 20]")


@click.command()
@data_option
@click.option(
    "--encoder",
    type=click.Choice(["quantum", "classical", "random"]),
    default="quantum",
    show_default=True,
    help="The first layer: a fixed circuit, a trained convolution or a fixed one.",
)
@click.option("--latent", default=2, show_default=True, help="Size of the latent, up to 1024.")
@options.outdir
@resolution_option
@layers_option
@epochs_option
@click.option("--batch", type=int, help="Pictures in each step.  [default: 64]")
@click.option("--lr", "rate", type=float, help="Learning rate.  [default: 0.002]")
@click.option("--seed", default=0, show_default=True, help="Decides circuit, weights and order.")
@click.option(
    "--precompute/--on-demand",
    default=None,
    help="When a fixed first layer runs.  [default: ahead, if its features take up to 2 GiB]",
)
@options.reading(split=ALL)
@options.overwrite
@options.device
def autoencode(
    data: Path,
    encoder: str,
    latent: int,
    outdir: Path,
    resolution: int | None,
    layers: int | None,
    seed: int,
    precompute: bool | None,
    reading: Reading,
    overwrite: bool,
    device: str | None,
    **training: Any,
) -> None:
    """Train an autoencoder whose first layer is a circuit, or a control."""
    from qiren.torch_utils.devices import choose_device
    from qiren.training.autoencoder.folder import FILES, train_into
    from qiren.training.output import check_usable

    if layers is not None and encoder != "quantum":
        raise UserError("--layers is for --encoder quantum")
    chosen_device = choose_device(device)
    check_usable(outdir, FILES, overwrite)
    model = options.given(encoder=encoder, latent=latent, layers=layers, seed=seed)
    flags = model, options.given(**training)
    settings, pictures = prepare(data, resolution, reading, outdir, *flags)

    metrics, signal = train_into(outdir, settings, pictures, chosen_device, precompute, overwrite)
    if metrics:
        scores = f"Held-out MSE {1000 * metrics['mse']:.3g}e-3"
        if "neighbour_accuracy" in metrics:
            scores += f", nearest-neighbour accuracy {metrics['neighbour_accuracy']:.1%}"
        ending = f"Stopped by {signal.name}" if signal else "Finished"
        click.echo(f"{scores}\n{ending} after {metrics['epochs']:.3g} epochs. See {outdir}")
    options.exit_if_stopped(signal)


def prepare(
    path: Path,
    resolution: int | None,
    reading: Reading,
    outdir: Path,
    model_flags: dict[str, Any],
    training_flags: dict[str, Any],
) -> tuple["AutoencoderSettings", "LabelledSet"]:
    from qiren.dnnlib.data.labels import load_labelled
    from qiren.dnnlib.data.selection import open_reader
    from qiren.networks.autoencoder import PATCH, AutoencoderConfig
    from qiren.training.autoencoder.loop import AutoencoderSettings

    options.check_outside(outdir, path)
    # With a stand-in for the data's shape, so that a wrong flag is refused before the reading.
    side = _OTHERWISE if resolution is None else resolution
    model = AutoencoderConfig(resolution=side, channels=1, **model_flags)
    settings = AutoencoderSettings(model=model, **training_flags)
    with open_reader(path, reading, resolution) as reader:
        if resolution is None:
            side = reader.typical_side()
            resolution = max(side // PATCH, 2) * PATCH if side <= _LARGEST_KEPT else _OTHERWISE
        try:
            pictures = load_labelled(reader, resolution)
        finally:
            options.list_skipped(reader)  # They may be why too few are left.
    options.say(f"{pictures.description}.")
    if pictures.classes:
        options.say(f"The classes are {reprlib.repr(pictures.classes)}.")
    model = replace(model, resolution=resolution, channels=pictures.pixels.shape[-1])
    return replace(settings, model=model), pictures
