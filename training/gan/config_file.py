"""The file of `--config`: a run's settings.json, or a TOML file of flags."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qiren.dnnlib.config import Setting
from qiren.dnnlib.console import log
from qiren.dnnlib.data.reading import Reading
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, declared_flags, flags_of_other_parts, known_flags
from qiren.training.gan.config import Settings

SETTINGS_FILE, STATS_FILE = "settings.json", "stats.jsonl"
SCORING_FLAGS = ("metrics", "features", "samples")
_MAX_BYTES = 2**24
_WITHOUT_CLASSES: dict[str, Any] = {"classes": [], "class_counts": []}  # The data decide those.
_RECORDS = {  # What a settings.json holds beside the settings.
    *("qiren_version", "device", "gpus", "minutes", "preset", "resume", "snap", "batch_gpu"),
    *("data", "pictures", "data_in_memory", "data_sha256", "data_fingerprint"),
    *("scoring", "precision", "compile", *declared_flags(Reading)),
}


def settings_within(description: Mapping[str, Any]) -> dict[str, Any]:
    """The stored form of `Settings` within the content of a settings.json."""
    return {name: description[name] for name in description if name not in _RECORDS}


def read_stats(folder: Path) -> list[dict[str, float]]:
    *lines, _ = (folder / STATS_FILE).read_bytes().split(b"\n")  # The last may be being written.
    return [{x: float(value) for x, value in json.loads(line).items()} for line in lines]


def read_config(
    path: Path, typed: Flags, declared: Mapping[str, Setting]
) -> tuple[Flags, Settings | None]:
    """The flags that a file gives, and the whole settings if it is a run's.

    The flags that the user `typed` override both, which is up to the caller.
    """
    path = path / SETTINGS_FILE if path.is_dir() else path
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise UserError(f"it is larger than {_MAX_BYTES // 2**20} MiB")
        if path.suffix.lower() == ".json":
            return _of_run(json.loads(content), path, typed)
        flags = _of_toml(tomllib.loads(content.decode("utf-8-sig")), path.parent, declared)
    except UnicodeDecodeError as error:
        raise UserError(f"cannot use {path}: it is not in UTF-8; save it in that") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"cannot use {path}: it is not valid TOML. {error}") from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"cannot use {path}: it is not a run's {SETTINGS_FILE} ({error!r}); "
            "write flags of your own in a .toml file"
        ) from error
    except (ValueError, OSError) as error:
        raise UserError(f"cannot use {path}: {getattr(error, 'strerror', error)}") from error
    outdated = _outdated_by(typed)
    return {name: value for name, value in flags.items() if name not in outdated}, None


def _outdated_by(typed: Flags) -> set[str]:
    """The flags of a file that the typed ones leave with nothing to do."""
    from qiren.training.gan.overrides import idle_flags

    scoring = {*SCORING_FLAGS, "weights"} if is_unscored(typed) else set()
    return {*scoring, *idle_flags(typed), *flags_of_other_parts(Settings, typed)}


def _of_toml(table: Flags, folder: Path, declared: Mapping[str, Setting]) -> Flags:
    flags = known_flags(table, {x: declared[x] for x in declared if x != "config"})
    paths = (name for name in flags if declared[name].kind is Path)
    return flags | {name: folder / declared[name].convert(flags[name]) for name in paths}


def _of_run(stored: Mapping[str, Any], path: Path, typed: Flags) -> tuple[Flags, Settings]:
    """What decided the run. How it was run, such as its device and precision, is left out."""
    from qiren.dnnlib.data.reference import DataReference

    settings = Settings.from_json(
        settings_within({**stored, "generator": stored["generator"] | _WITHOUT_CLASSES})
    )
    flags = {name: stored.get(name) for name in ("preset", "resume", "snap")}
    if typed.get("preset", flags["preset"]) != flags["preset"]:
        raise UserError("it holds every setting, so --preset would change none; leave one out")
    if "data" not in typed:
        if (data := DataReference.described(stored)).absence:
            raise UserError(f"its pictures{data.absence}; give them with --data")
        flags |= {"data": data.path, **vars(data.reading)}
        side = settings.generator.resolution
        if declared_flags(Settings)["resolution"].convert(typed.get("resolution", side)) > side:
            del flags["enlarge"]  # What the run accepted says nothing of a larger size.
    if flags["resume"] and "resume" not in typed:
        log.warning(f"As the run of {path} did, this one starts from {flags['resume']}.")
    if settings.kimg is None and typed.keys().isdisjoint({"kimg", "minutes"}):
        is_own = Path(typed.get("outdir", path)).resolve() == path.parent.resolve()
        if is_own or path.name != SETTINGS_FILE or not (path.parent / STATS_FILE).is_file():
            flags["minutes"] = stored.get("minutes")
        elif stats := read_stats(path.parent):  # The clock ended that run, at this length.
            flags["kimg"] = stats[-1]["kimg"]
    if stored.get("scoring") and not is_unscored(typed):
        flags |= {name: stored["scoring"][name] for name in SCORING_FLAGS}
    return {name: value for name, value in flags.items() if value is not None}, settings


def is_unscored(flags: Flags) -> bool:
    """Whether the flags turn a run's scoring off."""
    return flags.get("metrics") in ("none", ["none"], ("none",), [], ())
