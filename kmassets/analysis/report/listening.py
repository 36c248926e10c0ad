"""Reads the audio of a page: every unit's clips, and one utterance with its spectrogram."""

import base64
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kmassets.analysis.checks import timed_exactly
from kmassets.analysis.figures import Figures
from kmassets.analysis.report.clips import Excerpt, Line, candidates, choose_clips
from kmassets.analysis.report.pictures import SPECTROGRAM_RATE, spectrogram
from kmassets.analysis.report.templating import bounded, within
from kmassets.core.arrays import Float32s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.quality import run_starts
from kmassets.execution.parallel import in_order
from kmassets.frontends.audio import open_audio

_MOST_SAMPLES = 10_800_000  # A byte each, and a third more as text.
_MOST_NAME_BYTES = 1_200_000
_MOST_WIDEBAND_UNITS = 2048
_MOST_EXAMPLE_SECONDS, _MOST_EXAMPLE_FRAMES = 6, 600
_PEAK, _MOST_GAIN = 0.9, 100
_READ_THROUGH_SECONDS = 20  # Decoding across a gap is quicker than opening the file again.
_MOST_RETRIED = 16


class Request(NamedTuple):
    """The audio that is wanted of one line, which has ``frames`` labels at ``rate`` a second."""

    line: int
    frames: int
    rate: float
    spans: list[tuple[int, int]]

    def read(self, utterance: Utterance, sample_rate: int) -> list[Float32s]:
        """The samples of each span of frames. Audio of another length than the line is not what was labelled."""
        for timed in timed_exactly([utterance], np.array([self.frames]), self.rate):
            if timed.sample_rate and timed.is_off(self.rate):
                cause = f"lasts {timed.seconds:.2f} s, and its labels {self.frames / self.rate:.2f} s"
                raise InputError(utterance.path, cause, "Label it again")
        parts = []
        for _, group in groupby(self.spans, lambda span: span[0] // (_READ_THROUGH_SECONDS * self.rate)):
            seconds = np.array(list(group)) / self.rate
            start, end = (utterance.start + float(at) for at in seconds.flat[[0, -1]])
            with open_audio(utterance._replace(start=start, end=end)) as audio:
                samples = np.concatenate([block for block, _ in audio.blocks(sample_rate, "mean")])
            bounds = np.rint((seconds - seconds[0, 0]) * sample_rate).astype(np.int64)
            samples = np.pad(samples, (0, max(0, bounds[-1, -1] - len(samples))))
            parts += [samples[first:stop] for first, stop in bounds]
        return parts

    def can_be_read(self, utterance: Utterance) -> bool:
        """Whether ``read`` succeeds now."""
        with suppress(InputError):
            return bool(self.read(utterance, SPECTROGRAM_RATE))
        return False


class Sound(NamedTuple):
    """The clips of a page."""

    data: Figures
    """For ``templates/sound.js``, which describes it."""
    heard: list[int]
    """The lines whose audio was read."""
    unheard: list[Request]
    """A few of those whose audio could not be read, for a later run to try again."""


def unit_clips(
    lines: Mapping[str, Mapping[int, Line]],
    units: Mapping[str, Sequence[int]],
    utterances: Sequence[Utterance],
    rate: float,
    threads: int,
) -> Sound:
    """Choose and read the clips of each stream's ``units``, from a sample of its ``lines``."""
    runs = [own for stream in lines for own in candidates(stream, lines[stream], units[stream], rate)]
    sample_rate, first = 16_000 if len(runs) <= _MOST_WIDEBAND_UNITS else 8000, next(iter(lines.values()))
    chosen = choose_clips(runs, first, rate, _MOST_SAMPLES / sample_rate)
    requests = [
        Request(line, first[line].frames, rate, [excerpt[1:] for excerpt in own])
        for line, own in groupby(chosen.excerpts, lambda excerpt: excerpt.line)
    ]
    # In order, since utterances are read from disk a rank at a time.
    recordings = {request.line: utterances[request.line] for request in requests}

    def read(request: Request) -> list[tuple[bytes, int]] | InputError:
        try:
            return list(map(_levelled, request.read(recordings[request.line], sample_rate)))
        except InputError as error:
            return error

    pool, kept, excerpts, heard, unheard, problem = bytearray(), list[Excerpt](), [], list[int](), [], None
    for request, parts in zip(requests, in_order(read, requests, min(threads, 8)), strict=True):
        if isinstance(parts, InputError):
            unheard.append(request)
            problem = problem or f"{bounded(parts.place)}: {bounded(parts.cause)}"
            continue
        for (start, stop), (audio, gain) in zip(request.spans, parts, strict=True):
            kept.append(Excerpt(request.line, start, stop))
            excerpts.append((len(pool), len(audio), len(heard), round(start / rate, 3), gain))
            pool += audio
        heard.append(request.line)
    clips = defaultdict(list)
    for stream, unit, line, start, stop in chosen.clips:
        at = bisect_right(kept, (line, start, math.inf)) - 1
        if at >= 0 and kept[at].line == line:
            bounds = (round((frame - kept[at].start) / rate * sample_rate) for frame in (start, stop))
            clips[f"{stream}:{unit}".lstrip(":")].append((at, *bounds))
    names = ((bounded(recordings[line].id), bounded(recordings[line].speaker or "")) for line in heard)
    data = {
        "audio": base64.b64encode(pool).decode(),
        "sampleRate": sample_rate,
        "context": chosen.context / rate,
        "mostGain": _MOST_GAIN,
        "lines": heard,
        "names": within(_MOST_NAME_BYTES, names),
        "excerpts": excerpts,
        "clips": clips,
        "unheard": len(unheard),
        "problem": problem,
    }
    return Sound(data, heard, unheard[:: len(unheard) // _MOST_RETRIED + 1])


def example(
    lines: Mapping[str, Mapping[int, Line]],
    heard: Sequence[int],
    utterances: Sequence[Utterance] | None,
    rate: float | None,
) -> Figures | None:
    """The opening of an utterance of middling length: each stream's runs of units, and its audio if any was heard."""
    first = next(iter(lines.values()))
    among = sorted(heard or first, key=lambda line: first[line].frames)
    line = among[len(among) // 2]
    frames = min(len(first[line].labels), _MOST_EXAMPLE_FRAMES, round(_MOST_EXAMPLE_SECONDS * (rate or 100)))
    if frames < 2:
        return None
    name = bounded(utterances[line].id) if utterances else f"line {line + 1}"
    shown: Figures = {"name": name, "frames": frames, "runs": {}, "picture": None, "audio": "", "onset": 0}
    for stream, own in lines.items():
        labels = own[line].labels[:frames]
        starts = np.flatnonzero(run_starts(labels, np.zeros(0, np.int64)))
        shown["runs"][stream] = np.stack([labels[starts], starts, np.diff(starts, append=frames)], axis=1).tolist()
    if heard and utterances and rate:
        with suppress(InputError):
            (samples,) = Request(line, first[line].frames, rate, [(0, frames)]).read(
                utterances[line], SPECTROGRAM_RATE
            )
            shown |= {"picture": spectrogram(samples), "audio": base64.b64encode(_levelled(samples)[0]).decode()}
            loud = np.abs(samples) >= np.abs(samples).max() / 4  # The picture opens there, and not on silence.
            shown["onset"] = int(loud.argmax() * frames / len(samples))
    return shown


def _levelled(samples: Float32s) -> tuple[bytes, int]:
    """Samples brought near full scale, with the gain in dB. Mu-law, unlike a codec, can be cut at any sample."""
    gain = math.floor(20 * math.log10(_PEAK / max(float(np.abs(samples).max(initial=0)), _PEAK / _MOST_GAIN)))
    level = np.log1p(255 * 10 ** (gain / 20) * np.abs(samples)) / np.log(256)
    return bytes(np.rint(127 * np.sign(samples) * level).astype(np.int8).data), gain
