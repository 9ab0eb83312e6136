"""The `qiren` command, and the one place where errors become a line of text."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from qiren.commands.autoencode import autoencode
from qiren.commands.compare import compare
from qiren.commands.dataset import dataset
from qiren.commands.evaluate import evaluate
from qiren.commands.explore import explore
from qiren.commands.export import export
from qiren.commands.figures import edit, mix
from qiren.commands.fit import fit
from qiren.commands.generate import generate
from qiren.commands.info import info
from qiren.commands.interpolate import interpolate
from qiren.commands.project import project
from qiren.commands.render import render
from qiren.commands.reproduce import reproduce
from qiren.commands.spectrum import spectrum
from qiren.commands.train import train
from qiren.commands.upscale import upscale
from qiren.commands.verify_fid import verify_fid
from qiren.dnnlib.console import expendable_output, showing_log
from qiren.dnnlib.errors import UserError, is_out_of_memory
from qiren.dnnlib.processes import collect_garbage_seldom, unwinding_on_signals
from qiren.dnnlib.version import __version__


@click.group(
    commands=[
        *(dataset, train, compare, generate, interpolate, mix, edit, project, upscale),
        *(explore, info, evaluate, verify_fid),
        *(fit, render, export, spectrum, autoencode, reproduce),
    ]
)
@click.version_option(__version__, prog_name="qiren")
def commands() -> None:
    """Train GANs whose generator is an INR, quantum or classical, and fit single signals."""


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line, on `args` or the program's own. A failure raises SystemExit."""
    run(commands, args)


def run(command: click.Command, args: Sequence[str] | None = None) -> None:
    if args is None:
        collect_garbage_seldom()
    with expendable_output(), showing_log(), unwinding_on_signals():
        _run(command, args)


def _run(command: click.Command, args: Sequence[str] | None) -> None:
    try:
        status = command.main(args, standalone_mode=False, help_option_names=["-h", "--help"])
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("interrupted", 130)
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _fail(
            "out of memory; ask for a smaller batch (in training, --batch-gpu), picture or network"
        )
    if status:
        sys.exit(status)


def _fail(message: str, status: int = 1) -> NoReturn:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)
