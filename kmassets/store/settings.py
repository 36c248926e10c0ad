"""Everything besides its input files that decides a result, and how it is compared with what a receipt records."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Values = Mapping[str, object]
"""JSON values by name."""


@dataclass(frozen=True)
class Settings:
    """A task's settings by name, to be compared with those in its receipt.

    A setting that a receipt lacks counts as having had its default, or None. So a new one makes nothing stale.
    """

    values: Values = field(default_factory=dict)
    defaults: Values = field(default_factory=dict)
    kind: frozenset[str] = frozenset()
    """The settings with which a result is not a newer one, but another kind of result."""
    readers: tuple[Callable[[Values], Values], ...] = ()
    """Each gives today's spelling of any recorded settings that mean the same as ours."""

    @classmethod
    def of(cls, **values: object) -> "Settings":
        """Settings whose default is None."""
        return cls(_plain(values))

    @classmethod
    def of_kind(cls, **values: object) -> "Settings":
        """Settings whose change makes another kind of result, which the rule on overwriting guards."""
        return cls(_plain(values), kind=frozenset(values))

    @classmethod
    def of_fields(cls, value: "DataclassInstance") -> "Settings":
        """The fields of a dataclass, with their defaults."""
        defaults = {each.name: each.default for each in fields(value) if each.default is not MISSING}
        return cls(_plain(value), _plain(defaults))

    def __or__(self, other: "Settings") -> "Settings":
        values, defaults = {**self.values, **other.values}, {**self.defaults, **other.defaults}
        return Settings(values, defaults, self.kind | other.kind, self.readers + other.readers)

    @property
    def stated(self) -> Values:
        """The settings that differ from their defaults."""
        return {name: value for name, value in self.values.items() if value != self.defaults.get(name)}

    def respelt(self, recorded: Values) -> Values:
        """A receipt's settings in today's spelling."""
        return {**recorded, **{name: value for read in self.readers for name, value in read(recorded).items()}}

    def change_since(self, recorded: Values, only: Iterable[str] | None = None) -> str | None:
        """The first setting that differs, in words. A long value, such as a digest, is not quoted."""
        names, recorded = self.values.keys() if only is None else set(only), self.respelt(recorded)
        for name, now in self.values.items():
            before = recorded.get(name, self.defaults.get(name))
            if name in names and before != now:
                quoted = all(not isinstance(each, dict | list) and len(str(each)) != 24 for each in (before, now))
                return f"{name} changed from {before} to {now}" if quoted else f"{name} changed"
        return None


def _plain(value: object) -> Values:
    """The value as JSON will give it back: with lists for tuples, and text for keys."""
    return dict(json.loads(json.dumps(msgspec.to_builtins(value))))
