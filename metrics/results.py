"""A score with the record of how it was made, as a table, as JSON and as a line of a log."""

import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from qiren.dnnlib.files import append_line

LOG_PATTERN = "metric-*.jsonl"


@dataclass(frozen=True)
class Result:
    """One measured value, with the record of how it was made.

    `measure` is the kind of number, such as kid or recall; `name` states its whole protocol.
    """

    measure: str
    name: str
    value: float
    record: Mapping[str, Any]


def is_better(metric: str, value: float, other: float) -> bool:
    """Whether `value` beats `other` in a metric's first measure.

    That is the precision for pr, and otherwise a distance.
    """
    return value > other if metric == "pr" else value < other


def format_table(results: Sequence[Result]) -> str:
    """The results of one comparison as a text table."""
    width = max(len(result.name) for result in results)
    lines = [f"{'Metric':<{width}}  {'Value':>12}  Resizing"]
    lines += (f"{r.name:<{width}}  {r.value:>12.6g}  {r.record['resizing']}" for r in results)
    record = results[0].record
    count = record["real_pictures"]
    reals = "given statistics" if count is None else f"{count:,} real pictures"
    return "\n".join(lines) + (
        f"\n\n{record['samples']:,} samples against {reals} at {record['resolution']} px; "
        f"seed {record['seed']}, weights {record['weights_sha256'][:8]}, "
        f"data {record['data_sha256'][:8]}"
    )


def format_json(results: Sequence[Result], scored: Mapping[str, Any]) -> str:
    values = {result.name: result.value for result in results}
    details = {result.name: {**scored, **result.record} for result in results}
    return json.dumps({"results": values, "details": details}, indent=2)


def append_to_logs(folder: Path, results: Sequence[Result], scored: Mapping[str, Any]) -> None:
    """Append a line to metric-NAME.jsonl for each result.

    `scored` says which generator it is about.
    """
    for result in results:
        line: dict[str, Any] = {"results": {result.name: result.value}, "metric": result.name}
        line |= {**scored, **result.record, "timestamp": time.time()}
        append_line(folder / LOG_PATTERN.replace("*", result.name), json.dumps(line))


class Logged(NamedTuple):
    """A line of a log. `data` is the start of the real pictures' hash."""

    name: str
    value: float
    network: str
    kimg: float | None
    data: str


def logged_results(folder: Path) -> Iterator[Logged]:
    for file in sorted(folder.glob(LOG_PATTERN)):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):  # Such as StyleGAN's lines.
                record = json.loads(line)
                name, data = record["metric"], record["data_sha256"][:8]
                yield Logged(name, record["results"][name], record["network"], record["kimg"], data)


def logged_scores(folder: Path, networks: Collection[str], kimg: float | None) -> dict[str, float]:
    """The latest scores that the logs hold for these files at this point of their run.

    A score that was taken against several sets of real pictures is listed for each.
    """
    found: dict[str, dict[str, float]] = {}
    for record in logged_results(folder):
        if record.network in networks and record.kimg == kimg:
            found.setdefault(record.name, {})[record.data] = record.value
    return {
        name if len(by_data) == 1 else f"{name} on data {data}": value
        for name, by_data in found.items()
        for data, value in by_data.items()
    }
