"""The codebooks of a file, with all that is known of them, and whether they suit some frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import msgspec

from kmassets.core.codebook import Codebook, FrameKind, Normalisation, SpeakerCodebooks
from kmassets.core.errors import InputError, Problem
from kmassets.core.wording import MOST_NAMED, count, named
from kmassets.corpus.balance import Share
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.shards.base import Shard
from kmassets.formats.codebooks import CODEBOOK_FORMATS, read_codebook
from kmassets.frontends.kinds import difference
from kmassets.stages.work import Result
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.remote import fetched
from kmassets.store.stamps import digest_of

Outline = Mapping[str | None, tuple[str, int]]
"""The id and k of each codebook in a file, by speaker. A codebook for all speakers is under None."""


@dataclass(frozen=True)
class FitRecord:
    """How a codebook was fitted, as far as it says."""

    frames: int = 0
    sampled_frames: int = 0
    unused: int = 0
    steps: list[tuple[int, float, float, int]] = field(default_factory=list)
    """The rows, objective, imbalance and splits of each step, as it stood before its move."""
    settings: dict[str, object] = field(default_factory=dict)
    skipped: list[Problem] = field(default_factory=list)
    shares: list[Share] = field(default_factory=list)
    streams: "dict[str, FitRecord]" = field(default_factory=dict)
    """The record of each stream, if there are several."""

    @classmethod
    def of(cls, codebook: Codebook) -> "FitRecord":
        """Read the record that a codebook carries. It is empty for another tool's codebook."""
        try:
            record = msgspec.convert(dict(codebook.fit), cls)
        except msgspec.ValidationError:
            return cls()
        in_order = [name for name in codebook.several if name in record.streams]  # A file sorts them by name.
        return replace(record, streams={name: record.streams[name] for name in in_order})


@dataclass(frozen=True)
class CodebookFacts:
    """What a receipt says of one codebook, since most formats hold only its centroids."""

    codebook: str
    kind: FrameKind
    k: int
    dim: int
    apply: Normalisation
    fit: FitRecord

    @classmethod
    def of(cls, codebook: Codebook, **more: object) -> Self:
        """The facts of a codebook, with any ``more`` fields that a subclass has."""
        k, dim = max(map(len, codebook.tables.values())), codebook.dim
        return cls(codebook.id, codebook.kind, k, dim, codebook.apply, FitRecord.of(codebook), **more)

    def describe(self) -> Iterator[str]:
        """The summary's sentences about the fit."""
        fit = self.fit
        size = f"{len(fit.streams)} streams for frames" if fit.streams else count(self.k, "centroid")
        line = f"Codebook {self.codebook}: {size} of {self.dim} columns"
        if fit.frames:
            drawn = f"{fit.sampled_frames:,} frames drawn from {len(fit.shares)} inputs"
            line += f", fitted to {drawn if fit.shares else _share(fit.sampled_frames, fit.frames)}"
            line += _of_utterances(fit.settings.get("percent"))
        if fit.steps:
            line += f" in {count(len(fit.steps), 'step')}; inertia in the last step {fit.steps[-1][1]:.6g}"
        yield f"{line}."
        for name, stream in fit.streams.items():
            inertia = f"; inertia in the last step {stream.steps[-1][1]:.6g}" if stream.steps else ""
            unused = f"; {stream.unused:,} will never be a label, for lack of distinct frames" if stream.unused else ""
            yield f"  {name}: k = {stream.settings.get('k')}{inertia}{unused}."
        for own in fit.shares if len(fit.shares) <= MOST_NAMED or "balance" in fit.settings else ():
            size = _duration(own.frames / self.kind.rate) if self.kind.rate else count(own.frames, "frame")
            share = own.drawn / sum(each.drawn for each in fit.shares)
            yield f"  {own.name}: {share:.1%} of the fit, from {own.frames / fit.frames:.1%} of the frames ({size})."
        if fit.unused:
            yield f"There are too few distinct frames: {fit.unused:,} of the centroids will never be a label."


