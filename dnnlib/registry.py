"""Registries of the parts that users can add to: front ends, generators and the like."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from qiren.dnnlib.errors import UserError

Part = TypeVar("Part")
_Class = TypeVar("_Class", bound=type)


class Registry(dict[str, type[Part]]):
    """Classes by name. Each has a `Config`, the class of its settings.

    The modules `homes` hold the built-in parts, and are imported only when one is needed.
    `builtin_configs` are their settings, for `--help`, which must not wait for torch.
    """

    def __init__(self, kind: str, homes: Sequence[str]) -> None:
        self.kind, self._homes = kind, homes
        self.builtin_configs: list[type] = []

    def register(self, name: str) -> Callable[[_Class], _Class]:
        """A class decorator that offers a part under this name, and lets its files load."""

        def add(part: _Class) -> _Class:
            # A notebook may define its own class again, but a built-in name keeps its meaning.
            if part.__module__ not in self._homes:
                self._import_homes()
            if name in self and self[name].__module__ in self._homes:
                raise UserError(f"{name} is a built-in {self.kind}; choose another name")
            self[name] = part
            return part

        return add

    def find(self, name: object) -> type[Part]:
        if isinstance(name, str) and name not in self:
            self._import_homes()
        if not isinstance(name, str) or name not in self:
            raise UserError(
                f"the {self.kind} must be one of {', '.join(self)}, not {name!r}; "
                "for one of your own, run or import the file that registers it"
            )
        return self[name]

    def configs(self) -> list[type]:
        """The settings of the built-in parts, and of all that have been registered."""
        return [*self.builtin_configs, *(part.Config for part in cast(Any, self.values()))]

    def _import_homes(self) -> None:
        for home in self._homes:
            importlib.import_module(home)
