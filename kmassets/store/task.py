"""Work that is done only if its receipt says that it must be, and whose files appear together."""

import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from kmassets.core.addresses import address_behind
from kmassets.core.copies import brought
from kmassets.core.errors import InputError, Problem
from kmassets.store.atomic import absolute, flush, replacing
from kmassets.store.locks import locked, private_folder
from kmassets.store.members import with_members
from kmassets.store.ownership import Claim, Members, Overwrite, is_unreadable, require_replaceable
from kmassets.store.receipt import VERSION, Member, NoFacts, Receipt, Record, read_receipt, receipts_in, stamp_table
from kmassets.store.settings import Settings
from kmassets.store.stamps import Digests, InputFiles, Stamp, digest_of, hash_file, hash_files, holds, look_at
from kmassets.store.tables import Columns, Table

F = TypeVar("F")
G = TypeVar("G")
Hasher = Callable[[Sequence[str], Callable[[], bool]], list[str | None]]
"""Hashes some files, giving up when its second argument says so, as ``hash_files`` does."""
_HASHED_AT_ONCE = 256
_UNSETTLED = "its input changed while it was being made"
_REVISED = "this version of kmassets makes it differently"


@dataclass
class Draft:
    """Where a task writes until it has succeeded, and what its receipt is to say besides its facts."""

    scratch: Path
    """A folder on the outputs' disk, which is removed afterwards."""
    digests: Digests
    """Gives the hashes of the task's input files, as they were before the work."""
    is_foreign: Callable[[str], bool]
    """Whether the output folder has a file of that name which is not this task's."""
    files: dict[str, Path] = field(default_factory=dict)
    rows: Columns | None = None
    skipped: list[Problem] = field(default_factory=list)
    spared: list[str] = field(default_factory=list)
    """Earlier outputs that stay, as the user's."""
    relied_on: list[str] = field(default_factory=list)
    """Others' files in the folder that were found to say what an output would. A change in one redoes the work."""

    def path(self, name: str) -> Path:
        """The temporary path of the output of that name."""
        return self.files.setdefault(name, self.scratch / f"{len(self.files)}.partial")


