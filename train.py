"""The same as `qiren train`."""

from qiren.cli import run
from qiren.commands.train import train

if __name__ == "__main__":
    run(train)
