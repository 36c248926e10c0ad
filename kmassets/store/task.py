"""Work that is done only if its receipt says that it must be, and whose files appear together."""

import json
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.store.atomic import PRIVATE, flush
from kmassets.store.locks import locked
from kmassets.store.receipt import Facts, Receipt, read_receipt, receipt_path
from kmassets.store.stamps import Stamp, hashed, look_at, remember, same_content


class Draft:
    """Where a task writes until it has succeeded."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        """A folder on the outputs' disk, which is removed afterwards."""
        self.files: dict[str, Path] = {}

    def path(self, name: str) -> Path:
        """The temporary path of the output of that name."""
        return self.files.setdefault(name, self.scratch / f"{len(self.files)}.partial")


class Task:
    """Outputs in one folder that follow from some settings and input files.

    :param hash_limit: larger inputs are not hashed, for work that does not read them whole. Touching one then counts
        as changing it.
    """

    def __init__(
        self, folder: Path, name: str, settings: Facts, inputs: Sequence[str] = (), *, hash_limit: int | None = None
    ) -> None:
        self.folder, self.name = Path(os.path.abspath(folder)), name  # noqa: PTH100  Links keep their names.
        self.settings: Facts = json.loads(json.dumps(settings))
        self.inputs, self._hash_limit = inputs, hash_limit
        self.last: Receipt | None = None
        """The receipt that the latest check found."""
        self._finished = False

    def why_stale(self) -> str | None:
        """The reason to do the work, or None if it is done."""
        self._finished = False
        self.last = last = read_receipt(self.folder, self.name)
        if last is None:
            return "it has not been made"
        if changed := [
            key for key in self.settings | last.settings if self.settings.get(key) != last.settings.get(key)
        ]:
            return _describe_change(changed[0], last.settings.get(changed[0]), self.settings.get(changed[0]))
        if len(self.inputs) != len(last.inputs):
            return f"it has {len(self.inputs):,} input files, not {len(last.inputs):,}"
        inputs = [look_at(path) for path in self.inputs]
        for before, now in zip(last.inputs, inputs, strict=True):
            if not same_content(before, now):
                return f"{now.path} changed"
        if damage := last.damage():
            return damage
        outputs = [look_at(stamp.path) for stamp in last.outputs]
        self.last = replace(last, inputs=_renewed(last.inputs, inputs), outputs=_renewed(last.outputs, outputs))
        if self.last != last:  # Files were only touched or moved. Noting that saves hashing them at every check.
            with suppress(InputError), locked(self.folder, self.name, wait=False):
                if read_receipt(self.folder, self.name) == last:
                    self.last.write()
        self._finished = True
        return None

    def ensure(self, make: Callable[[Draft], Facts], *, force: str | None = None) -> Receipt:
        """The receipt, after calling ``make`` if there is a reason to. A second process waits for the first."""
        if not force and (self._finished or not self.why_stale()) and self.last:
            return self.last
        with locked(self.folder, self.name):
            reason = self.why_stale() or force
            if not reason and self.last:
                return self.last
            stamps = [look_at(path) for path in self.inputs]
            self._refuse_to_overwrite(stamps, [self.name])  # Most tasks are named for their file, so this is early.
            with self._drafting() as draft, self._hashing(stamps) as inputs:
                facts = json.loads(json.dumps(make(draft)))
                self._refuse_to_overwrite(stamps, draft.files)
                receipt = Receipt(self.folder, self.name, self.settings, inputs.result(), self._commit(draft), facts)
            receipt.write()
            self.last, self._finished = receipt, True
            return replace(receipt, redone=reason)

    def _refuse_to_overwrite(self, inputs: list[Stamp], names: Iterable[str]) -> None:
        """An input may go by another path than the output's, but its size and time are the same."""
        for output in (self.folder / name for name in names):
            size_and_time = look_at(str(output))[1:3]
            if any(
                stamp.size >= 0 and stamp[1:3] == size_and_time and output.samefile(stamp.path) for stamp in inputs
            ):
                raise InputError(output, "is an input, and would be overwritten", "Name a new file")

    @contextmanager
    def _drafting(self) -> Iterator[Draft]:
        scratch = self.folder / PRIVATE / "drafts" / self.name
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed run left.
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            yield Draft(scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def _hashing(self, stamps: list[Stamp]) -> Iterator[Future[list[Stamp]]]:
        """Hash the inputs, as they were stamped before the work, beside it, which also reads them ahead of it."""
        failed = threading.Event()
        wanted = self._hash_limit is None or sum(stamp.size for stamp in stamps) <= self._hash_limit
        with ThreadPoolExecutor(1) as pool:
            try:
                yield pool.submit(
                    lambda: [hashed(s, failed.is_set) if wanted and not failed.is_set() else s for s in stamps]
                )
            finally:
                failed.set()

    def _commit(self, draft: Draft) -> list[Stamp]:
        """Old outputs go before new ones come, so that a kill in between leaves a gap and never a mismatched pair."""
        stamps = []
        for name, temporary in draft.files.items():
            flush(temporary)
            stamps.append(hashed(look_at(str(temporary)))._replace(path=str(self.folder / name)))
        made = {stamp.path for stamp in stamps}
        receipt_path(self.folder, self.name).touch()  # After a kill, even an empty one says that the outputs are ours.
        for stamp in self.last.outputs if self.last else []:
            if stamp.path not in made and same_content(stamp, look_at(stamp.path)):
                Path(stamp.path).unlink()
        for stamp in stamps[1:]:
            Path(stamp.path).unlink(missing_ok=True)
        for stamp, temporary in zip(stamps, draft.files.values(), strict=True):
            Path(stamp.path).parent.mkdir(parents=True, exist_ok=True)
            temporary.replace(stamp.path)
        remember(stamps)
        return stamps


def _renewed(before: list[Stamp], now: list[Stamp]) -> list[Stamp]:
    return [
        old if old[:3] == new[:3] else new._replace(digest=old.digest) for old, new in zip(before, now, strict=True)
    ]


def _describe_change(key: str, before: object, now: object) -> str:
    """Settings that are digests or tables are only named."""
    if all(value is None or (not isinstance(value, dict | list) and len(str(value)) < 20) for value in (before, now)):
        return f"{key} changed from {before} to {now}"
    return f"{key} changed"
