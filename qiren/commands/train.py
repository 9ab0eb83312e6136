"""`qiren train`."""

import dataclasses
from typing import Any

import click
from click.core import ParameterSource

from qiren.commands import options, scoring_options
from qiren.dnnlib.errors import check_number


def _parse_widths(text: str) -> tuple[int, ...]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise click.BadParameter(f"{text!r} is not a list of widths such as 64,32,32")
    return tuple(int(part) for part in text.split(","))


def _parse_rank(text: str) -> int | str:
    if text != "full" and not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither a whole number nor 'full'")
    return text if text == "full" else int(text)


@click.command()
@click.option(
    "--data",
    type=options.parse_path,
    metavar="PATH",
    help="Pictures: a folder, zip, tar, Parquet or NumPy file.  [default: 100 built-in faces]",
)
@options.reading()
@click.option(
    "--outdir",
    type=options.parse_path,
    metavar="DIR",
    help="The run's folder. A run there goes on.",
)
@click.option(
    "--resume",
    type=options.parse_path,
    metavar="PATH",
    help="Start a new run from the weights of this checkpoint, model file or run.",
)
@click.option(
    "--preset",
    type=click.Choice(["paper", "quick", "quality"]),
    help="The recipe.  [default: quick on a CPU, quality on a GPU]",
)
@click.option("--kimg", type=float, help="Length in thousands of images; fractions too.")
@click.option("--minutes", type=float, help="Stop this call after so much training.")
@click.option("--resolution", type=int, help="Side of the pictures, 16 to 256.  [default: 32]")
@options.device
@click.option(
    "--gpus", type=click.IntRange(1, 256), metavar="N", help="Train on so many GPUs.  [default: 1]"
)
@click.option(
    "--precision",
    type=click.Choice(["fp32", "bf16"]),
    help="Of the largest products in a step.  [default: bf16 where the device has it]",
)
@options.compile
@click.option("--seed", type=int, help="Decides weights, data order and noise.  [default: 0]")
@click.option(
    "--snap",
    type=click.IntRange(min=1),
    metavar="TICKS",
    help="Keep, draw and score the generator every this many ticks of 4 kimg.",
)
@scoring_options.add(default="none")
@click.option("-n", "--dry-run", is_flag=True, help="Check everything, print the settings, stop.")
@click.option(
    "--generator",
    type=click.Choice(["inr", "stylegan2"]),
    help="An INR, or the convolutional control.  [default: inr]",
)
@click.option("--generator-width", type=int, help="Channels of stylegan2.  [default: 96]")
@click.option(
    "--frontend",
    metavar="NAME",
    help="What turns coordinates into features: qiren, circuit-series, rff, lff, siren, tanh or "
    "relu.  [default: qiren]",
)
@click.option(
    "--frontend-width",
    "--circuits",
    type=int,
    help="Its number of features; qiren has a circuit for each.",
)
@click.option("--bandwidth", type=float, help="Its starting frequencies; omega for siren.")
@click.option(
    "--bandwidth-limit",
    type=float,
    metavar="FACTOR",
    help="How far the circuits' frequencies may grow beyond that; 0 for no limit.",
)
@click.option("--qubits", type=int, help="Qubits in each circuit, 1 to 8.")
@click.option("--uploads", type=int, help="Encoding layers in each circuit.")
@click.option("--blocks", type=int, help="Blocks in each parameter layer.")
@click.option("--entangler", metavar="cnot|cz|none", help="The two-qubit gate.")
@click.option("--wiring", metavar="chain|ring|strong", help="Which qubits it joins.")
@click.option("--activation", metavar="lrelu|relu|tanh|sine", help="Of the INR's hidden layers.")
@click.option("--hidden", type=_parse_widths, metavar="LIST", help="Their widths, as in 64,32,32.")
@click.option("--rank", type=_parse_rank, metavar="N|full", help="Rank of the modulation.")
@click.option("--latent-size", type=int, help="Size of z and w.")
@click.option("--mapping-layers", type=int, help="Layers from z to w.")
@click.option("--discriminator", metavar="residual|light", help="StyleGAN2's, or one for CPUs.")
@click.option("--discriminator-width", type=int, help="Channels of its last convolution.")
@click.option("--batch", type=int, help="Images in a step, over all GPUs.")
@click.option(
    "--batch-gpu",
    type=click.IntRange(min=1),
    metavar="N",
    help="Images that a GPU takes at a time.  [default: as many as its memory holds]",
)
@click.option("--optimizer", metavar="adam|soap", help="Of both networks.")
@click.option("--glr", type=float, help="The generator's learning rate.")
@click.option("--dlr", type=float, help="The discriminator's learning rate.")
@click.option("--frontend-lr-scale", type=float, help="Multiplies --glr for the front end.")
@click.option("--gamma", type=float, help="Weight of R1; 0 turns it off.")
@click.option("--warmup-kimg", type=float, help="The learning rates rise from 0 over this length.")
@click.option(
    "--anneal-kimg",
    type=float,
    help="The rates and R1 fall as a run goes on; R1 has halved by this length. 0 turns it off.",
)
@click.option("--pl-weight", type=float, help="Weight of path-length regularisation.")
@click.option("--mixing", type=float, help="Probability of style mixing.")
@click.option("--ema-kimg", type=float, help="Half-life of the weight average.")
@click.option(
    "--mirror",
    type=bool,
    is_flag=False,
    flag_value=True,
    metavar="[BOOL]",
    help="Flip half of the real pictures: good for faces, wrong for text.",
)
@click.option(
    "--held-out",
    type=int,
    metavar="N",
    help="Keep up to N pictures, and 2% of the set, out of training, to show overfitting.",
)
@click.option("--aug", metavar="noaug|ada|fixed", help="Discriminator augmentation.")
@click.option(
    "--augpipe",
    metavar="full|shift|jitter",
    help="All of ADA's transformations, its shifts, or small changes.",
)
@click.option("--p", type=float, help="Its strength with --aug fixed, up to 0.8.")
@click.option("--target", type=float, help="The overfitting that --aug ada allows.")
def train(device: str | None, gpus: int | None, **given: Any) -> None:
    """Train a GAN on a set of pictures, or continue the run in --outdir.

    Options without a default here take the preset's value, which --dry-run shows.
    """
    context = click.get_current_context()
    if given["outdir"] is None and not given["dry_run"]:
        raise click.UsageError("Missing option '--outdir'.")
    if given["minutes"] is not None:
        check_number("minutes", given["minutes"], 0.001, 1e7)
    if context.get_parameter_source("metrics") is ParameterSource.DEFAULT:
        given["metrics"] = None  # A run that goes on keeps its own.

    from qiren.training.gan import launch as train_run
    from qiren.training.gan.planning import Request

    names = [field.name for field in dataclasses.fields(Request) if field.name != "flags"]
    general = {name: given.pop(name) for name in names}
    flags = options.given(**given)
    if flags.get("rank") == "full":
        flags["rank"] = None
    if signal := train_run.run(Request(**general, flags=flags), device, gpus):
        context.exit(128 + signal)
