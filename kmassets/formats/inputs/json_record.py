"""One object of a JSON list, whose fields are checked as they are taken."""

from typing import Any

from kmassets.core.errors import InputError
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.text_file import is_count, quoted


class Record:
    """One entry of a list, with its file and line so that an error can name them."""

    __slots__ = ("fields", "line", "list_file")

    def __init__(self, list_file: ListFile, line: int, fields: object) -> None:
        if not isinstance(fields, dict):
            raise list_file.error(f"{quoted(fields)} is not a JSON object", "Write each entry as {...}", line)
        self.list_file = list_file
        self.line = line
        self.fields: dict[str, Any] = fields

    def error(self, cause: str, remedy: str) -> InputError:
        """A fault of this entry."""
        return self.list_file.error(cause, remedy, self.line)

    def text(self, key: str) -> str:
        """A field that must be text."""
        value = self.fields.get(key)
        if not isinstance(value, str):
            raise self._wrong(key, "text")
        return value

    def name(self, key: str) -> str | None:
        """An optional id or speaker, which people also write as a number."""
        value = self.fields.get(key)
        if value is None or isinstance(value, str):
            return value or None
        if isinstance(value, int | float):
            return str(value)
        raise self._wrong(key, "a name")

    def speaker(self) -> str | None:
        """The optional speaker. A stray space does not make another person."""
        return (self.name("speaker") or "").strip() or None

    def count(self, key: str) -> int:
        """A field that must be a whole number."""
        value = self.fields.get(key)
        if isinstance(value, str) and is_count(value):
            return int(value)
        if not isinstance(value, int | float) or not 0 <= value < 2**62 or value % 1:
            raise self._wrong(key, "a whole number")
        return int(value)

    def seconds(self, key: str) -> float | None:
        """An optional time."""
        value = self.fields.get(key)
        return None if value is None else self.list_file.seconds(value, self.line)

    def path(self, key: str) -> str | InputError:
        """The file that a field names, or why it is none."""
        return self.list_file.locate(self.text(key).strip(), self.line)

    def items(self, key: str) -> list[Any]:
        """An optional list."""
        value = self.fields.get(key) or []
        if not isinstance(value, list):
            raise self._wrong(key, "a list")
        return value

    def inner(self, fields: object) -> "Record":
        """An object inside this one."""
        return Record(self.list_file, self.line, fields)

    def _wrong(self, key: str, expected: str) -> InputError:
        found = quoted(self.fields[key]) if key in self.fields else "missing"
        return self.error(f"the field {key!r} is {found}", f"Give it as {expected}")