@dataclass
class Task(Generic[F]):
    """Outputs in one folder that follow from some settings and input files. The work finds ``facts`` of that type."""

    folder: Path
    name: str
    facts: type[F]
    stage: str
    """What it makes, in words that follow "holds"."""
    settings: Settings = field(default_factory=Settings)
    inputs: Callable[[], Iterable[str]] = tuple
    _: KW_ONLY
    outputs: Sequence[str] = ()
    """Names that it is sure to write, so that a foreign file among them is refused before the work."""
    revision: int = 0
    """Raised when a fix changes the stage's outputs."""
    known: Mapping[str, Stamp] = field(default_factory=dict)
    """Stamps of inputs that are our own outputs, which then need no hashing."""
    hash_limit: int | None = None
    """Larger inputs are not hashed, for work that does not read them whole. Touching one then counts as a change."""
    members: Callable[[], Iterable[Member]] = tuple
    one_of_ranks: bool = False
    """Utterances move between ranks, so the caller judges the loss of members for the whole split."""
    recheck: Callable[[Receipt[F]], str | None] = lambda _receipt: None
    """Gives any further reason to redo work that seems done."""
    is_settled: Callable[[], bool] = lambda: True
    """Says after the work whether all that it read besides its inputs is untouched."""
    relocate: Callable[[list[Problem]], list[Problem]] = list
    """Gives the inputs that finished work skipped their paths of today."""
    refresh: Callable[[Receipt[F], Digests], F] = lambda receipt, _digests: receipt.facts
    """Gives the facts of finished work as they are today. Some, such as where a corpus lies, decide no output."""
    take_over: Callable[[Receipt[F]], Receipt[F] | str] = lambda receipt: receipt
    """Puts a receipt of the first release in today's terms, or gives the reason why its work must be redone."""
    keep_as: Callable[[Receipt[F], F], str | None] | None = None
    """For outputs that others' work depends on, such as a codebook: given their receipt and the new facts, a name for
    the folder in which to set them aside when they are replaced unasked."""

    def __post_init__(self) -> None:
        self.folder = absolute(self.folder)
        self.last: Receipt[F] | None = None
        """The receipt that the latest check found."""
        self._checked, self._reason = False, ""

    @property
    def receipt(self) -> Receipt[F]:
        """The receipt of the finished work."""
        if self.why_stale() or self.last is None:
            raise RuntimeError(f"{self.name} is not done.")
        return self.last

    def why_stale(self) -> str | None:
        """The reason to do the work, or None if it is done. It is looked for once."""
        if not self._checked:
            self._reason, self._checked = self._check() or "", True
        return self._reason or None

    def ensure(
        self, make: Callable[[Draft], F], overwrite: Overwrite = Overwrite.NOTHING, hasher: Hasher = hash_files
    ) -> Receipt[F]:
        """The receipt, after calling ``make`` if there is a reason to. A second process waits for the first."""
        if self.why_stale():
            with locked(self.folder, self.name):
                if reason := self._check():
                    self.last = replace(self._make(make, overwrite, hasher), redone=reason)
                self._reason = ""
        return self.receipt

    def _check(self) -> str | None:
        self.last = last = stored = read_receipt(self.folder, self.name, self.facts)
        if last is None or last.record.stage not in {None, self.stage}:
            self.last = None
            return "it has not been made"
        taken = self.take_over(last) if last.record.version < VERSION else last
        if isinstance(taken, str):
            return taken
        last = taken
        is_revised = last.record.settings.get("revision", 0) != self.revision
        if reason := self.settings.change_since(last.record.settings) or (is_revised and _REVISED):
            return reason
        try:
            files, before = InputFiles(self.inputs(), self.known), last.input_stamps()
        except InputError:
            return "its receipt is damaged"
        unsettled = _UNSETTLED if last.record.unsettled else None
        if reason := unsettled or files.change_since(before) or self._harm(last) or self.recheck(last):
            return reason
        self.last = self._renewed(last, files, before)
        if self.last != stored:  # Noting that files were only touched or moved saves hashing them at every check.
            with suppress(InputError), locked(self.folder, self.name, wait=False):
                if read_receipt(self.folder, self.name, self.facts) == stored:
                    self.last = self.last.written()
        return None

    def _harm(self, receipt: Receipt[F]) -> str | None:
        """What has happened to the outputs, or to the files that stand in for some."""
        relied_on = receipt.record.relied_on
        changed = (f"{name} changed" for name in relied_on if not holds(brought(self.folder / name), relied_on[name]))
        return self._wary(receipt).damage() or next(changed, None)

    def _wary(self, receipt: Receipt[G]) -> Receipt[G]:
        """The receipt as its outputs are judged: a one-step command's codebook by content, others first by time."""
        return receipt.by_content() if self.keep_as and receipt.record.members else receipt

    def _renewed(self, last: Receipt[F], files: InputFiles, before: list[Stamp]) -> Receipt[F]:
        """The receipt of finished work, with the times, paths and spellings of today."""
        record, facts, now = last.record, self.refresh(last, files.digests), list(files.stamps.values())
        outputs = {name: _stamped(self.folder / name, stamp.digest) for name, stamp in record.outputs.items()}
        if record.version < VERSION:
            record = self._with_members(self._record(outputs, now, record.rows, record.skipped, record.seconds), files)
        elif now != before:
            record = self._with_members(replace(record, inputs=stamp_table(now)), files)
        elif record.members and look_at(record.members[0].path).size < 0:
            record = self._with_members(record, files)
        settings = dict(self.settings.respelt(record.settings))
        record = replace(record, settings=settings, outputs=outputs, skipped=self.relocate(record.skipped))
        return replace(last, record=record, facts=facts)

    def _with_members(self, record: Record, files: InputFiles) -> Record:
        return with_members(record, list(self.members()), files.stamps, self.folder)

    def _record(
        self,
        outputs: dict[str, Stamp],
        inputs: list[Stamp],
        rows: Table | None,
        skipped: list[Problem],
        seconds: float,
    ) -> Record:
        content = [stamp.digest or stamp[:2] for stamp in outputs.values() or inputs]
        return Record(
            self.stage,
            digest_of([self.settings.stated, content, len(skipped)]),
            {**self.settings.values, "revision": self.revision},
            outputs,
            inputs=stamp_table(inputs),
            rows=rows,
            skipped=skipped,
            seconds=seconds,
        )

    def _make(self, make: Callable[[Draft], F], overwrite: Overwrite, hasher: Hasher) -> Receipt[F]:
        started, files = time.monotonic(), InputFiles(self.inputs(), self.known)
        earlier = read_receipt(self.folder, self.name, NoFacts)
        earlier = earlier and self._wary(earlier)
        with suppress(InputError):
            files.recall(earlier.input_stamps() if earlier else ())
        all_ours = earlier is None and is_unreadable(self.folder, self.name)

        def is_foreign(name: str) -> bool:
            return not all_ours and not (earlier and name in _names(earlier)) and brought(self.folder / name).exists()

        def require(names: Mapping[str, Path | None], members: Members | None) -> None:
            self._require_writable(files, names)
            claim = Claim(self.folder, self.stage, self.settings, members)
            require_replaceable(claim, overwrite, [earlier] if earlier else [], {} if all_ours else names)

        require(dict.fromkeys(self.outputs), None if self.one_of_ranks else Members(self.members))
        with self._scratch() as scratch:
            with self._hashing(files, hasher):
                facts = make(draft := Draft(scratch, files.digests, is_foreign))
            require(draft.files, None)
            for temporary in draft.files.values():
                flush(temporary)
            outputs = {name: _stamped(path, hash_file(path)) for name, path in draft.files.items()}
            rows, seconds = None if draft.rows is None else Table.of(draft.rows), round(time.monotonic() - started, 3)
            record = self._record(outputs, files.settled(), rows, draft.skipped, seconds)
            relied_on = {name: _stamped(path := self.folder / name, hash_file(path)) for name in draft.relied_on}
            record = replace(self._with_members(record, files), unsettled=not self.is_settled(), relied_on=relied_on)
            kept = None if overwrite else self._set_aside(record, facts)
            staying = [*draft.files, *draft.spared]
            abandoned = earlier.remove_outputs(keeping=staying, edited=bool(overwrite)) if earlier else ()
            made = Receipt(self.folder, self.name, record, facts, kept=kept, abandoned=abandoned)
            return self._commit(made, draft, earlier)

    def _set_aside(self, record: Record, facts: F) -> Path | None:
        """Copy the outputs that are about to be replaced, with their receipt, if ``keep_as`` names a folder."""
        if not self.keep_as or not (last := self.last) or not (place := self.keep_as(last, facts)):
            return None
        owned = {name: stamp for name, stamp in last.record.outputs.items() if holds(self.folder / name, stamp)}
        if _digests(owned) <= _digests(record.outputs):
            return None
        folder = private_folder(self.folder, "replaced") / Path(place).name
        # At an address, the working folder may hold a copy that has been deleted there.
        if not address_behind(self.folder) and (same := _holding(folder.parent, _digests(owned))):
            return same
        for name in owned:
            with replacing(folder / name) as temporary:
                shutil.copy2(self.folder / name, temporary)
        note = Record(self.stage, last.record.id, last.record.settings, owned)
        Receipt(folder, self.name, note, last.facts).written()
        return folder

    def _commit(self, receipt: Receipt[F], draft: Draft, earlier: Receipt[NoFacts] | None) -> Receipt[F]:
        """Rename the draft into place. Old outputs go first, so a kill leaves a gap and never a mismatched pair."""
        names = list(draft.files)
        for name in names[1:]:
            (self.folder / name).unlink(missing_ok=True)
        there = {
            name: (earlier and earlier.owns(name)) or _stamped(self.folder / name, None)
            for name in names[:1]
            if (self.folder / name).exists()
        }
        receipt = replace(receipt, record=replace(receipt.record, replaced=there)).written()
        for name, temporary in draft.files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            temporary.replace(self.folder / name)
        return receipt

    def _require_writable(self, files: InputFiles, names: Iterable[str]) -> None:
        """Refuse, even with ``--replace``, to overwrite what is no file, or an input by whatever path it goes."""
        for output in (self.folder / name for name in names):
            if output.exists() and not output.is_file():
                raise InputError(
                    output, f"is {'a folder' if output.is_dir() else 'a device or a pipe'}", "Name a file"
                )
            now = look_at(output)[:4]
            alike = (path for path, stamp in files.stamps.items() if now[0] >= 0 and stamp[:4] == now)
            if address_behind(output) in files.stamps or any(map(output.samefile, alike)):
                raise InputError(output, "is an input, and would be overwritten", "Name a new file")

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        scratch = private_folder(self.folder, "drafts") / self.name
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed run left.
        scratch.mkdir(exist_ok=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def _hashing(self, files: InputFiles, hasher: Hasher) -> Iterator[None]:
        """Hash the inputs beside the work, which also reads them ahead of it."""
        failed, paths = threading.Event(), list(files.stamps)
        files.hash_files = lambda paths: hasher(paths, failed.is_set)
        if self.hash_limit is not None and sum(stamp.size for stamp in files.stamps.values()) > self.hash_limit:
            paths = []

        def hash_all() -> None:
            for start in range(0, len(paths), _HASHED_AT_ONCE):
                if not failed.is_set():
                    files.digests(paths[start : start + _HASHED_AT_ONCE])

        with ThreadPoolExecutor(1) as pool:
            try:
                hashing = pool.submit(hash_all)
                yield
                hashing.result()
            finally:
                failed.set()


def _digests(stamps: Mapping[str, Stamp]) -> set[str | None]:
    return {stamp.digest for stamp in stamps.values()}


def _holding(replaced: Path, digests: set[str | None]) -> Path | None:
    """The folder in which files of this very content are set aside already, if there is one."""
    for folder in sorted(replaced.glob("*/")) if None not in digests else ():
        for kept in (read_receipt(folder, name, NoFacts) for name in receipts_in(folder)):
            if kept and _digests(kept.record.outputs) == digests and not kept.by_content().damage():
                return folder
    return None


def _stamped(path: Path, digest: str | None) -> Stamp:
    return Stamp(*look_at(path)[:2], digest=digest)


def _names(receipt: Receipt[object]) -> dict[str, Stamp]:
    return receipt.record.outputs | receipt.record.replaced
