"""Running an experiment's studies to its report: say how long, run what is left, and write."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.cache import file_sha256
from qiren.dnnlib.console import log, result_log
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.files import append_line, atomic_write
from qiren.dnnlib.locks import claim
from qiren.dnnlib.outputs import OVERWRITE, check_room
from qiren.experiments import scheduler
from qiren.experiments.jobs import MADE_WITH, Job, Store
from qiren.experiments.report import Report, duration
from qiren.experiments.study import Study

_RUNS, _LOCK = "runs", ".reproduce.lock"
_BAR = "{desc} |{bar}| {n_fmt} of {total_fmt}, {elapsed}"  # Runs differ too much for a rate.


class Experiment(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def studies(self) -> Sequence[Study[Job]]: ...

    def report(self, store: Store, outdir: Path) -> Report:
        """The experiment's report, once all studies are complete.

        It draws its figures into `outdir`.
        """


def check_outdir(outdir: Path, name: str, overwrite: bool) -> None:
    """Refuse, before the runs, a folder that cannot take the report.

    The figures' names are known, and checked, only after the runs.
    """
    check_room(outdir)
    if not overwrite:
        _check_own(outdir, name, [f"{name}.md", f"{name}.csv"])


def conduct(
    experiment: Experiment,
    outdir: Path,
    device: str | None,
    workers: int | None,
    dry_run: bool,
    overwrite: bool,
) -> None:
    store, studies = Store(outdir / _RUNS), experiment.studies
    team = scheduler.Workers.choose(device, workers, sum(study.seeds for study in studies))
    log.info("Timing a few steps of each model.")
    count, seconds = scheduler.forecast(studies, store, team)
    plan = f"{count:,} runs to go: about {duration(seconds)} for {team}."
    (result_log if dry_run else log).info(plan if count else "All runs are done.")
    if dry_run:
        return

    busy = f"another experiment is running in {outdir}"
    with claim(store.root / _LOCK, busy):
        if count:
            log.info(f"Stop at any time: the same command goes on. Logs are in {store.root}")
            studies[0].job.prepare(team.devices[0])
        with (
            closing(scheduler.complete(studies, store, team)) as finished,
            progress_bar("Running", count, " runs", bar_format=_BAR, delay=0) as bar,
        ):
            for _ in finished:
                bar.update()
            bar.total = bar.n  # A search that keeps its start has nothing to confirm.
        with tempfile.TemporaryDirectory(prefix=".report-", dir=store.root) as draft:
            report = experiment.report(store, Path(draft))
            report = replace(report, notes=[*report.notes, _origin(studies, store)])
            report.write(Path(draft, experiment.name))
            _publish(list(Path(draft).iterdir()), outdir, experiment.name, overwrite)
        result_log.info(report.markdown())
        log.info(f"Wrote {outdir / experiment.name}.md, a CSV and the figures.")


def _publish(drafts: Sequence[Path], outdir: Path, name: str, overwrite: bool) -> None:
    if not overwrite:
        _check_own(outdir, name, [draft.name for draft in drafts])
    for draft in drafts:
        append_line(_hashes_file(outdir, name), file_sha256(draft))
        with atomic_write(outdir / draft.name) as file:
            file.write(draft.read_bytes())


def _check_own(outdir: Path, name: str, files: Sequence[str]) -> None:
    """Refuse to replace files that are not as `qiren reproduce` left them.

    A CSV cannot carry a mark, and people add to a report, so these are known by their hashes.
    """
    listing = _hashes_file(outdir, name)
    own = listing.read_text(encoding="ascii").split() if listing.exists() else []
    for path in (outdir / file for file in files):
        if path.exists() and not (path.is_file() and file_sha256(path) in own):
            raise UserError(
                f"{path} is not as `qiren reproduce` left it; move it away, {OVERWRITE}"
            )


def _hashes_file(outdir: Path, name: str) -> Path:
    return outdir / _RUNS / f".{name}"


def _origin(studies: Sequence[Study[Job]], store: Store) -> str:
    outcomes = (store.outcome(job) for study in studies for job in study.runs(store))
    origins = sorted({outcome[MADE_WITH] for outcome in outcomes if outcome})
    caution = " Their times are not comparable." * (len(origins) > 1)
    return f"The runs were made with {'; '.join(origins)}.{caution}" if origins else "All diverged."
