"""`qiren fit`."""

from pathlib import Path
from typing import Any

import click

from qiren.commands import options

_VALUES_PER_PARAMETER = 20


@click.command()
@click.argument("source", metavar="INPUT")
@click.option(
    "--model",
    default="qiren",
    show_default=True,
    metavar="NAME",
    help="qiren, pure (one circuit alone), siren, rff, lff, relu or tanh.",
)
@options.outdir
@click.option(
    "--size",
    type=options.parse_size,
    metavar="N|WxH",
    help="A picture's shorter side, or its size after cropping; a sound's count of samples.  "
    "[default: 32 for a name, else as it is]",
)
@click.option(
    "--colour/--grey",
    default=None,
    help="Keep or drop a picture's colour.  [default: grey for a name, else as it is]",
)
@click.option("--start", type=float, metavar="SECONDS", help="Where in a sound to begin.")
@click.option("--duration", type=float, metavar="SECONDS", help="How much of a sound to fit.")
@click.option("--steps", type=int, help="Steps of Adam.  [default: 3000]")
@click.option("--seed", type=int, help="Decides the start, batches and noise.  [default: 0]")
@click.option("--batch", type=int, help="Points in each step.  [default: up to 1024]")
@click.option("--lr", "rate", type=float, help="Peak learning rate.  [default: tuned]")
@click.option(
    "--schedule", metavar="cosine|constant", help="The paper's is constant.  [default: cosine]"
)
@click.option("--bandwidth", type=float, help="Scale of the first frequencies.  [default: tuned]")
@click.option("--gain", type=float, help="Scale of later layers' inputs.  [default: tuned]")
@click.option("--depth", type=int, help="Layers before the output.  [default: 3, classical 7]")
@click.option("--width", type=int, help="Units in a classical layer.  [default: 10]")
@click.option("--normalisation", metavar="batch|none", help="BatchNorm or not.  [default: batch]")
@click.option("--circuits", type=int, help="Circuits side by side in a layer.  [default: 1]")
@click.option("--qubits", type=int, help="Qubits in a circuit, 1 to 14.  [default: 8, pure 4]")
@click.option("--uploads", type=int, help="Encoding layers in a circuit.  [default: 2]")
@click.option("--blocks", type=int, help="Blocks in a parameter layer.  [default: 2]")
@click.option("--entangler", metavar="cnot|cz|none", help="The two-qubit gate.  [default: cz]")
@click.option("--wiring", metavar="chain|ring|strong", help="What it joins.  [default: strong]")
@click.option("--noise", type=float, help="Largest RX angle before measuring.  [default: 0]")
@click.option(
    "--backend",
    type=click.Choice(["auto", "native", "torch", "torchquantum"]),
    default="auto",
    show_default=True,
    help="The simulator.",
)
@options.bits
@options.overwrite
@options.device
def fit(
    source: str,
    model: str,
    outdir: Path,
    size: int | tuple[int, int] | None,
    colour: bool | None,
    start: float | None,
    duration: float | None,
    backend: str,
    bits: int | None,
    overwrite: bool,
    device: str | None,
    **flags: Any,
) -> None:
    """Fit one picture or sound.

    INPUT is a file, or the name astronaut, camera or coffee.
    """
    import torch

    from qiren import __version__
    from qiren.dnnlib.media import signal_sources
    from qiren.quantum.simulators.choice import announce
    from qiren.torch_utils.devices import choose_device
    from qiren.training.output import check_usable
    from qiren.training.signal import defaults as fit_defaults
    from qiren.training.signal import folder as fit_folder

    chosen_device = choose_device(device)
    check_usable(outdir, fit_folder.FILES, overwrite)
    selection = signal_sources.Selection(
        size=size, colour=colour, start=start, duration=duration, bits=bits
    )
    if source in signal_sources.BUILTIN_PICTURES:
        target = signal_sources.builtin_picture(source, selection)
    else:
        target = signal_sources.read_signal(options.parse_path(source), selection)
    settings = fit_defaults.resolve(model, target.layout, flags)

    circuit, like = settings.model.circuit, torch.empty(0, device=chosen_device)
    origin = {
        "input": source,
        "start": start,
        "simulator": circuit and announce(circuit, like, backend),
        "device": str(chosen_device),
        "qiren_version": __version__,
    }
    metrics, signal = fit_folder.fit_into(
        outdir, settings, target, chosen_device, backend, origin, overwrite
    )
    if metrics is None:
        options.exit_if_stopped(signal)
        return
    ending = f"Stopped by {signal.name}" if signal else "Finished"
    click.echo(fit_folder.summary(metrics))
    click.echo(
        f"{ending} after {metrics['steps']:,} steps on {target.layout.extent}, in "
        f"{metrics['seconds']:.1f} s. The fit is in {outdir}"
    )
    if target.values.size > _VALUES_PER_PARAMETER * metrics["parameters"]:
        options.say(
            f"The model is small for {target.values.size:,} values. For a closer fit, raise "
            "qiren's --circuits (fastest with --qubits 3) or a classical model's --width."
        )
    options.exit_if_stopped(signal)
