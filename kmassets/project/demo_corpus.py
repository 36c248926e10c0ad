"""A small corpus of synthetic speech whose phones are known, so that the demo needs no download."""

import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Float64s, Matrix

RATE, HOP = 16_000, 160
UTTERANCES = {"train": 12, "valid": 3}
"""Of each voice."""


class Voice(NamedTuple):
    """Pitch in Hz, and how far a shorter vocal tract raises every resonance."""

    pitch: float
    resonance_scale: float


class Phone(NamedTuple):
    """Resonances as (centre, width) in Hz, and the loudness of the two sources that excite them."""

    resonances: tuple[tuple[float, float], ...]
    voicing: float
    friction: float


def _vowel(*formants: float) -> Phone:
    return Phone(tuple(zip(formants, (90, 120, 170), strict=True)), 0.12, 0.002)


VOICES = {"bass": Voice(95, 0.94), "tenor": Voice(130, 1.0), "alto": Voice(180, 1.07), "soprano": Voice(230, 1.13)}
VOWELS = {
    "IY": _vowel(270, 2290, 3010),
    "EH": _vowel(530, 1840, 2480),
    "AA": _vowel(730, 1090, 2440),
    "ER": _vowel(490, 1350, 1690),
    "UW": _vowel(300, 870, 2240),
}
CONSONANTS = {
    "M": Phone(((250, 60), (1000, 500)), 0.05, 0),
    "N": Phone(((250, 60), (2600, 400)), 0.05, 0),
    "S": Phone(((6200, 900),), 0, 0.04),
    "SH": Phone(((2800, 500), (4000, 900)), 0, 0.06),
    "F": Phone(((4500, 7000),), 0, 0.01),
    "Z": Phone(((200, 80), (6200, 900)), 0.03, 0.03),
}
PHONES = {"SIL": Phone(((500, 1000),), 0, 0), **VOWELS, **CONSONANTS}

_FFT_SIZE = 4096  # Holds the longest phone and its fades.
_FREQUENCIES = np.fft.rfftfreq(_FFT_SIZE, 1 / RATE)
_ROOM_NOISE = 5e-4


def write_demo_corpus(folder: Path) -> None:
    """Write ``{split}/{voice}/*.wav``, and ``{split}.phones.tsv`` with the phone of each 10 ms frame."""
    random = np.random.default_rng(0)
    for split, count in UTTERANCES.items():
        lines = []
        for name, voice in VOICES.items():
            (folder / split / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                stem, script = f"{name}-{split}-{number:02}", _script(random)
                _write_wav(folder / split / name / f"{stem}.wav", _speak(script, voice, random))
                phones = [phone for phone, hops in script for _ in range(hops)]
                # A frame takes the phone at the centre of its window, one hop on; the last two hops start no frame.
                lines.append(f"{stem}\t{','.join(phones[1:-1])}\n")
        (folder / f"{split}.phones.tsv").write_text("".join(lines), encoding="utf-8", newline="\n")


def _script(random: np.random.Generator) -> list[tuple[str, int]]:
    """Words of one to three syllables between pauses, as phones with their lengths in hops."""
    phones = ["SIL"]
    for _ in range(random.integers(4, 9)):
        for _ in range(random.integers(1, 4)):
            phones += [str(random.choice(list(group))) for group in (CONSONANTS, VOWELS)]
        phones.append("SIL")
    return [(phone, int(random.integers(9, 21))) for phone in phones]


def _speak(script: list[tuple[str, int]], voice: Voice, random: np.random.Generator) -> Float64s:
    """Filter one pulse train and fresh noise for each phone, and fade each into the next over one hop."""
    length = HOP * sum(hops for _, hops in script)
    seconds = np.arange(length + _FFT_SIZE) / RATE
    pitch = voice.pitch * (1 + 0.08 * np.sin(random.uniform(2, 5) * seconds + random.uniform(0, 2 * np.pi)))
    pulses = np.diff(np.floor(np.cumsum(pitch) / RATE), prepend=0)
    speech, start = random.normal(0, _ROOM_NOISE, length + HOP), 0
    for name, hops in script:
        phone, size = PHONES[name], (hops + 1) * HOP
        centres, widths = np.array(phone.resonances).T[:, :, None]
        centres = centres * voice.resonance_scale * random.normal(1, 0.02, centres.shape)
        response = (1 / (1 + 2j * (_FREQUENCIES - centres) / widths) ** 2).sum(0)
        voiced = _filtered(pulses[start : start + _FFT_SIZE], response / (1 + _FREQUENCIES / 800))
        hiss = _filtered(random.normal(size=_FFT_SIZE), response)
        fade = np.minimum(1, np.minimum(np.arange(size), np.arange(size, 0, -1)) / HOP)
        sound = phone.voicing * voiced + phone.friction * hiss
        speech[start : start + size] += random.uniform(0.8, 1.2) * fade * sound[-size:]
        start += hops * HOP
    return speech[HOP // 2 : HOP // 2 + length]  # So that each phone begins in the middle of its fade.


def _filtered(source: Float64s, response: Matrix) -> Float64s:
    """The source through a filter, at unit loudness."""
    sound = np.fft.irfft(np.fft.rfft(source - source.mean()) * response)
    return np.asarray(sound / sound.std())


def _write_wav(path: Path, speech: Float64s) -> None:
    with path.open("wb") as file, wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE, len(speech), "NONE", "not compressed"))
        writer.writeframes(np.rint(speech.clip(-1, 1) * 32767).astype(np.int16).tobytes())
