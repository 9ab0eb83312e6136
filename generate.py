"""The same as `qiren generate`."""

from qiren.cli import run
from qiren.commands.generate import generate

if __name__ == "__main__":
    run(generate)
