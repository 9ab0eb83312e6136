"""What a run's folder says of the run: its settings, statistics and scores."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import stored_flag_values
from qiren.metrics.results import Logged, logged_results
from qiren.training.gan.config import Settings
from qiren.training.gan.config_file import SETTINGS_FILE, STATS_FILE, read_stats, settings_within
from qiren.training.gan.run_log import Record

_CIRCUMSTANCES = ("preset", "data", "pictures", "data_sha256", "resume", "precision", "gpus")


class History(NamedTuple):
    """A run's settings by their flags, its data and the like, its statistics and its scores."""

    circumstances: dict[str, Any]
    settings: dict[str, Any]
    stats: list[Record]
    scores: list[Logged]

    @classmethod
    def read(cls, folder: Path) -> "History":
        if not (folder / SETTINGS_FILE).is_file() or not (folder / STATS_FILE).is_file():
            raise UserError(
                f"{folder} is not a GAN's run: it lacks {SETTINGS_FILE} or {STATS_FILE}"
            )
        try:
            stored = json.loads((folder / SETTINGS_FILE).read_bytes())
            circumstances = {name: stored.get(name) for name in _CIRCUMSTANCES}
            settings = stored_flag_values(Settings, settings_within(stored))
            stats = read_stats(folder)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"cannot read the run in {folder}: {error}") from error
        scores = [x for x in logged_results(folder) if x.kimg is not None]
        return cls(circumstances, settings, stats, scores)


def score_records(histories: Sequence[History]) -> list[list[Record]]:
    """Each run's scores by kimg. Those taken against several sets of real pictures stay apart."""
    sets: dict[str, set[str]] = {}
    for score in (score for history in histories for score in history.scores):
        sets.setdefault(score.name, set()).add(score.data)
    found = []
    for history in histories:
        by_kimg: dict[float, Record] = {}
        for name, value, _, kimg, data in history.scores:
            assert kimg is not None
            label = name if len(sets[name]) == 1 else f"{name} on data {data}"
            by_kimg.setdefault(kimg, {"kimg": kimg})[label] = value
        found.append([by_kimg[kimg] for kimg in sorted(by_kimg)])
    return found


def differences(histories: Sequence[History]) -> dict[str, list[Any]]:
    """Each run's value of the settings in which some differ. A run that lacks one has `...`."""
    runs = [history.circumstances | history.settings for history in histories]
    rows = {flag: [own.get(flag, ...) for own in runs] for run in runs for flag in run}
    return {flag: values for flag, values in rows.items() if values.count(values[0]) < len(values)}