@dataclass(frozen=True)
class Speaker:
    """What a receipt says of one speaker's codebook."""

    key: str
    """A name for all that it was fitted from."""
    codebook: str
    k: int
    frames: int
    sampled_frames: int
    skipped: list[Problem] | None = None


@dataclass(frozen=True)
class SpeakersFacts:
    """What a receipt says of a file with a codebook for each speaker."""

    kind: FrameKind
    k: int
    speakers: dict[str, Speaker]
    fitted: list[str]
    without_frames: list[str]
    without_speaker: int
    percent: float | None = None

    @property
    def outline(self) -> Outline:
        """The id and k of each speaker's codebook."""
        return {name: (own.codebook, own.k) for name, own in self.speakers.items()}

    def describe(self, *, redone: bool) -> Iterator[str]:
        """The summary's sentences about the fit."""
        speakers = self.speakers.values()
        share = _share(sum(own.sampled_frames for own in speakers), sum(own.frames for own in speakers))
        part = _of_utterances(self.percent)
        now = f" ({len(self.fitted):,} fitted now)" if redone and len(self.fitted) < len(speakers) else ""
        yield f"Codebooks of {count(len(speakers), 'speaker')}{now}, k = {self.k:,}, fitted to {share}{part}."
        if fewer := [f"{name} ({own.k:,})" for name, own in self.speakers.items() if own.k < self.k]:
            yield f"Fewer clusters, for lack of distinct frames: {named(fewer)}."
        if self.without_frames:
            yield f"No codebook, for lack of frames: {named(self.without_frames)}."
        if self.without_speaker:
            yield f"Left out {count(self.without_speaker, 'utterance')} with no speaker."


def speakers_id(outline: Outline) -> str:
    """The id of a file of speakers' codebooks."""
    return digest_of(outline)[:12]


def _of_utterances(percent: object) -> str:
    return f" in {100 * percent:g}% of the utterances" if isinstance(percent, float) and percent < 1 else ""


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.2f} h" if seconds >= 360 else f"{seconds:.0f} s"


def _share(sampled: int, frames: int) -> str:
    return f"all {frames:,} frames" if sampled >= frames else f"a sample of {sampled:,} of {frames:,} frames"


