"""Where the manual of the first release imported ``evaluate`` and ``describe`` from."""

from importlib import import_module


def __getattr__(name: str) -> object:
    if name not in {"describe", "evaluate"}:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("kmassets.analysis.evaluate"), name)
