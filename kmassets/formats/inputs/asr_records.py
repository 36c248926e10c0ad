"""The flat entries of FunASR's, WeNet's and NeMo's lists."""

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.json_record import Record
from kmassets.formats.inputs.listing import Entry, checked_span, without_suffix

_NEMO_PLACEHOLDERS = frozenset(10.0**power for power in range(4, 9))  # NeMo's own tools write 100000.


def funasr_entry(record: Record) -> Entry:
    """Read FunASR's entry, which is a whole file. Its ``source_len`` counts 10 ms steps, not samples."""
    return _entry(record, "source", 0.0, None)


def wenet_entry(record: Record) -> Entry:
    """Read WeNet's entry, which is a file or its part from ``start`` to ``end``."""
    return _entry(record, "wav", record.seconds("start") or 0.0, record.seconds("end"))


def nemo_entry(record: Record) -> Entry:
    """Read NeMo's entry: ``duration`` seconds from ``offset``. A placeholder, or none above 0, means the rest."""
    start, duration = record.seconds("offset") or 0.0, record.seconds("duration") or 0.0
    end = start + duration if duration > 0 and duration not in _NEMO_PLACEHOLDERS else None
    audio_key = "audio_filename" if "audio_filename" in record.fields else "audio_filepath"
    return _entry(record, audio_key, start, end, clips=True)


def _entry(record: Record, audio_key: str, start: float, end: float | None, *, clips: bool = False) -> Entry:
    path = record.path(audio_key)
    if isinstance(path, InputError):
        return path
    name = record.name("key") or without_suffix(record.text(audio_key).strip().replace("\\", "/"))
    utterance = Utterance(name, path, record.speaker(), start, end, clips=clips)
    return checked_span(utterance, record.list_file.path, record.line)
