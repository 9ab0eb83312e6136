"""From an experiment's studies to its report: say how long, run what is left, and write."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from qiren.dnnlib.bars import progress_bar
from qiren.dnnlib.console import expendable_output
from qiren.dnnlib.files import check_free, claim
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
        """Once all studies are complete. It draws its figures into `outdir`."""


def check_outdir(outdir: Path, name: str) -> None:
    """Only files that an experiment wrote may be replaced."""
    own = (outdir / _RUNS / f".{name}").exists()
    check_free(outdir, [] if own else [f"{name}.md", f"{name}.csv", f"{name}-*.png"])


def conduct(
    experiment: Experiment, outdir: Path, device: str | None, workers: int | None, dry_run: bool
) -> None:
    store, studies = Store(outdir / _RUNS), experiment.studies
    team = scheduler.Workers.choose(device, workers, sum(study.seeds for study in studies))
    print("Timing a few steps of each model.", file=sys.stderr)
    count, seconds = scheduler.forecast(studies, store, team)
    plan = f"{count:,} runs to go: about {duration(seconds)} for {team}."
    print(plan if count else "All runs are done.", file=sys.stdout if dry_run else sys.stderr)
    if dry_run:
        return

    busy = f"another experiment is running in {outdir}"
    with claim(store.root / _LOCK, busy), expendable_output():
        (store.root / f".{experiment.name}").touch()
        if count:
            print(
                f"Stop at any time: the same command goes on. Logs are in {store.root}",
                file=sys.stderr,
            )
        with (
            closing(scheduler.complete(studies, store, team)) as finished,
            progress_bar("Running", count, " runs", bar_format=_BAR, delay=0) as bar,
        ):
            for _ in finished:
                bar.update()
        report = experiment.report(store, outdir)
        report = replace(report, notes=[*report.notes, _origin(studies, store)])
        report.write(outdir / experiment.name)
        print(report.markdown())
        print(f"Wrote {outdir / experiment.name}.md, a CSV and the figures.", file=sys.stderr)


def _origin(studies: Sequence[Study[Job]], store: Store) -> str:
    outcomes = (store.outcome(job) for study in studies for job in study.runs(store))
    origins = sorted({outcome[MADE_WITH] for outcome in outcomes if outcome})
    caution = " Their times are not comparable." * (len(origins) > 1)
    return f"The runs were made with {'; '.join(origins)}.{caution}" if origins else "All diverged."
