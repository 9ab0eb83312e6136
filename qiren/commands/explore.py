"""`qiren explore`."""

import os
import tempfile

import click

from qiren.commands import options
from qiren.dnnlib.errors import needing_extra
from qiren.dnnlib.processes import keep_freed_memory


@click.command()
@click.option(
    "--network",
    metavar="PATH",
    help="A run folder, a model file or hf://owner/name.  [default: the built-in generator]",
)
@click.option("--port", type=click.IntRange(1, 65535), help="[default: a free one from 7860]")
@click.option("--browser/--no-browser", default=True, help="Open the page.  [default: browser]")
@options.device
def explore(network: str | None, port: int | None, browser: bool, device: str | None) -> None:
    """Explore a generator in a browser, until Ctrl-C. Only this machine can reach the page."""
    # Gradio's variables could open the page to others, or let it serve more files.
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="qiren-explore-") as folder:
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False"}
        with needing_extra("explore", "qiren explore"):
            import gradio  # noqa: F401
        from qiren.explore.page import serve
        from qiren.explore.scene import Explorer

        keep_freed_memory()
        if network is None:
            options.network_or_builtin(None)
        explorer = Explorer(network, device)
        serve(explorer, port, browser, lambda url: click.echo(f"The page is at {url}"))
