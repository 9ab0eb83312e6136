"""The file of `--config`: a run's settings.json, or a TOML file of flags."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qiren.dnnlib.config import Setting
from qiren.dnnlib.data.reading import ALL, Reading
from qiren.dnnlib.errors import UserError
from qiren.dnnlib.flags import Flags, declared_flags, known_flags
from qiren.training.gan.config import Settings

SETTINGS_FILE = "settings.json"
SCORING_FLAGS = ("metrics", "features", "samples")
_MAX_BYTES = 2**24
_WITHOUT_CLASSES: dict[str, Any] = {"classes": [], "class_counts": []}  # The data decide those.
_RECORDS = {  # What a settings.json holds beside the settings.
    *("qiren_version", "device", "gpus", "minutes", "preset", "resume", "snap", "batch_gpu"),
    *("data", "pictures", "data_in_memory", "data_sha256", "data_fingerprint"),
    *("scoring", "precision", "compile", *declared_flags(Reading)),
}


def stored_settings(description: Mapping[str, Any]) -> Settings:
    """The settings within the content of a settings.json."""
    return Settings.from_json({x: description[x] for x in description if x not in _RECORDS})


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
            return _of_run(json.loads(content), typed)
        return _of_toml(tomllib.loads(content.decode("utf-8-sig")), path.parent, declared), None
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


def _of_toml(table: Flags, folder: Path, declared: Mapping[str, Setting]) -> Flags:
    flags = known_flags(table, {x: declared[x] for x in declared if x != "config"})
    paths = (name for name in flags if declared[name].kind is Path)
    return flags | {name: folder / declared[name].convert(flags[name]) for name in paths}


def _of_run(stored: Mapping[str, Any], typed: Flags) -> tuple[Flags, Settings]:
    """What decided the run. How it was run, such as its device and precision, is left out."""
    settings = stored_settings({**stored, "generator": stored["generator"] | _WITHOUT_CLASSES})
    flags = {name: stored.get(name) for name in ("preset", "resume", "snap")}
    if typed.get("preset", flags["preset"]) != flags["preset"]:
        raise UserError("it holds every setting, so --preset would change none; leave one out")
    if "data" not in typed:
        if stored.get("data_in_memory"):
            raise UserError("its pictures came from a Python program; give them with --data")
        # Runs from before these flags read everything.
        earlier = {"subset": ALL, "split": ALL, "bits": 16, "enlarge": True, "skip_bad": False}
        flags |= {"data": stored["data"]} | {x: stored.get(x, earlier[x]) for x in earlier}
    if "kimg" not in typed:
        flags["minutes"] = stored.get("minutes")
    if stored.get("scoring") and not is_unscored(typed):
        flags |= {name: stored["scoring"][name] for name in SCORING_FLAGS}
    return {name: value for name, value in flags.items() if value is not None}, settings


def is_unscored(flags: Flags) -> bool:
    """Whether the flags turn a run's scoring off."""
    return flags.get("metrics") in ("none", ["none"], ("none",), [], ())
