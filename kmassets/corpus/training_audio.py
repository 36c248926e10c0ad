"""Whole 16 kHz mono files of the utterances that fairseq cannot load where they lie."""

import re
import wave
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kmassets.core.addresses import address_of
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.corpus.durations import FAIRSEQ_SAMPLE_RATE
from kmassets.corpus.manifests import whole_file_samples
from kmassets.corpus.shards.base import is_plain, utterance_key
from kmassets.execution.executor import Executor
from kmassets.execution.parallel import in_order
from kmassets.frontends.revisions import REVISION
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.stamps import Digests, digest_of, look_at

AUDIO_FOLDER = f"{PRIVATE}/audio"
"""Below a label folder. No search for audio enters it, so a corpus never comes to hold its own copies."""
_HEADER_BYTES, _SAMPLE_BYTES, _FULL_SCALE = 44, 2, 2**15
_MOST_CLIPPED = 2  # Resampling and lossy codecs overshoot full scale a little. Anything louder is turned down.
_SAME_LENGTH_SECONDS = 0.1  # fairseq's tolerance.
_NAME_CHARACTERS = 40


@dataclass
class TrainingAudio:
    """A folder of copies. Each is named by all that decides its samples, so it is never stale and never rewritten."""

    folder: Path
    mix: str
    """How the labels' front end made one channel of several."""
    digests: Digests
    """Hashes the utterances' files."""

    def __post_init__(self) -> None:
        self.listed = self.written = 0

    def loadable(self, utterances: Sequence[Utterance], executor: Executor) -> Iterator[Utterance]:
        """Each utterance as it is if fairseq can load that, or else its file here, written if it is missing."""
        with executor.reporter.progress("Writing audio for fairseq", len(utterances), "utterances") as advance:
            for utterance, is_copy, is_new in in_order(self._loadable, utterances, executor.compute.threads):
                self.listed, self.written = self.listed + is_copy, self.written + is_new
                advance(1)
                yield utterance

    def _loadable(self, utterance: Utterance) -> tuple[Utterance, bool, bool]:
        if (samples := self._samples_as_it_lies(utterance)) is not None:
            return Utterance(utterance.id, utterance.path, samples=samples, locator=utterance.locator), False, False
        (content,) = self.digests([utterance.path])
        key = digest_of([utterance_key(utterance, content), utterance.rounds, self.mix, REVISION])
        hint = re.sub(r"[^\w-]+", "_", utterance.id)[-_NAME_CHARACTERS:].lstrip("_-")
        path = self.folder / key[:2] / f"{hint}-{key}.wav".lstrip("-")
        if is_new := not (content and _is_whole(path)):
            with replacing(path) as temporary:
                if (peak := self._write(utterance, temporary, 1)) > _MOST_CLIPPED:
                    self._write(utterance, temporary, 1 / peak)
                if not content or self.digests([utterance.path]) != [content]:
                    raise InputError(utterance.path, "changed while it was being read", "Run again")
        return Utterance(utterance.id, str(path), samples=_samples_in(path)), True, is_new

    def _samples_as_it_lies(self, utterance: Utterance) -> int | None:
        """The length of the utterance's own file, or None if fairseq would not read from it what was labelled."""
        from kmassets.frontends.audio import probe

        if address_of(utterance.path) or whole_file_samples(utterance._replace(samples=None)) is None:
            return None
        audio = probe(utterance._replace(start=0.0, end=None))
        is_loadable = is_plain(utterance, audio, self.mix) and audio.sample_rate == FAIRSEQ_SAMPLE_RATE
        return audio.samples if is_loadable else None

    def _write(self, utterance: Utterance, path: Path, gain: float) -> float:
        """Write an utterance as a 16 kHz wav, and return its peak before the gain."""
        from kmassets.frontends.audio import open_audio

        peak = 0.0
        with open_audio(utterance) as audio, wave.open(str(path), "wb") as file:
            file.setparams((1, _SAMPLE_BYTES, FAIRSEQ_SAMPLE_RATE, 0, "NONE", ""))
            for samples, _ in audio.blocks(FAIRSEQ_SAMPLE_RATE, self.mix):
                peak = max(peak, float(np.abs(samples).max(initial=0)))
                scaled = np.rint(samples * (gain * _FULL_SCALE)).clip(-_FULL_SCALE, _FULL_SCALE - 1)
                file.writeframesraw(scaled.astype(np.int16).tobytes())
        stated = utterance.samples
        if stated is not None and abs(audio.decoded - stated) > _SAME_LENGTH_SECONDS * audio.sample_rate:
            cause = f"{utterance.id} has {audio.decoded:,} samples, and its frames were made from {stated:,}"
            raise InputError(utterance.path, cause, "Extract its features again")
        return peak


def _samples_in(path: Path | str) -> int:
    return (look_at(path).size - _HEADER_BYTES) // _SAMPLE_BYTES


def _is_whole(path: Path) -> bool:
    try:
        with wave.open(str(path)) as file:
            return int(file.getnframes()) == _samples_in(path)
    except (OSError, EOFError, wave.Error):
        return False


def lost_audio(manifest: Path, folder: Path) -> str | None:
    """The first of the folder's files that a manifest of ours lists, and that is gone or has another length."""
    with manifest.open(encoding="utf-8", newline="\n") as lines:
        root = Path(next(lines).removesuffix("\n"))
        for name, _, samples in (line.rpartition("\t") for line in lines):
            if (path := root / name).is_relative_to(folder) and _samples_in(path) != int(samples):
                return f"{path} was deleted or changed"
    return None
