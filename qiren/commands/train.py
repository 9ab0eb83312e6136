"""`qiren train`."""

import dataclasses
import json
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from qiren import __version__
from qiren.commands import options, scoring_options
from qiren.dnnlib.errors import UserError, check_number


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
    help="A folder or zip of pictures.  [default: 100 built-in faces]",
)
@click.option("--outdir", type=options.parse_path, metavar="DIR", help="The run's folder.")
@click.option(
    "--preset",
    type=click.Choice(["paper", "quick", "quality"]),
    help="The recipe.  [default: quick on a CPU, quality on a GPU]",
)
@click.option("--kimg", type=float, help="Length in thousands of images; fractions too.")
@click.option("--minutes", type=float, help="Stop after this much training.")
@click.option("--resolution", type=int, help="Side of the pictures, 16 to 256.  [default: 32]")
@options.device
@click.option("--seed", type=int, help="Decides weights, data order and noise.  [default: 0]")
@click.option(
    "--snap",
    type=click.IntRange(min=1),
    metavar="TICKS",
    help="Save the generator and a grid every this many ticks of 4 kimg.",
)
@scoring_options.add(default="none")
@click.option("-n", "--dry-run", is_flag=True, help="Check everything, print the settings, stop.")
@click.option(
    "--frontend",
    metavar="qiren|rff|lff|siren|tanh|relu",
    help="What turns coordinates into features.  [default: qiren]",
)
@click.option(
    "--frontend-width",
    "--circuits",
    type=int,
    help="Its number of features; qiren has a circuit for each.",
)
@click.option("--bandwidth", type=float, help="Its starting frequencies; omega for siren.")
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
@click.option("--batch", type=int, help="Images in a step.")
@click.option("--glr", type=float, help="The generator's learning rate.")
@click.option("--dlr", type=float, help="The discriminator's learning rate.")
@click.option("--frontend-lr-scale", type=float, help="Multiplies --glr for the front end.")
@click.option("--gamma", type=float, help="Weight of R1; 0 turns it off.")
@click.option("--pl-weight", type=float, help="Weight of path-length regularisation.")
@click.option("--mixing", type=float, help="Probability of style mixing.")
@click.option("--ema-kimg", type=float, help="Half-life of the weight average.")
@click.option(
    "--mirror",
    type=bool,
    is_flag=False,
    flag_value=True,
    metavar="[BOOL]",
    help="Flip half of the real pictures.",
)
@click.option("--aug", metavar="noaug|ada|fixed", help="Discriminator augmentation.")
@click.option("--p", type=float, help="Its strength with --aug fixed, up to 0.8.")
@click.option("--target", type=float, help="The overfitting that --aug ada allows.")
def train(
    data: Path | None,
    outdir: Path | None,
    preset: str | None,
    minutes: float | None,
    device: str | None,
    snap: int | None,
    metrics: list[str],
    features: str | None,
    samples: int | None,
    weights: Path | None,
    dry_run: bool,
    **flags: Any,
) -> None:
    """Train a GAN on a folder or zip of pictures.

    Options without a default here take the preset's value, which --dry-run shows.
    """
    if outdir is None and not dry_run:
        raise click.UsageError("Missing option '--outdir'.")
    if minutes is not None:
        check_number("minutes", minutes, 0.001, 1e7)
    scored = metrics != ["none"]
    if not scored and (features or samples is not None or weights):
        raise click.UsageError("--features, --samples and --weights need --metrics.")

    from qiren.dnnlib.datasets import builtin_faces, load_dataset
    from qiren.dnnlib.picture_reader import PictureReader
    from qiren.dnnlib.picture_sources import open_pictures
    from qiren.metrics.evaluator import Evaluator
    from qiren.metrics.extractor import Extractor
    from qiren.metrics.picture_sets import in_memory
    from qiren.metrics.reference import measure_reference
    from qiren.metrics.weights import find_weights
    from qiren.torch_utils.devices import choose_device
    from qiren.training import loop, presets, run_folder
    from qiren.training.gan import Gan

    chosen_device = choose_device(device)
    preset = preset or ("quick" if chosen_device.type == "cpu" else "quality")
    recipe = presets.PRESETS[preset]
    flags = {name: value for name, value in flags.items() if value is not None}
    if flags.get("rank") == "full":
        flags["rank"] = None
    if minutes is None and "kimg" not in flags:
        minutes = recipe.minutes
    snap = snap or recipe.snap

    # All that can be refused is refused before the pictures are read, which may take minutes.
    resolution = presets.resolve(recipe, flags).generator.resolution
    if outdir is not None:
        run_folder.check_unused(outdir)
    if data is None:
        options.say("No --data given: using scikit-image's 100 built-in faces (grey, 25 px).")
    elif outdir is not None and outdir.resolve().is_relative_to(data.resolve()):
        raise UserError("--outdir lies in --data, where later runs would train on its pictures")
    protocol = scoring_options.protocol(metrics, features, samples) if scored else None
    if protocol:
        if data is not None:
            with open_pictures(data) as files:
                protocol.check_count(len(files), f"{data} holds")
        extractor = Extractor(find_weights(protocol.features, weights), chosen_device)
    if data is None:
        pictures = builtin_faces(resolution).pixels
    else:
        with open_pictures(data) as files:
            pictures = load_dataset(PictureReader(files), resolution).pixels
    settings = presets.resolve(recipe, flags | {"channels": pictures.shape[-1]})
    if protocol:
        scoring_options.announce(protocol, extractor.weights)

    description = {
        "qiren_version": __version__,
        "preset": preset,
        "data": data and str(data.resolve()),
        "pictures": len(pictures),
        "device": str(chosen_device),
        "minutes": minutes,
        "snap": snap,
        "scoring": protocol and dataclasses.asdict(protocol),
        **dataclasses.asdict(settings),
    }
    if dry_run or outdir is None:
        click.echo(json.dumps(description, indent=2))
        return

    gan = Gan(settings, chosen_device)
    evaluator = None
    if protocol:
        reference = measure_reference(in_memory(pictures), extractor, protocol)
        evaluator = Evaluator(protocol, extractor, reference)
    folder = run_folder.RunFolder(outdir, description, pictures)
    options.say(
        f"{len(pictures):,} {'grey' if pictures.shape[-1] == 1 else 'colour'} pictures at "
        f"{resolution} px; preset {preset} on {chosen_device}; {settings.generator.frontend.name} "
        f"generator of {sum(p.numel() for p in gan.generator.parameters()):,} parameters."
    )
    with closing(folder):
        signal = loop.train(gan, pictures, folder, minutes, snap, evaluator)
    ending = f"Stopped by {signal.name}" if signal else "Finished"
    click.echo(f"{ending} at {gan.images_seen / 1000:g} kimg. The generator is in {outdir}")
    if folder.best:
        click.echo(
            f"The best {folder.best.name} was {folder.best.value:.6g}, at {folder.best_kimg:g} "
            f"kimg: {outdir / run_folder.BEST_FILE}"
        )
    if signal:
        click.get_current_context().exit(128 + signal)
