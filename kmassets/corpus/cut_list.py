"""A listing cut into ranks, and a project's copy of it, from which one rank reads only its own part."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from kmassets.core.corpus import STORED_FIELDS, LeftOut, Listing, MatrixReader, Utterance
from kmassets.core.errors import InputError, Problem
from kmassets.core.files import as_path
from kmassets.corpus.columns import from_columns, identity_of, to_columns
from kmassets.corpus.cuts import fairseq_cuts, kept_cuts
from kmassets.corpus.sequences import Stored
from kmassets.formats.inputs.kaldi_features import ArkReader
from kmassets.formats.inputs.npy import NpyReader
from kmassets.formats.inputs.sovits import SoftReader
from kmassets.store.atomic import replacing
from kmassets.store.locks import locked
from kmassets.store.stamps import digest_of, look_at

if TYPE_CHECKING:
    import pyarrow as pa

_READERS: dict[str, Callable[[], MatrixReader]] = {kind.__name__: kind for kind in (ArkReader, NpyReader, SoftReader)}
_TYPES = "string", "string", "string", "float64", "float64", "int64", "int64", "string", "bool", "bool"


@dataclass(frozen=True)
class Outline:
    """All of a listing but its utterances. ``Listing`` has the meanings."""

    source: str
    root: str
    reader: str | None
    rate: float | None
    problems: list[Problem]
    left_out: list[LeftOut]
    read_from: list[str]
    cuts: list[int]
    identities: list[str]
    """A digest of each rank's utterances. Only a project keeps these, since they cost a pass over the whole list."""
    seams: list[str | None]
    """The id at each cut."""


@dataclass(frozen=True)
class CutList:
    """A listing whose utterances have been dealt to ranks."""

    outline: Outline
    ranks: Sequence[Sequence[Utterance]]
    reader: MatrixReader | None

    @classmethod
    def of(cls, listing: Listing, cuts: list[int]) -> "CutList":
        """Cut a listing that is in memory at these positions."""
        listed = listing.utterances
        ranks: list[Stored[Utterance]] = [
            Stored(stop - start, partial(list, listed[start:stop])) for start, stop in pairwise(cuts)
        ]
        outline = Outline(
            str(listing.source),
            str(listing.root),
            type(listing.reader).__name__ if listing.reader else None,
            listing.rate,
            list(map(Problem.of, listing.problems)),
            [LeftOut(what, list(examples)) for what, examples in listing.left_out],
            list(listing.read_from),
            cuts,
            [],
            [listed[cut].id if cut < len(listed) else None for cut in cuts],
        )
        return cls(outline, ranks, listing.reader)

    def identity(self, rank: int) -> str:
        """A digest of one rank's utterances."""
        known = self.outline.identities
        return known[rank] if known else identity_of(self.ranks[rank], as_path(self.outline.root))


class Lists:
    """How a one-step command cuts a listing: anew each time, by fairseq's rule."""

    def recall(self, request: str) -> CutList | None:  # noqa: ARG002
        """The list that this request gave before, if it need not be read again."""
        return None

    def cut(self, request: str, listing: Listing, nshard: int, cuts: list[int] | None = None) -> CutList:  # noqa: ARG002
        """The listing in ranks, or at the ``cuts`` that stored shards have."""
        return CutList.of(listing, cuts or fairseq_cuts(len(listing.utterances), nshard))


@dataclass(frozen=True)
class _Heading:
    request: str
    stamps: str
    """A digest of the sizes and times of the files and folders in ``read_from``."""
    outline: Outline


class ProjectList(Lists, AbstractContextManager["ProjectList"]):
    """How a project cuts a split: at the same places as last time. ``file`` keeps that list, a batch a rank.

    :param trusted: whether the file stands for the input while the lists and folders behind it look untouched.
        If they do not, it is saved anew at the exit.
    """

    def __init__(self, file: Path, *, trusted: bool) -> None:
        self._file, self._trusted, self._held = file, trusted, ExitStack()
        self._cut: tuple[_Heading, CutList] | None = None

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._held:
            if self._trusted and not error:
                self.save()

    def recall(self, request: str) -> CutList | None:
        """See ``Lists``."""
        if not self._trusted:
            return None
        if not (recalled := self._recall(request)):  # Of the ranks that start together, only the first lists.
            self._held.enter_context(locked(self._file.parent, self._file.name))
        return recalled or self._recall(request)

    def cut(self, request: str, listing: Listing, nshard: int, cuts: list[int] | None = None) -> CutList:
        """See ``Lists``. A file that is missing or damaged only moves the cuts."""
        with suppress(InputError), self._opened() as reader:
            if not cuts and reader.num_record_batches == nshard:
                earlier = (_columns(reader, rank, ["id"])[0] for rank in range(nshard))
                cuts = kept_cuts((utterance.id for utterance in listing.utterances), earlier)
        found = super().cut(request, listing, nshard, cuts)
        identities = list(map(found.identity, range(len(found.ranks))))
        found = replace(found, outline=replace(found.outline, identities=identities))
        self._cut = _heading(request, found.outline), found
        return found

    def save(self) -> None:
        """Write the list that was cut, if it is new."""
        if self._cut and self._cut[0] != self._saved_heading():
            import pyarrow as pa

            heading, found = self._cut
            metadata = {"kmassets": json.dumps(msgspec.to_builtins(heading))}
            schema = pa.schema(zip(STORED_FIELDS, _TYPES, strict=True), metadata)
            with replacing(self._file) as path, path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
                for rank in found.ranks:
                    writer.write_batch(pa.record_batch(to_columns(rank, Path(found.outline.root)), schema=schema))

    def _recall(self, request: str) -> CutList | None:
        heading = self._saved_heading()
        if not (heading and heading.outline.read_from and heading == _heading(request, heading.outline)):
            return None
        outline = heading.outline
        sizes = (stop - start for start, stop in pairwise(outline.cuts))
        ranks = [Stored(size, partial(self._load, outline, rank)) for rank, size in enumerate(sizes)]
        return CutList(outline, ranks, _READERS[outline.reader]() if outline.reader else None)

    def _load(self, outline: Outline, rank: int) -> list[Utterance]:
        with self._opened() as reader:
            utterances = from_columns(_columns(reader, rank, STORED_FIELDS), outline.root)
        if identity_of(utterances, as_path(outline.root)) != outline.identities[rank]:
            raise InputError(outline.source, "has changed while this rank was reading it", "Run again")
        return utterances

    def _saved_heading(self) -> _Heading | None:
        with suppress(InputError), self._opened() as reader:
            return msgspec.convert(json.loads(reader.schema.metadata[b"kmassets"]), _Heading)
        return None

    @contextmanager
    def _opened(self) -> "Iterator[pa.ipc.RecordBatchFileReader]":
        import pyarrow as pa

        try:
            with self._file.open("rb", buffering=0) as file:
                yield pa.ipc.open_file(file)
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException, msgspec.ValidationError) as error:
            raise InputError(self._file, "is missing or damaged", "Delete it, and run again") from error


def _heading(request: str, outline: Outline) -> _Heading:
    return _Heading(request, digest_of([look_at(path)[:2] for path in outline.read_from]), outline)


def _columns(reader: "pa.ipc.RecordBatchFileReader", rank: int, names: Sequence[str]) -> list[list[Any]]:
    batch = reader.get_batch(rank)
    batch.validate(full=True)
    return [batch[name].to_pylist() for name in names]
