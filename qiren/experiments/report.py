"""An experiment's tables, as Markdown for people and as CSV for programs."""

import csv
import io
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qiren.dnnlib.files import atomic_write
from qiren.experiments.jobs import SECONDS, Job, Store
from qiren.experiments.study import Study

_LEGEND = (
    "A cell is best / mean ± standard deviation over the seeds; lower errors are better. Each "
    "column's best mean without a diverged run is bold, however small its lead."
)
_PAPER_LEGEND = " *Paper* is the published value, a best of five."
_CSV_FIELDS = (
    *("table", "row", "column", "published", "best", "mean", "deviation", "values", "diverged"),
    *("parameters", "seconds", "tuned", "runs"),
)


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One cell of a table: a study's results over its seeds.

    `values` has one for each seed that did not diverge, and `seconds` is those runs' mean time.
    """

    values: Sequence[float]
    published: float | None = None
    diverged: int = 0
    parameters: int | None = None
    seconds: float | None = None
    tuned: Mapping[str, float] = field(default_factory=dict)
    runs: Sequence[str] = ()
    higher_is_better: bool = False

    @classmethod
    def of(
        cls, study: Study[Job], store: Store, key: str, published: float | None, scale: float = 1
    ) -> "Cell":
        runs = study.runs(store)
        outcomes = [outcome for job in runs if (outcome := store.outcome(job))]
        return cls(
            values=[scale * outcome[key] for outcome in outcomes],
            published=published,
            diverged=len(runs) - len(outcomes),
            parameters=runs[0].count_parameters(),
            seconds=statistics.mean(x[SECONDS] for x in outcomes) if outcomes else None,
            tuned={knob: runs[0].value(knob) for knob in study.knobs},
            runs=[job.folder_name for job in runs],
        )

    @property
    def summary(self) -> tuple[float | None, float | None, float | None]:
        """The values' best, mean and sample standard deviation."""
        if not self.values:
            return None, None, None
        deviation = statistics.stdev(self.values) if len(self.values) > 1 else None
        best = max(self.values) if self.higher_is_better else min(self.values)
        return best, statistics.mean(self.values), deviation

    def __str__(self) -> str:
        best, mean, deviation = self.summary
        if best is None or mean is None:
            return "diverged"
        text = _digits(mean)
        if deviation is not None:
            text = f"{_digits(best)} / {text} ± {_digits(deviation, 2)}"
        return text + (f" ({self.diverged} diverged)" if self.diverged else "")


@dataclass(frozen=True)
class Row:
    name: str
    cells: Mapping[str, Cell]
    facts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: Sequence[Row]

    def markdown(self) -> str:
        shown = [("Model", [row.name for row in self.rows])]
        for name in dict.fromkeys(name for row in self.rows for name in row.cells):
            cells = [row.cells.get(name) for row in self.rows]
            shown.append((name, _marked(cells)))
            published = [cell and cell.published for cell in cells]
            if any(published):
                shown.append(("Paper", [str(value or "") for value in published]))
        for name in dict.fromkeys(name for row in self.rows for name in row.facts):
            shown.append((name, [row.facts.get(name, "") for row in self.rows]))
        head, *body = zip(*([name, *texts] for name, texts in shown), strict=True)
        lines = [f"| {' | '.join(texts)} |" for texts in (head, *body)]
        lines.insert(1, "|---" * len(head) + "|")
        return "\n\n".join([f"## {self.title}", self.note, "\n".join(lines)])


@dataclass(frozen=True, kw_only=True)
class Report:
    """An experiment's notes, tables and figures. `figures` maps each file's name to its caption."""

    heading: str
    notes: Sequence[str]
    tables: Sequence[Table]
    figures: Mapping[str, str]

    def markdown(self) -> str:
        cells = (x for table in self.tables for row in table.rows for x in row.cells.values())
        legend = _LEGEND + _PAPER_LEGEND * any(cell.published for cell in cells)
        parts = [f"# {self.heading}", *self.notes, legend, *(x.markdown() for x in self.tables)]
        parts += [f"![{name}]({name})\n\n*{caption}*" for name, caption in self.figures.items()]
        return "\n\n".join(parts) + "\n"

    def csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(_CSV_FIELDS)
        for table in self.tables:
            for row in table.rows:
                for column, cell in row.cells.items():
                    place, values = (table.title, row.name, column), " ".join(map(str, cell.values))
                    tuned = " ".join(f"{knob}={value:g}" for knob, value in cell.tuned.items())
                    about = cell.parameters, cell.seconds, tuned, " ".join(cell.runs)
                    writer.writerow(
                        [*place, cell.published, *cell.summary, values, cell.diverged, *about]
                    )
        return text.getvalue()

    def write(self, stem: Path) -> None:
        for suffix, text in ((".md", self.markdown()), (".csv", self.csv())):
            with atomic_write(stem.with_suffix(suffix)) as file:
                file.write(text.encode())


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{_digits(seconds / length, 2)} {unit}"
    return f"{_digits(seconds, 2)} s"


def _marked(cells: Sequence[Cell | None]) -> list[str]:
    means = [cell.summary[1] if cell and not cell.diverged else None for cell in cells]
    pick = max if any(cell and cell.higher_is_better for cell in cells) else min
    best = pick((mean for mean in means if mean is not None), default=math.nan)
    return [
        f"**{x}**" if mean == best else str(x or "") for x, mean in zip(cells, means, strict=True)
    ]


def _digits(value: float, count: int = 3) -> str:
    """The value as text, with `count` significant digits and no exponent."""
    magnitude = math.floor(math.log10(float(f"{value:.{count}g}"))) if value > 0 else 0
    return f"{value:.{max(count - 1 - magnitude, 0)}f}"
