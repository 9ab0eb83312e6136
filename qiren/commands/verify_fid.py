"""`qiren verify-fid`."""

from pathlib import Path

import click

from qiren.commands import options
from qiren.commands.parsers import parse_path
from qiren.dnnlib.console import log, print_result
from qiren.dnnlib.errors import UserError
from qiren.metrics.protocol import Scoring


@click.command("verify-fid")
@options.of(Scoring)
@click.option(
    "--torchscript",
    type=parse_path,
    metavar="FILE",
    help="Also check against NVIDIA's inception-2015-12-05.pt, which StyleGAN uses.",
)
@click.option(
    "--samples",
    type=click.IntRange(2, 1000),
    default=64,
    show_default=True,
    help="Pictures on each side.",
)
@options.device
def verify_fid(
    weights: Path | None, torchscript: Path | None, samples: int, device: str | None
) -> None:
    """Check FID against torch-fidelity and clean-fid."""
    from qiren.metrics.crosscheck import TOLERANCE, crosscheck
    from qiren.metrics.features.weights import find_weights
    from qiren.metrics.protocol import FID_FEATURES
    from qiren.torch_utils.devices import choose_device

    chosen_device = choose_device(device)
    found = find_weights(FID_FEATURES, weights)
    kind = "the official" if found.official else "UNOFFICIAL"
    log.info(f"Scoring {samples} pictures against {samples} in each program.")
    agreed = True
    for row in crosscheck(found, torchscript, samples, chosen_device):
        print_result(
            f"{row.metric:<9}  QIREN {row.ours:<12.8g} {row.library:<30}  {row.theirs:<12.8g} "
            f"relative difference {row.error:.1e}"
        )
        agreed &= row.error <= TOLERANCE
    if not agreed:
        raise UserError(f"the scores differ by more than {TOLERANCE:g}, with {kind} weights")
    click.echo(f"All agree to {TOLERANCE:g}, with {kind} weights (SHA-256 {found.sha256}).")
