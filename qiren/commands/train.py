"""`qiren train`."""

import json
from typing import Any

import click

from qiren.commands import options
from qiren.dnnlib.console import print_result
from qiren.dnnlib.processes import keep_freed_memory
from qiren.training.gan.request import Request, training_flags


class _WithRegisteredParts(click.Command):
    """A command whose options are made when it runs, and so include those of users' own parts."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        def make(*names: str, **details: Any) -> click.Option:
            return click.Option(names, **details)

        self.params = [options.as_option(x, make) for x in training_flags().values()]
        return super().parse_args(context, args)


@click.command(cls=_WithRegisteredParts)
def train(**flags: Any) -> None:
    """Train a GAN on a set of pictures, or continue the run in --outdir.

    Options without a default here take the preset's value, which --dry-run shows.
    """
    # A switch that is off was not given, and must not override the file of --config.
    switches = {name for name, declared in training_flags().items() if declared.switch}
    request = Request.of({x: v for x, v in options.given(flags).items() if v or x not in switches})
    if request.outdir is None and not request.dry_run:
        raise click.UsageError("Missing option '--outdir'.")

    from qiren.training.gan.launch import launch
    from qiren.training.gan.run_folder import BEST_FILE

    keep_freed_memory()
    description, folder, signal = launch(request)
    if folder is None:
        if description:
            print_result(json.dumps(description, indent=2))
        return
    gan = folder.gan
    where = f" The generator is in {folder.path}" if gan.images_seen else ""
    click.echo(f"{options.ending(signal)} at {gan.images_seen / 1000:g} kimg.{where}")
    if best := folder.best():
        name, value, kimg = best
        click.echo(f"The best {name} was {value:.6g}, at {kimg:g} kimg: {folder.path / BEST_FILE}")
    if gan.images_seen < gan.settings.total_images:
        click.echo("The same command continues the run.")
    if signal:
        click.get_current_context().exit(128 + signal)
