"""Flags: the flat names of nested configs' settings, as commands, files and keywords give them."""

import dataclasses
import difflib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING
from typing import Any, TypeVar

from qiren.dnnlib.config import Config, Setting, is_config, setting, settings_of
from qiren.dnnlib.errors import UserError

Flags = Mapping[str, Any]
AnyConfig = TypeVar("AnyConfig", bound=Config)


def declared_flags(*configs: type[Config]) -> dict[str, Setting]:
    """The flags of these configs, of those within them, and of every part that they can name."""
    found: dict[str, Setting] = {}
    seen = set()

    def visit(config: type) -> None:
        seen.add(config)
        inherited_last = sorted(settings_of(config), key=lambda x: x not in config.__annotations__)
        for declared in map(settings_of(config).__getitem__, inherited_last):
            if declared.help:
                found.setdefault(declared.flag, declared)
            if is_config(declared.kind) and declared.kind not in seen:
                visit(declared.kind)
        for declared in settings_of(config).values():
            for part in () if declared.parts is None else declared.parts.configs():
                if part not in seen:
                    visit(part)

    for config in configs:
        visit(config)
    return found


def known_flags(given: Flags, declared: Mapping[str, Setting]) -> dict[str, Any]:
    """The given values under their flags' own names. None counts as not given."""
    names = {name: x for x in declared.values() for name in (x.flag, *x.aliases)}
    found = {}
    opposites = {x.switch: x.flag for x in declared.values() if isinstance(x.switch, str)}
    for name, value in given.items():
        if flag := opposites.get(name):
            name, value = flag, None if value is None else not declared[flag].convert(value)
        if (own := names.get(name.replace("-", "_"))) is None:
            near = difflib.get_close_matches(name, names, 1)
            raise UserError(
                f"{name!r} is no setting" + "".join(f"; did you mean {x}?" for x in near)
            )
        if own.flag in found:
            raise UserError(f"{own.name} is given twice, once as {name}")
        if value is not None or own.none:
            found[own.flag] = value
    return found


def fields_from(config: type, flags: Flags) -> dict[str, Any]:
    """The values that the flags give to this config's own fields."""
    own = settings_of(config).items()
    return {name: x.convert(flags[x.flag]) for name, x in own if x.help and x.flag in flags}


def with_flags(config: AnyConfig, flags: Flags) -> AnyConfig:
    """The config under those of the flags that are its own, or of a config within it.

    A flag that names another part changes the class. The settings that both inherit carry over.
    """
    kind: Any = type(config)
    for declared in settings_of(kind).values():
        if declared.parts is not None and declared.flag in flags:
            kind = declared.parts.find(flags[declared.flag]).Config
    values = {}
    for own in dataclasses.fields(kind):
        if config.__dataclass_fields__.get(own.name) is own:
            values[own.name] = getattr(config, own.name)
        elif own.default_factory is not MISSING:
            values[own.name] = own.default_factory()
    values |= {name: with_flags(x, flags) for name, x in values.items() if isinstance(x, Config)}
    return kind(**values | fields_from(kind, flags))


def flags_of(config: Config) -> dict[str, tuple[Setting, Any]]:
    """Each flag that this very config has, with its declaration and value."""
    found: dict[str, tuple[Setting, Any]] = {}
    for name, declared in settings_of(type(config)).items():
        value = getattr(config, name)
        own = {declared.flag: (declared, value)} if declared.help else {}
        for flag, pair in (flags_of(value) if isinstance(value, Config) else own).items():
            if found.setdefault(flag, pair) is not pair:
                raise UserError(f"two parts declare the setting {flag}; rename one")
    return found


def flag_values(config: Config) -> dict[str, Any]:
    return {flag: value for flag, (_, value) in flags_of(config).items()}


def stored_flag_values(config: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The flags' values in a config's stored form, also of parts that are not registered."""
    rest, found = {**stored}, dict[str, Any]()
    for declared in settings_of(config).values():
        if declared.parts is not None:
            with suppress(UserError):
                config = declared.parts.find(rest.get(declared.stored_as, declared.default)).Config
    for declared in settings_of(config).values():
        if is_config(declared.kind):
            found |= stored_flag_values(declared.kind, rest.pop(declared.stored_as, {}))
        else:
            value = rest.pop(declared.stored_as, declared.default)
            found |= {declared.flag: value} if declared.help else {}
    return {
        x: tuple(value) if isinstance(value, list) else value for x, value in (found | rest).items()
    }


def flags_of_other_parts(config: type, chosen: Flags) -> set[str]:
    """The flags that only those parts have which the `chosen` names leave out."""
    found: set[str] = set()
    for flag, declared in declared_flags(config).items():
        if declared.parts is not None and flag in chosen:
            own = set(_plain_flags(declared.parts.find(chosen[flag]).Config))
            found |= {x for part in declared.parts.configs() for x in _plain_flags(part)} - own
    return found


def refuse_foreign_flags(config: Config, flags: Flags) -> None:
    """Refuse a flag of a part that the config does not use, since it would do nothing."""
    own = flags_of(config)
    for flag in (flag for flag in flags if flag not in own):
        for declared, chosen in own.values():
            for name, part in (declared.parts or {}).items():
                if flag in _plain_flags(part.Config):
                    raise UserError(
                        f"--{flag.replace('_', '-')} is for --{declared.name} {name}, "
                        f"and this one is {chosen}"
                    )
        raise UserError(f"--{flag.replace('_', '-')} is for a part that these settings do not use")


def _plain_flags(config: type) -> Iterator[str]:
    for declared in settings_of(config).values():
        yield from _plain_flags(declared.kind) if is_config(declared.kind) else [declared.flag]


class OnDevice(Config):
    """The flag of every job that computes."""

    device: str | None = setting(
        None,
        "Where to run.  [default: a GPU if there is one]",
        parse=str,
        metavar="cpu|cuda[:N]|mps",
    )


class Overwriting(Config):
    """The flag of every job that may find files in its way."""

    overwrite: bool = setting(
        False, "Replace files that are in the way, whoever made them.", switch=True
    )
