"""A score with the record of how it was made, and the log that a run folder keeps of them."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOG_PATTERN = "metric-*.jsonl"


@dataclass(frozen=True)
class Result:
    """`measure` is the kind of number, such as kid or recall; `name` states its whole protocol."""

    measure: str
    name: str
    value: float
    record: Mapping[str, Any]

    def beats(self, other: "Result") -> bool:
        if self.measure in ("precision", "recall"):
            return self.value > other.value
        return self.value < other.value


def append_to_logs(folder: Path, results: Iterable[Result], scored: Mapping[str, Any]) -> None:
    """A line in metric-NAME.jsonl for each result. `scored` says which generator it is about."""
    for result in results:
        line = {"results": {result.name: result.value}, "metric": result.name}
        with (folder / LOG_PATTERN.replace("*", result.name)).open("a", encoding="utf-8") as file:
            print(
                json.dumps({**line, **scored, **result.record, "timestamp": time.time()}), file=file
            )
