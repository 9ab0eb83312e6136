"""Configs: frozen dataclasses whose settings are declared once, with flag, help and range.

The checks, the stored form, the command line's options and the Python keywords all follow from
the declaration. Nothing here imports torch or NumPy, so that `--help` stays instant.
"""

import dataclasses
import functools
import operator
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Self, dataclass_transform

from qiren.dnnlib.errors import UserError, check_choice, check_integer, check_number
from qiren.dnnlib.registry import Registry

_KEY = "setting"
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_NOUNS = {int: "whole number", float: "number", bool: "truth value", str: "name", Path: "path"}


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The declaration of a config's field. One without `help` has no flag."""

    default: Any = None
    help: str | None = None
    low: float | None = None
    high: float | None = None
    off: bool = False  # Whether 0 is allowed beside the range.
    choices: Collection[str] = ()
    parts: Registry[Any] | None = None  # The field names one of these, which may add settings.
    none: str | None = None  # The word that stands for None.
    parse: Callable[[Any], Any] | None = None  # For a type that `convert` lacks.
    flag: str = ""  # By default the field's name.
    aliases: tuple[str, ...] = ()
    switch: bool | str = False  # A flag without a value; a name is that of its opposite.
    repeats: bool = False  # Whether a list's flag may be given several times.
    metavar: str | None = None
    stored_as: str = ""  # Its key in files, by default the field's name.
    added: bool = False  # Earlier releases lack it: `default` does what they did, for ever.
    kind: Any = None  # The field's annotation, without None.

    @property
    def name(self) -> str:
        return self.flag.replace("_", "-")

    def convert(self, value: Any) -> Any:
        """The value in the field's type, from a flag's text, a file or Python."""
        if value is None or (isinstance(value, str) and value == self.none):
            return None
        try:
            return self.parse(value) if self.parse else _convert(self.kind, value)
        except UserError:
            raise
        except (TypeError, ValueError, KeyError, OverflowError) as error:
            wanted = self.metavar if self.parse and self.kind is int else _describe(self.kind)
            other = f" or {self.none!r}" if self.none else ""
            raise UserError(f"{self.name} must be {wanted}{other}, not {value!r}") from error

    def check(self, value: Any) -> None:
        if self.parts is not None:
            self.parts.find(value)
        elif self.choices:
            check_choice(self.name, value, self.choices)
        elif self.low is not None and self.high is not None and not (self.off and value == 0):
            name = f"{self.name}, unless it is 0," if self.off else self.name
            kind, *_ = typing.get_args(self.kind) or [self.kind]
            for item in value if isinstance(value, tuple) else [value]:
                if kind is int:
                    check_integer(name, item, int(self.low), int(self.high))
                else:
                    check_number(name, item, self.low, self.high)


def setting(
    default: Any,
    help: str | None = None,
    low: float | None = None,
    high: float | None = None,
    **details: Any,
) -> Any:
    """Declare a field of a `Config`, with a flag of its name. `details` are those of `Setting`.

    A `default` that is a class stands for that class's own defaults.
    """
    metadata = {_KEY: Setting(default=default, help=help, low=low, high=high, **details)}
    if isinstance(default, type):
        return dataclasses.field(default_factory=default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Config:
    """The base of configs. A subclass is a frozen, keyword-only dataclass, checked when built."""

    __dataclass_fields__: typing.ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True)

    def __post_init__(self) -> None:
        for name, declared in settings_of(type(self)).items():
            value = getattr(self, name)
            if value is not None or not _is_optional(type(self), name):
                declared.check(value)
        self.check()

    def check(self) -> None:
        """Raise UserError for values that lie in their ranges, and are wrong all the same."""

    def to_json(self, shortest: bool = False) -> dict[str, Any]:
        """The form that files hold. The `shortest` lacks added settings at their defaults.

        A config that uses nothing new so keeps the form, and the hash, that it always had.
        """
        form = {}
        for name, declared in settings_of(type(self)).items():
            value, default = getattr(self, name), declared.default
            if (
                shortest
                and declared.added
                and value == (default() if callable(default) else default)
            ):
                continue
            form[declared.stored_as] = (
                value.to_json(shortest) if isinstance(value, Config) else value
            )
        return form

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The one migration: today's config from the form that any release stored.

        A setting that the form lacks takes its default, which is what was done before it existed.
        """
        rest, values = {**stored}, {}
        for declared in settings_of(cls).values():
            if declared.parts is not None:
                cls = declared.parts.find(rest.get(declared.stored_as, declared.default)).Config
        for name, declared in settings_of(cls).items():
            if declared.stored_as in rest:
                value = rest.pop(declared.stored_as)
                if value is not None and is_config(declared.kind):
                    value = declared.kind.from_json(value)
                values[name] = tuple(value) if isinstance(value, list) else value
        if rest:
            raise UserError(f"{next(iter(rest))!r} is no setting")
        return cls(**values)


def is_config(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Config)


def settings_of(config: type) -> dict[str, Setting]:
    """Each field's declaration. A field that a subclass gives another default keeps its base's."""
    return _declarations(config)


@functools.cache
def _declarations(config: type) -> dict[str, Setting]:
    found = {}
    for field in dataclasses.fields(config):
        versions = (getattr(x, "__dataclass_fields__", {}).get(field.name) for x in config.__mro__)
        declared = next((x.metadata[_KEY] for x in versions if x and x.metadata), Setting())
        found[field.name] = dataclasses.replace(
            declared,
            flag=declared.flag or field.name,
            stored_as=declared.stored_as or field.name,
            kind=next(x for x in _alternatives(config, field.name) if x is not NoneType),
        )
    return found


@functools.cache
def _alternatives(config: type, name: str) -> tuple[Any, ...]:
    hint = typing.get_type_hints(config)[name]
    return (
        typing.get_args(hint) if typing.get_origin(hint) in (UnionType, typing.Union) else (hint,)
    )


def _is_optional(config: type, name: str) -> bool:
    return NoneType in _alternatives(config, name)


def _convert(kind: Any, value: Any) -> Any:
    if typing.get_origin(kind) is tuple:
        items = [x.strip() for x in value.split(",")] if isinstance(value, str) else value
        items, kinds = list(items) if hasattr(items, "__iter__") else [items], typing.get_args(kind)
        kinds = kinds[:1] * len(items) if kinds[-1] is ... else kinds
        return tuple(_convert(*pair) for pair in zip(kinds, items, strict=True))
    if kind is bool:
        return _TRUTH[str(value).lower()]
    if kind is Path and value != "":  # An unset variable must not come to mean this folder.
        return Path(value).expanduser() if str(value).startswith("~/") else Path(value)
    if kind in (int, float) and not isinstance(value, bool):
        return kind(value) if kind is float or isinstance(value, str) else operator.index(value)
    if kind is str and isinstance(value, str):
        return str(value)
    raise TypeError(kind)


def _describe(kind: Any) -> str:
    if kinds := typing.get_args(kind):
        return f"a list of {'' if kinds[-1] is ... else f'{len(kinds)} '}{_NOUNS[kinds[0]]}s"
    return f"a {_NOUNS.get(kind, 'whole number, number, truth value, name or list of those')}"