@dataclass(frozen=True, repr=False, eq=False)
class Codebooks(Result):
    """One codebook for everyone, or one for each speaker."""

    path: Path
    read: Callable[[], Codebook | SpeakerCodebooks]
    facts: CodebookFacts | SpeakersFacts | None

    @classmethod
    def load(cls, path: Path) -> "Codebooks":
        """Read a codebook file of any format."""
        path = fetched(path)
        content = load_codebooks(path)
        receipt = read_receipt(path.resolve().parent, path.resolve().name, SpeakersFacts)
        is_ours = receipt and not isinstance(content, Codebook) and not receipt.by_content().damage()
        return cls((), None, path, lambda: content, receipt.facts if receipt and is_ours else None)

    @classmethod
    def written(cls, receipt: Receipt[CodebookFacts | SpeakersFacts], corpus: Corpus | None) -> "Codebooks":
        """The codebooks that a task wrote. Their file is read only when they are wanted."""
        return cls([receipt], corpus, receipt.paths[0], partial(load_codebooks, receipt.paths[0]), receipt.facts)

    @cached_property
    def content(self) -> Codebook | SpeakerCodebooks:
        """What the file holds."""
        return self.read()

    @property
    def per_speaker(self) -> bool:
        """Whether each speaker has its own centroids."""
        return not isinstance(self.content, Codebook)

    @cached_property
    def example(self) -> Codebook:
        """The codebook, or the first speaker's, which shows the front end, width and normalisation of all."""
        return self.content if isinstance(self.content, Codebook) else next(iter(self.content.values()))

    @cached_property
    def _outline(self) -> Outline:
        """The id and k of each codebook. Our receipt has them, which spares reading thousands of speakers."""
        if isinstance(self.facts, SpeakersFacts):
            return self.facts.outline
        each: Mapping[str | None, Codebook] = (
            {None: self.content} if isinstance(self.content, Codebook) else self.content  # type: ignore[assignment]
        )
        return {name: (codebook.id, max(map(len, codebook.tables.values()))) for name, codebook in each.items()}

    @cached_property
    def id(self) -> str:
        """A name for the codebooks, which changes whenever a label could."""
        return speakers_id(self._outline) if self.per_speaker else self.example.id

    @cached_property
    def k(self) -> int:
        """The most clusters that any stream or speaker has."""
        return max(k for _, k in self._outline.values())

    @property
    def streams(self) -> dict[str, int]:
        """The k of each stream, if there are several."""
        return {name: len(centroids) for name, centroids in self.example.several.items()}

    def only(self) -> Codebook:
        """The codebook, unless there is one for each speaker."""
        if not isinstance(self.content, Codebook):
            raise InputError(self.path, "holds a codebook for each speaker", "Give a file of one codebook")
        return self.content

    def id_for(self, speaker: str | None) -> str | None:
        """The id of the codebook that labels this speaker, if there is one."""
        found = self._outline.get(speaker if self.per_speaker else None)
        return found and found[0]

    def describe_steps(self) -> Iterator[str]:
        """Each step of the fit of a single codebook, as a table."""
        fit = self.facts.fit if isinstance(self.facts, CodebookFacts) else FitRecord()
        for name, own in (fit.streams or {"": fit}).items():
            yield f"{'step':>5} {'frames':>13} {'objective':>13} {'imbalance':>10} {'splits':>7}  {name}".rstrip()
            for number, (rows, objective, imbalance, splits) in enumerate(own.steps, 1):
                yield f"{number:5} {rows:13,} {objective:13.6g} {imbalance:10.3f} {splits:7,}"

    def describe(self) -> Iterator[str]:
        """The summary's sentences about the codebooks."""
        if isinstance(self.facts, SpeakersFacts):
            yield from self.facts.describe(redone=bool(self.redone))
            return
        facts = self.facts or CodebookFacts.of(self.example)
        yield from facts.describe()
        for receipt in self.receipts:
            if form := CODEBOOK_FORMATS.get(receipt.record.settings.get("format", "")):
                yield from form.notices(facts.kind)


@dataclass(frozen=True)
class _Origin:
    codebook: str
    kind: FrameKind


def load_codebooks(path: Path) -> Codebook | SpeakerCodebooks:
    """Read a codebook file. Bare centroids that we wrote get their front end from their receipt."""
    content = read_codebook(path)
    if isinstance(content, Codebook) and content.kind == FrameKind():
        # The path may be a link to our file, or our file a link. A project's exports share one receipt.
        for own in (path, path.resolve(), path.resolve().with_name("codebook.npz")):
            receipt = read_receipt(own.absolute().parent, own.name, _Origin)
            if receipt and receipt.facts.codebook == content.id:
                return replace(content, kind=receipt.facts.kind)
    return content


def load_codebook(path: Path) -> Codebook:
    """Read a file of one codebook, and refuse one with a codebook for each speaker."""
    return Codebooks.load(path).only()


def require_match(codebook: Codebook, path: Path | str, shards: Sequence[Shard], dim: int | None = None) -> None:
    """Refuse frames of another width or front end than the codebook's. ``dim`` gives the width of audio's frames."""
    for shard in shards:
        ours, theirs = codebook.kind, shard.kind
        if codebook.knows_its_frames and theirs.front_end and (differs := difference(ours, theirs)):
            cause = f"was fitted to frames of {differs[0]}, and {shard.name} has frames of {differs[1]}"
            raise InputError(path, cause, "Use the codebook's front end, or fit one to these frames")
        shape = shard.shape[0], shard.shape[1] or dim
        if shape[0] and shape[1] != codebook.dim:
            frames = shard.files[0] if dim is None else f"the front end {theirs.front_end}"
            cause = f"its centroids have the shape {codebook.centroids.shape}, and the frames of {frames} {shape}"
            transposed = shape[0] == codebook.centroids.shape[1]
            remedy = "Store the frames one to a row" if transposed else "Give a codebook fitted to this kind of frames"
            raise InputError(path, cause, remedy)
