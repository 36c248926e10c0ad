"""Labels as a result, and what their receipts say."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count as counting
from pathlib import Path

from kmassets.core import arrays
from kmassets.core.addresses import address_of
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.wording import count, named, shown
from kmassets.corpus.columns import utterances_in
from kmassets.corpus.durations import FAIRSEQ_SAMPLE_RATE
from kmassets.corpus.sequences import Joined
from kmassets.corpus.shards.base import Recordings
from kmassets.corpus.training_audio import AUDIO_FOLDER
from kmassets.formats.labels.km import of_stream, read_utterances
from kmassets.stages.work import Result, empty_note, reuse_note
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.stamps import digest_of

SUBWORDS = "subwords.model"
"""The name of the receipt of a folder's subword models."""
_SAMPLED_FILES = 32
_WRITE_AUDIO = "--write-audio (write_audio = true under [labels] in a project) writes such files."


@dataclass(frozen=True)
class LabelFacts:
    """What the receipt of a ``.km`` says of it. The file is one rank's, or a whole split's."""

    split: str
    codebook: str
    kind: FrameKind
    lines: int
    blank_lines: int
    frames: int
    without_codebook: dict[str, int]
    """How many utterances were left out for each speaker that has no codebook."""
    reused_frames: int = 0
    root: str | None = None
    recordings: Recordings | None = None
    ranks: list[tuple[str, str | None]] = field(default_factory=list)
    """Of a split's: the name and digest of each rank's file."""
    forms: list[str] = field(default_factory=list)
    manifest: str | None = None
    """Of a split's: the file beside it that names its lines."""
    audio: tuple[int, int] | None = None
    """Of a split's, if audio was asked for: how many lines name a file of ours, and how many of those were new."""
    precisions: list[str] = field(default_factory=list)
    """Of a rank's, from audio: what the front end computed in."""
    streams: dict[str, int] = field(default_factory=dict)
    """The k of each, if there are several. A rank's lines then hold all labels of one frame after another."""
    manifest_suits: bool = True
    """False if ``manifest`` is the user's own file, in a layout that fairseq does not read."""
    mistimed: tuple[int, str] | None = None
    """Of a rank's, from others' features: how many lines do not last as long as the manifest says, and the first."""
    per_speaker: bool = False
    """Whether each speaker has a codebook, so that a unit means something else for each."""


@dataclass(frozen=True)
class SubwordFacts:
    """What the receipt of a folder's subword models says of them."""

    codebook: str
    size: int
    """How many tokens were asked for."""


@dataclass(frozen=True)
class TokenFacts:
    """What the receipt of a split's tokens and tables says of them."""

    codebook: str
    ranks: list[tuple[str, str | None]]
    forms: list[str]
    counts: dict[str, int]
    """How many tokens each stream has. Empty without subwords."""
    sizes: dict[str, int]
    """The size of each stream's vocabulary."""


def tokens_name(split: str) -> str:
    """The name of a split's file of tokens, and of its receipt."""
    return f"{split}.tokens"


def ranks_of(merged: Receipt[LabelFacts]) -> list[Receipt[LabelFacts]]:
    """The receipts of the ranks that a split was merged from, if all are still there."""
    ranks = []
    for name, digest in merged.facts.ranks:
        rank = read_receipt(merged.folder, name, LabelFacts)
        if rank is None or [stamp.digest for stamp in rank.record.outputs.values()] != [digest]:
            return []
        ranks.append(rank)
    return ranks


def utterances_of(ranks: Sequence[Receipt[LabelFacts]]) -> Sequence[Utterance] | None:
    """The utterances that the ranks hold, or None if nothing names them."""
    parts = [own for receipt in ranks if (own := utterances_in(receipt, receipt.facts.root)) is not None]
    return Joined(parts) if len(parts) == len(ranks) else None


