"""Reads a pickle as data. Nothing that it names is imported or called: each call is only written down."""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, cast

from kmassets.core.arrays import MAX_LINE_BYTES
from kmassets.core.streams import read_exactly

MAX_INSTRUCTIONS = 2**22  # A model takes a few hundred; a speaker, about fifty.
PERSISTENT_ID = "persistent id"
"""The name of a record that refers to something outside the pickle."""

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTES", "BYTEARRAY")


@dataclass(eq=False, repr=False)
class Record:
    """A class or function that the pickle names, without its module, or the result of calling one."""

    name: str
    args: Any = ()
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    """What was stored in it by key, if it stands for a dict subclass."""
    payload: Any = None
    """Whatever ``load``'s ``on_build`` made of it."""


class _Source:
    """The stream as pickletools sees it, which would otherwise ask for any length that the file claims."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        return bytes(read_exactly(self._stream, size))

    def readline(self) -> bytes:
        return self._stream.readline(MAX_LINE_BYTES)


class _Machine:
    """Pickle's stack machine, over plain values and records."""

    def __init__(self, on_build: Callable[[Record], object]) -> None:
        self.stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[str, Any] = {}
        self._on_build = on_build

    def step(self, code: str, argument: Any) -> None:  # noqa: ANN401, C901
        """Obey one instruction."""
        match code:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self._outer.append(self.stack)
                self.stack = []
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[str(len(self._memo) if argument is None else argument)] = self.stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                self.stack.append(self._memo[str(argument)])
            case "POP":
                self._take(1 if self.stack else None)
            case "POP_MARK":
                self._take(None)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._take(1 if code == "APPEND" else None)
                if isinstance(self.stack[-1], list):
                    self.stack[-1].extend(values)
            case "SETITEM" | "SETITEMS":
                pairs = _as_dict(self._take(2 if code == "SETITEM" else None))
                target = self.stack[-1]
                (target.entries if isinstance(target, Record) else target).update(pairs)
            case "BUILD":
                (state,) = self._take(1)
                record = self.stack[-1]
                record.state = state
                record.payload = self._on_build(record)
            case _:
                value = self._make(code, argument)  # This may swap the stack.
                self.stack.append(value)

    def _make(self, code: str, argument: Any) -> object:  # noqa: ANN401, C901, PLR0911
        match code:
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "DICT":
                return _as_dict(self._take(None))
            case "LIST" | "FROZENSET":
                return self._take(None)
            case "GLOBAL":
                return Record(argument.rpartition(" ")[2])
            case "STACK_GLOBAL":
                name = self._take(2)[1]
                return Record(name if isinstance(name, str) else "")
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                callee, args, *_ = self._take(3 if code == "NEWOBJ_EX" else 2)
                # Before protocol 2, an instance is made by a helper that takes its class.
                return Record(args[0].name if callee.name == "_reconstructor" else callee.name, args)
            case "BINPERSID":
                record = Record(PERSISTENT_ID, self._take(1))
                self._on_build(record)
                return record
            case _ if code == "TUPLE" or code in _TUPLE_SIZES:
                return tuple(self._take(_TUPLE_SIZES.get(code)))
            case _ if code in _CONSTANTS or any(kind in code for kind in _LITERALS):
                return _CONSTANTS.get(code, argument)
            case _:
                raise ValueError(f"it uses the pickle instruction {code}, which no model does")

    def _take(self, count: int | None) -> list[Any]:
        """Pop ``count`` values, or all since the last mark, oldest first."""
        if count is None:
            values, self.stack = self.stack, self._outer.pop()
            return values
        return [self.stack.pop() for _ in range(count)][::-1]


def _as_dict(values: list[Any]) -> dict[Any, Any]:
    # Hashing a deeply nested tuple can take for ever or overflow the stack, and only text keys are ever looked up.
    pairs = zip(values[::2], values[1::2], strict=True)
    return {key if isinstance(key, str) else object(): value for key, value in pairs}


def load(stream: IO[bytes], on_build: Callable[[Record], object]) -> object:
    """The next pickle in the stream. ``on_build`` sees each persistent id and each record given a state.

    It may read on in the stream.
    """
    machine = _Machine(on_build)
    for count, (opcode, argument, _) in enumerate(pickletools.genops(cast("IO[bytes]", _Source(stream)))):
        if count == MAX_INSTRUCTIONS:
            raise ValueError(f"its pickle is past the limit of {MAX_INSTRUCTIONS:,} instructions")
        try:
            machine.step(opcode.name, argument)
        except (AttributeError, LookupError) as error:
            raise ValueError(f"its pickle is malformed at instruction {count}") from error
    return machine.stack.pop()
