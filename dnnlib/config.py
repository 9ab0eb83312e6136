"""Adding a field to a config whose earlier form is stored in files and in the names of folders."""

import dataclasses
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_ADDED = "added"


def added(default: _Value) -> _Value:
    """A field that earlier releases lack. `default` must do what they did, and never change."""
    return dataclasses.field(default=default, metadata={_ADDED: True})


def shortest_form(config: Any) -> dict[str, Any]:
    """dataclasses.asdict without the added fields that are at their defaults.

    A config that uses nothing new so keeps the form, and the hash, that it always had.
    """
    form = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if not (field.metadata.get(_ADDED) and value == field.default):
            form[field.name] = shortest_form(value) if dataclasses.is_dataclass(value) else value
    return form