def _missing_audio(rank: Receipt[LabelFacts]) -> Path | None:
    """One of a sample of a rank's audio files that is not on this machine. Stored features outlive their audio."""
    names = rank.columns("path")[0] if rank.facts.root and not rank.damage() else []
    sample = (name for name in names[:: len(names) // _SAMPLED_FILES + 1] if not address_of(name))
    return next((path for name in sample if not (path := Path(rank.facts.root or "", name)).exists()), None)


@dataclass(frozen=True, repr=False, eq=False)
class Labels(Result):
    """The label files of one split, as ``label`` returns them.

    ``len`` gives the number of utterances. Iterating gives each utterance's id and an int32 array with a label for
    each frame, and reads the files as it goes. Where nothing names the utterances, an id is the number of its line,
    from 0. The labels of several streams have the shape (frames, streams).

        labels = km.label("data/train", "km.bin", "labels")
        for name, units in labels:
            print(name, units[:10])
    """

    ranks: Sequence[Receipt[LabelFacts]]
    k: int
    """The number of units, so labels run from 0 to k - 1. Of several streams, it is the largest."""
    merged: Receipt[LabelFacts] | None = None
    tokens: Receipt[TokenFacts] | None = None
    model: Receipt[SubwordFacts] | None = None
    per_speaker: bool = False
    """Whether each speaker has a codebook, so that a unit means something else for each."""
    new_dictionary: Sequence[Receipt[object]] = ()
    """The receipt of ``dict.km.txt``, if this run wrote that. It belongs to the folder, and not to one split."""

    @property
    def id(self) -> str:
        """A short string that changes whenever the labels or the list of utterances do."""
        return digest_of([receipt.record.id for receipt in self.ranks])

    @property
    def path(self) -> Path:
        """The split's ``.km`` file, or the rank's if only one was labelled. Of several streams, it is the first's."""
        return (self.merged or self.ranks[0]).paths[0]

    @property
    def streams(self) -> dict[str, int]:
        """The k of each stream, by its name in files. An only stream has the name ``""``."""
        return self.ranks[0].facts.streams or {"": self.k}

    @property
    def files(self) -> dict[str, Path]:
        """The merged split's ``.km`` of each stream."""
        first = self.ranks[0]
        return {stream: first.folder / f"{of_stream(first.facts.split, stream)}.km" for stream in self.streams}

    @property
    def rank_digests(self) -> list[tuple[str, str | None]]:
        """The name and digest of each rank's file."""
        return [(receipt.name, stamp.digest) for receipt in self.ranks for stamp in receipt.record.outputs.values()]

    @property
    def precisions(self) -> set[str]:
        """The precisions that the audio was encoded in. A device may use another precision than the one asked for."""
        return {own for receipt in self.ranks for own in receipt.facts.precisions}

    @property
    def rate(self) -> float | None:
        """The number of labels for each second of audio, which is fairseq's ``label_rate``. None if it is unknown."""
        return self.ranks[0].facts.kind.rate

    @property
    def codebook(self) -> str:
        """The id of the codebook that made the labels."""
        return self.ranks[0].facts.codebook

    @property
    def frames(self) -> int:
        """The number of labelled frames in all utterances together."""
        return sum(receipt.facts.frames for receipt in self.ranks)

    @property
    def without_codebook(self) -> Counter[str]:
        """How many utterances of each speaker were left out because it has no codebook."""
        return sum((Counter(receipt.facts.without_codebook) for receipt in self.ranks), Counter[str]())

    def __len__(self) -> int:
        return sum(receipt.facts.lines for receipt in self.ranks)

    def __iter__(self) -> Iterator[tuple[str, arrays.Labels]]:
        utterances = utterances_of(self.ranks)
        ids = map(str, counting()) if utterances is None else (utterance.id for utterance in utterances)
        return zip(ids, self.lines(), strict=False)

    def lines(self, stream: str = "") -> Iterator[arrays.Labels]:
        """Each utterance's labels, or only those of one stream."""
        streams = list(self.streams)
        columns = streams.index(stream) if stream or len(streams) == 1 else slice(None)
        for receipt in self.ranks:
            receipt.require_intact()
            for line in read_utterances(receipt.paths[0]):
                yield line.reshape(-1, len(streams))[:, columns]

    def require_frames(self) -> None:
        """Refuse a split that gave no label."""
        if self.source and not self.frames and not self.without_codebook:
            raise replace(self.source, unlisted=()).no_frames(self.skipped)

    def obstacles(self) -> list[str]:
        """What fairseq, which loads the audio itself, needs before it can train on these labels."""
        return [need for need, _ in self._needs()]

    def _needs(self) -> Iterator[tuple[str, str]]:
        """Each of the ``obstacles``, with its remedy."""
        whole, ranks = self.merged and self.merged.facts, [receipt.facts for receipt in self.ranks]
        if whole and whole.ranks and not whole.root:
            yield "a manifest of their audio", "For stored shards, --manifest checks yours and writes it here."
            return
        if whole and not whole.manifest_suits:
            need = f"{whole.manifest} to hold an absolute folder, and then a path, a tab and a length on each line"
            yield need, "Label into another folder to get such a manifest."
        if off := [own.mistimed for own in ranks if own.mistimed]:
            lines = f"{count(sum(number for number, _ in off), 'line')}, such as that of {off[0][1]}"
            need = f"labels that last as long as their audio, unlike {lines}"
            yield need, "Check that --manifest is the list that the features were made from."
        if whole and whole.audio:
            return
        if any(address_of(own.root or "") for own in ranks):
            yield "audio on a disk", _WRITE_AUDIO
        elif gone := next(filter(None, map(_missing_audio, self.ranks[:1])), None):
            yield f"their audio, and {gone} is not there", "If it has moved, give its folder with --root."
        recordings = [own.recordings for own in ranks if own.recordings]
        if rates := sorted({rate for own in recordings for rate in own.sample_rates} - {FAIRSEQ_SAMPLE_RATE}):
            others = named([f"{rate:,}" for rate in rates])
            yield f"audio at {FAIRSEQ_SAMPLE_RATE:,} Hz, not at {others} Hz", _WRITE_AUDIO
        if other := next((own for own in recordings if not own.plain), None):
            yield f"files that it reads as kmassets does, which {other.example or 'one'} is not", _WRITE_AUDIO
        if recordings and whole and whole.manifest == f"{whole.split}.ids":
            yield "a file for each utterance, not parts of recordings or archives", _WRITE_AUDIO

    def describe(self) -> Iterator[str]:
        """See ``Result``."""
        needs = dict(self._needs()) if self.merged and self.rate and not self.per_speaker else {}
        if self.rate is None:
            advice = "The label rate is unknown: it is the features' frame rate."
        elif not self.merged:
            advice = "The ranks are still to be merged."
        else:
            advice = f"{'They have' if needs or self.per_speaker else 'Train with'} label_rate={self.rate:g}."
        reused = sum(receipt.facts.reused_frames for receipt in self.ranks if receipt.redone)
        blank, name = sum(receipt.facts.blank_lines for receipt in self.ranks), self.ranks[0].facts.split
        if self.source and not self.merged:
            name = self.source.part_name([int(receipt.name.rsplit("_", 2)[1]) for receipt in self.ranks])
        each = f" in each of the streams {', '.join(self.streams)}" if len(self.streams) > 1 else ""
        yield (
            f"Labels of {name}: {count(self.frames, 'label')}{reuse_note(reused)} on {count(len(self), 'line')}"
            f"{each}, from codebook {self.codebook}.{empty_note(blank)} {advice}"
        )
        if needs and not self.tokens:  # Tokens and tables are for other trainers.
            remedies = " ".join(dict.fromkeys(needs.values()))
            yield f"If you will train HuBERT on them, fairseq needs {'; and '.join(needs)}. {remedies}"
        if self.merged and (audio := self.merged.facts.audio) and audio[0]:
            now = f" ({audio[1]:,} written now)" if self.merged.redone else ""
            where = shown(self.merged.folder / AUDIO_FOLDER)
            yield f"The manifest names {count(audio[0], 'file')} of 16 kHz audio{now} in {where}."
        yield from self.describe_tokens()
        yield from self.describe_uncovered()

    def summary(self) -> list[str]:
        """The lines that the command prints: how many labels there are, how to train on them, and what was written."""
        return Result.summary(replace(self, receipts=[*self.receipts, *self.new_dictionary]))

    def describe_tokens(self) -> Iterator[str]:
        """A sentence for each stream, on how many subword tokens it has."""
        if self.tokens and self.model:
            for stream, tokens in self.tokens.facts.counts.items():
                size, name = self.tokens.facts.sizes[stream], of_stream(self.ranks[0].facts.split, stream)
                pace = f" ({tokens * self.rate / self.frames:.1f} a second)" if self.rate and self.frames else ""
                short = " Train is too small to give more." if size < self.model.facts.size else ""
                yield f"Tokens of {name}: {tokens:,}{pace}, from a vocabulary of {size:,}.{short}"

    def describe_uncovered(self) -> Iterator[str]:
        """A sentence on the utterances that were left out because their speakers have no codebook."""
        if speakers := self.without_codebook:
            names, split = named(sorted(name or "(none)" for name in speakers)), self.ranks[0].facts.split
            yield f"Left out of {split}: {count(speakers.total(), 'utterance')} of speakers with no codebook: {names}."
