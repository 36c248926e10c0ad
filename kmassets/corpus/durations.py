"""Whether a rate of frames or labels agrees with how long their audio lasts."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.rows import Batch
from kmassets.corpus.shards.base import Recordings, is_plain

FAIRSEQ_SAMPLE_RATE = 16_000
_TIMED_UTTERANCES = 200
_SECONDS_OFF = 0.1  # As fairseq allows.


class Timed(NamedTuple):
    """An utterance's frames, and the length of its audio."""

    id: str
    frames: int
    seconds: float
    sample_rate: int | None
    """None where the audio is out of reach, and a manifest's count was taken to be of 16 kHz samples."""
    plain: bool

    def is_off(self, rate: float) -> bool:
        """Whether its frames last longer or shorter than its audio."""
        return _is_off(self.frames, self.seconds, rate)


def timed_sample(utterances: Sequence[Utterance], lengths: Int64s, most: int = _TIMED_UTTERANCES) -> list[Timed]:
    """Utterances from all over a list, as far as the length of their audio can be found."""
    from kmassets.frontends.audio import probe

    timed, count = [], min(len(utterances), len(lengths))
    for line in Batch(count, min(count, most)).positions().tolist() if count else ():
        utterance, frames = utterances[line], int(lengths[line])
        try:
            audio = probe(utterance)
            seconds, plain = audio.samples / audio.sample_rate, is_plain(utterance, audio)
            timed.append(Timed(utterance.id, frames, seconds, audio.sample_rate, plain))
        except InputError:
            if utterance.samples:
                timed.append(Timed(utterance.id, frames, utterance.samples / FAIRSEQ_SAMPLE_RATE, None, plain=True))
    return timed


def measured_rate(timed: Sequence[Timed]) -> float:
    """Frames for each second of audio."""
    return sum(each.frames for each in timed) / (sum(each.seconds for each in timed) or 1)


def recordings_of(timed: Sequence[Timed]) -> Recordings:
    """What a sample of the utterances shows of their audio files."""
    example = next((each.id for each in timed if not each.plain), None)
    return Recordings(sorted({each.sample_rate for each in timed if each.sample_rate}), example is None, example)


def mistimed(utterances: Sequence[Utterance], lengths: Sequence[int], rate: float) -> list[str]:
    """The ids of the utterances whose frames do not last as long as their manifest says, by fairseq's own test."""
    return [
        utterance.id
        for utterance, frames in zip(utterances, lengths, strict=True)
        if utterance.samples and _is_off(frames, utterance.samples / FAIRSEQ_SAMPLE_RATE, rate)
    ]


def _is_off(frames: int, seconds: float, rate: float) -> bool:
    return abs(frames / rate - seconds) > _SECONDS_OFF + 1 / rate


def require_rate(where: Path | str, rate: float, timed: Sequence[Timed]) -> None:
    """Refuse a rate at which most utterances would not last as long as their audio."""
    if 2 * sum(each.is_off(rate) for each in timed) > len(timed):
        cause = (
            f"at {rate:g} a second its frames do not last as long as their audio: it has {measured_rate(timed):.1f}"
        )
        remedy = "Give the true rate, and the manifest that the features were made from"
        if not any(each.sample_rate for each in timed):
            remedy += ". If its audio is not at 16 kHz, say where that is with --root"
        raise InputError(where, cause, remedy)
