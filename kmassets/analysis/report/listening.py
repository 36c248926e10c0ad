"""The audio of a page: every unit's clips, and one utterance with its spectrogram."""

import base64
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from kmassets.analysis.figures import Figures
from kmassets.analysis.report.clips import CONTEXT_SECONDS, Excerpt, choose_excerpts
from kmassets.analysis.report.pictures import SPECTROGRAM_RATE, spectrogram
from kmassets.core.arrays import Float32s, Labels
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.quality import run_starts
from kmassets.execution.parallel import in_order
from kmassets.frontends.audio import open_audio

_MOST_SAMPLES = 11_500_000  # A byte each, and a third more as text.
_MOST_NAME_BYTES = 1_000_000  # The rest of the page stays under 3 MB.
_MOST_WIDEBAND_UNITS = 4096
_MOST_EXAMPLE_SECONDS, _MOST_EXAMPLE_FRAMES = 6, 600


def short(name: str | None) -> str:
    """The end of a name, so that no list of them can swell the page."""
    return "" if name is None else name if len(name) <= 80 else f"…{name[-79:]}"


def unit_clips(
    lines: Mapping[int, Labels], utterances: Sequence[Utterance], units: Sequence[int], rate: float, threads: int
) -> Figures:
    """One pool of ``audio``. Each unit's ``clips`` are an excerpt's number, and the samples of the unit in it."""
    sample_rate = 16_000 if len(units) <= _MOST_WIDEBAND_UNITS else 8000
    excerpts = choose_excerpts(lines, units, rate, _MOST_SAMPLES / sample_rate)
    # In order, since utterances are read from disk a rank at a time.
    heard = {line: utterances[line] for line in sorted({excerpt.line for excerpt in excerpts})}

    def read(excerpt: Excerpt) -> bytes | InputError:
        try:
            return _companded(_samples(heard[excerpt.line], excerpt.start / rate, excerpt.stop / rate, sample_rate))
        except InputError as error:
            return error

    pool, sources, clips, problems = bytearray(), list[object](), defaultdict(list), []
    room = _MOST_NAME_BYTES
    for excerpt, audio in zip(excerpts, in_order(read, excerpts, min(threads, 8)), strict=True):
        if isinstance(audio, InputError):
            problems.append(f"{short(audio.place)}: {audio.cause}")
            continue
        for unit, first, frames in excerpt.clips:
            start, stop = (round((at - excerpt.start) / rate * sample_rate) for at in (first, first + frames))
            if start < len(audio):
                clips[unit].append((len(sources), start, stop))
        utterance = heard[excerpt.line]
        when = round(excerpt.start / rate, 3)
        sources.append((len(pool), len(audio), short(utterance.id), short(utterance.speaker), when))
        pool += audio
        if (room := room - len(json.dumps(sources[-1]))) < 0:
            break
    return {
        "audio": base64.b64encode(pool).decode(),
        "sampleRate": sample_rate,
        "context": CONTEXT_SECONDS,
        "excerpts": sources,
        "clips": clips,
        "problem": problems[0] if problems else None,
    }


def example(lines: Mapping[int, Labels], recordings: Sequence[Utterance] | None, rate: float | None) -> Figures | None:
    """The opening of an utterance of middling length: its runs of units, and its audio if that can be read."""
    line = sorted(lines, key=lambda line: len(lines[line]))[len(lines) // 2]
    labels = lines[line][: min(_MOST_EXAMPLE_FRAMES, round(_MOST_EXAMPLE_SECONDS * (rate or 100)))]
    if len(labels) < 2:
        return None
    starts = np.flatnonzero(run_starts(labels, np.zeros(0, np.int64)))
    runs = zip(labels[starts].tolist(), starts.tolist(), np.diff(starts, append=len(labels)).tolist(), strict=True)
    shown: Figures = {"line": line, "frames": len(labels), "runs": list(runs), "picture": None, "audio": ""}
    if recordings and rate:
        with suppress(InputError):
            samples = _samples(recordings[line], 0, len(labels) / rate, SPECTROGRAM_RATE)
            samples = np.pad(samples, (0, max(0, round(len(labels) / rate * SPECTROGRAM_RATE) - len(samples))))
            shown |= {"picture": spectrogram(samples), "audio": base64.b64encode(_companded(samples)).decode()}
    return shown


def _samples(utterance: Utterance, start: float, stop: float, sample_rate: int) -> Float32s:
    with open_audio(utterance._replace(start=utterance.start + start, end=utterance.start + stop)) as audio:
        return np.concatenate([block for block, _ in audio.blocks(sample_rate, "mean")])


def _companded(samples: Float32s) -> bytes:
    """Mu-law, which is cut at any sample and costs no time, unlike a codec."""
    level = np.log1p(255 * np.abs(samples).clip(0, 1)) / np.log(256)
    return bytes(np.rint(127 * np.sign(samples) * level).astype(np.int8).data)
