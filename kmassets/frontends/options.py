"""Options of a front end: dataclass fields that know their valid values, given as JSON values or as text."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from kmassets.core.errors import InputError
from kmassets.core.wording import suggesting

Options = TypeVar("Options")

SAMPLE_RATES = range(1000, 768_001)
"""In Hz, of audio files and of front ends."""


class Rule(NamedTuple):
    """The valid values of an option, in words and as a function of text that gives None for any other."""

    expects: str
    parse: Callable[[str], Any]


def whole(low: int, high: int) -> Rule:
    """An integer in a closed range."""

    def parse(text: str) -> int | None:
        value = real(low, high).parse(text)
        return int(value) if value is not None and value.is_integer() else None

    return Rule(f"a whole number from {low} to {high}", parse)


def real(low: float, high: float) -> Rule:
    """A number in a closed range."""

    def parse(text: str) -> float | None:
        try:
            return float(text) if low <= float(text) <= high else None
        except ValueError:
            return None

    return Rule(f"a number from {low:g} to {high:g}", parse)


def one_of(*words: str) -> Rule:
    """One of some words, in any letter case."""
    return Rule(" or ".join(words), lambda text: text.lower() if text.lower() in words else None)


FLAG = Rule("true or false", lambda text: {"true": True, "1": True, "false": False, "0": False}.get(text.lower()))
CHANNELS = one_of("mean", "first")
SAMPLE_RATE = whole(SAMPLE_RATES[0], SAMPLE_RATES[-1])


def option(default: object, rule: Rule) -> Any:  # noqa: ANN401  It stands for a field of any type.
    """Declare a dataclass field as an option."""
    return dataclasses.field(default=default, metadata={"rule": rule})


def override(defaults: Options, given: Mapping[str, Any], *, where: str) -> Options:
    """A copy of the dataclass ``defaults`` with the user's options, checked one by one."""
    rules = {field.name: field.metadata["rule"] for field in dataclasses.fields(defaults)}  # type: ignore[arg-type]
    values = {}
    for name, value in given.items():
        if name not in rules:
            remedy = f"{suggesting(name, rules)}The options are {', '.join(rules)}"
            raise InputError(where, f"there is no option {name!r}", remedy)
        values[name] = rules[name].parse(str(value).strip())
        if values[name] is None:
            raise InputError(where, f"option {name} cannot be {value!r}", f"Give {rules[name].expects}")
    return dataclasses.replace(defaults, **values)  # type: ignore[type-var]


def require(where: str, *checks: tuple[bool, str, str]) -> None:
    """Refuse options that disagree. Each check is whether it holds, and the cause and remedy if it does not."""
    for holds, cause, remedy in checks:
        if not holds:
            raise InputError(where, cause, remedy)
