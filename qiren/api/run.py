"""Training a GAN from Python, and the run that this gives."""

import copy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

import torch

from qiren.api.arguments import AnyPath, checked_path
from qiren.api.calling import pass_on, with_gradients
from qiren.api.generator import Generator
from qiren.api.given_data import AnyData, checked_data
from qiren.dnnlib.errors import UserError
from qiren.networks.gan.model_file import SNAPSHOTS, load_snapshot
from qiren.torch_utils.devices import choose_device
from qiren.training.gan.history import History, score_records
from qiren.training.gan.launch import launch
from qiren.training.gan.overrides import idle_flags
from qiren.training.gan.request import Request
from qiren.training.gan.run_folder import RunFolder


class Run:
    """A GAN's run at one moment. Get one from `qiren.train` or `qiren.load_run`.

    `settings` are keywords for `qiren.train`. `stats` has a dictionary for each tick
    and `scores` one for each scored snapshot; both have its `kimg`.
    """

    def __init__(self, path: Path, generator: Generator, kimg: float) -> None:
        history = History.read(path)
        self.path, self.generator, self.kimg = path, generator, kimg
        idle, self.stats = idle_flags(history.settings), history.stats
        self.settings = {"preset": history.circumstances["preset"]}
        self.settings |= {x: value for x, value in history.settings.items() if x not in idle}
        (self.scores,) = score_records([history])

    @property
    def snapshots(self) -> dict[float, Path]:
        """The files of the generators that its folder keeps, by their kimg, the earliest first."""
        numbered = ((x.stem.partition("-")[2], x) for x in self.path.glob(SNAPSHOTS))
        return dict(sorted((int(count) / 1000, x) for count, x in numbered if count.isdecimal()))

    def __repr__(self) -> str:
        return f"<qiren.Run: {self.path}, {self.kimg:g} kimg>"


def train(
    data: AnyData | None,
    outdir: AnyPath,
    *,
    labels: Iterable[int | str] | None = None,
    callback: Callable[[Run], object] | None = None,
    **settings: Any,
) -> Run:
    """Train a GAN, or continue the run in `outdir`. `settings` are the flags of `qiren train`.

    `data` is a path, an array or a torch Dataset. None stands for the data of the run or of
    `config`, or else for the built-in faces. `callback` gets the run after each tick, and ends the
    call by returning True. Under torchrun, only rank 0 calls it, and the others return None.
    """
    if data is None and labels is not None:
        raise UserError("labels need their pictures as data")
    given = None if data is None else checked_data(data, labels)
    flags = settings | {"outdir": checked_path("outdir", outdir)}
    if isinstance(given, Path):
        request = Request.of(flags | {"data": given})
    else:
        request = Request.of(flags, given)
    if request.dry_run:
        raise UserError("dry_run is for the command line; a small kimg makes a trial run")
    if callback is not None and not callable(callback):
        raise UserError(f"callback must be a function of the run, not {callback!r}")
    with with_gradients():
        _, folder, stop = launch(request, None if callback is None else lambda x: callback(_now(x)))
        run = folder and _now(folder)
    pass_on(stop)
    return cast(Run, run)


def load_run(path: AnyPath, device: str | torch.device | None = None) -> Run:
    """Open a run's folder, with its latest generator on `device` (by default a GPU, if any)."""
    folder = checked_path("path", path)
    network, training = load_snapshot(folder)
    return Run(folder, Generator(network.to(choose_device(device)), training), training["kimg"])


def _now(folder: RunFolder) -> Run:
    """The run as it stands, with a generator that later steps leave alone."""
    folder.gan.measure_average()
    network, record = copy.deepcopy(folder.gan.ema).eval(), folder.training_record()
    return Run(folder.path, Generator(network, record), record["kimg"])
