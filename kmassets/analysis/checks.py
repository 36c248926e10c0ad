"""The judgements that a project's checks and a report share, so that both go by the same thresholds."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import Utterance
from kmassets.corpus.durations import Timed, measured_rate, timed_sample

NOT_CHECKED = "Not checked"
"""How the description of a check begins when it had nothing to judge."""
_MOST_DEAD = 0.01
_MOST_IMBALANCE = 3.0


class Checked(NamedTuple):
    """The outcome of one check, as a report shows it."""

    name: str
    state: Literal["error", "warning", "unchecked", "passed"]
    description: str

    @classmethod
    def of(cls, name: str, description: str, *, passed: bool, is_error: bool) -> "Checked":
        """Sort a verdict into its state. A check that had nothing to judge does not count as passed."""
        if passed:
            return cls(name, "unchecked" if description.startswith(NOT_CHECKED) else "passed", description)
        return cls(name, "error" if is_error else "warning", description)


class Balance(NamedTuple):
    """How evenly the frames of one label file fall on its units."""

    name: str
    frames: int
    k: int
    dead: int
    imbalance: float
    largest_unit: int
    largest_share: float

    @classmethod
    def of(cls, name: str, sizes: Sequence[int], k: int) -> "Balance":
        """Measure it from the frames of each unit. ``sizes`` may end at the highest unit in use."""
        frames = sum(sizes)
        shares = np.array(sizes or [0], float) / max(frames, 1)
        dead, imbalance = k - int(np.count_nonzero(shares)), k * float(shares @ shares)
        return cls(name, frames, k, dead, imbalance, int(shares.argmax()), float(shares.max()))


def judge_balance(files: Sequence[Balance]) -> tuple[list[str], str]:
    """A sentence for each way in which units are used too unevenly, and what to say if there is none."""
    faults = []
    for own in files:
        if own.dead > _MOST_DEAD * own.k:
            faults.append(f"{own.dead:,} of {own.k:,} units label no frame of {own.name}.")
        if own.imbalance > _MOST_IMBALANCE:
            largest = f"unit {own.largest_unit} has {own.largest_share:.0%} of {own.name}"
            faults.append(f"The imbalance is {own.imbalance:.1f}: {largest}.")
    return faults, " ".join(
        f"{own.k - own.dead:,} of {own.k:,} units are in use in {own.name}, and the commonest has "
        f"{own.largest_share:.1%} of its {own.frames:,} frames."
        for own in files
    )


class Timing(NamedTuple):
    """A sample of the lines of one label file, each with the length of its audio."""

    name: str
    lines: int
    rate: float | None
    timed: Sequence[Timed]


def judge_rate(files: Sequence[Timing]) -> tuple[list[str], str]:
    """A sentence for each file whose lines do not last as long as their audio, and what to say if there is none."""
    faults, passed, untimed = [], [], []
    for name, lines, rate, timed in files:
        if not (rate and timed):
            untimed.append(name)
        elif off := [each.id for each in timed if each.is_off(rate)]:
            faults.append(
                f"In {name}, {len(off)} of {len(timed)} lines, such as that of {off[0]}, do not last as long as "
                f"their audio at {rate:g} labels a second. They have {measured_rate(timed):.1f} a second."
            )
        else:
            measure = "their audio" if all(each.sample_rate for each in timed) else "their manifest says"
            passed.append(f"In {name}, {len(timed):,} of {lines:,} lines were timed, and last as long as {measure}.")
    unknown = [f"{NOT_CHECKED}: no rate or no audio is known for {', '.join(untimed)}."] if untimed else []
    return faults, " ".join([*passed, *unknown])


def timed_exactly(utterances: Sequence[Utterance], lengths: Int64s, rate: float | None) -> list[Timed]:
    """Time a sample of lines. A compressed file's length is an estimate, so one that seems off is decoded."""
    timed = timed_sample(utterances, lengths)
    if doubted := {own.id for own in timed if rate and not own.plain and own.is_off(rate)}:
        exact = {own.id: _seconds(own) for own in utterances if own.id in doubted}
        timed = [own._replace(seconds=exact.get(own.id, own.seconds)) for own in timed]
    return timed


def _seconds(utterance: Utterance) -> float:
    from kmassets.frontends.audio import open_audio

    with open_audio(utterance) as audio:
        return sum(len(block) for block, _ in audio.blocks(audio.sample_rate, "first")) / audio.sample_rate
