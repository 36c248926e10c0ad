"""The entries of lhotse's recording and cut manifests."""

import math

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.json_record import Record
from kmassets.formats.inputs.listing import Entry, checked_span
from kmassets.formats.inputs.pipes import pipe_entry
from kmassets.formats.inputs.text_file import quoted


def recording_entry(recording: Record) -> Entry:
    """Read one of lhotse's recordings, which must be a single whole file."""
    sources = recording.items("sources")
    if len(sources) != 1:
        return recording.error(f"the recording is spread over {len(sources)} files", "List a cut for each channel")
    whole = _whole(recording, recording.inner(sources[0]))
    if isinstance(whole, InputError):
        return whole
    return whole._replace(id=recording.name("id") or recording.text("id"), samples=recording.count("num_samples"))


def cut_entry(cut: Record) -> Entry:
    """Read one of lhotse's cuts, a part of one channel. It has a speaker if its supervisions agree on one."""
    if (kind := cut.fields.get("type", "MonoCut")) not in ("MonoCut", "Cut"):
        return cut.error(f"a cut of type {quoted(kind)} cannot be read", "Store it with CutSet.save_audios")
    if cut.fields.get("recording") is None:
        return cut.error("the cut has no recording", "Give cuts that have audio, or the features as .npy or ark")
    recording, channel = cut.inner(cut.fields["recording"]), cut.count("channel")
    sources = map(recording.inner, recording.items("sources"))
    source = next((source for source in sources if channel in _channels(source)), None)
    if source is None:
        return cut.error(f"the recording has no channel {channel}", "Correct the cut")
    whole = _whole(recording, source)
    if isinstance(whole, InputError):
        return whole
    speakers = speakers_of(cut)
    channels = _channels(source)
    utterance = Utterance(
        cut.name("id") or cut.text("id"),
        whole.path,
        speakers.pop() if len(speakers) == 1 else None,
        *_span(cut, recording),
        channel=channels.index(channel) if len(channels) > 1 else whole.channel,
        locator=whole.locator,
    )
    return checked_span(utterance, cut.list_file.path, cut.line)


def speakers_of(cut: Record) -> set[str | None]:
    """Everyone whom a cut's supervisions name."""
    return {cut.inner(supervision).speaker() for supervision in cut.items("supervisions")} - {None}


def _channels(source: Record) -> list[int]:
    return [source.inner({"channels": channel}).count("channels") for channel in source.items("channels")]


def _whole(recording: Record, source: Record) -> Entry:
    """All of a source's audio, as yet without an id."""
    if recording.fields.get("transforms"):
        return recording.error("the recording has transforms, which are not applied", "Store the altered audio")
    match source.text("type"):
        case "file" | "url":
            path = source.path("source")
            return path if isinstance(path, InputError) else Utterance("", path)
        case "command":
            return pipe_entry(source.list_file, source.text("source"), source.line, "", None)
        case kind:
            return source.error(f"a source of type {quoted(kind)} cannot be read", "Store the audio in files")


def _span(cut: Record, recording: Record) -> tuple[float, float | None]:
    """Times in the middle of lhotse's samples, so that truncation finds the same ones as its rounding."""
    rate, duration = recording.count("sampling_rate"), cut.seconds("duration")
    if not rate or duration is None:
        raise cut.error("the cut has no duration, or its recording no sampling rate", "Write the manifest again")
    first, count = (math.floor(round(time * rate, 8) + 0.5) for time in (cut.seconds("start") or 0.0, duration))
    if first == 0 and count == recording.count("num_samples"):
        return 0.0, None
    return (first + 0.5) / rate, (first + count + 0.5) / rate
