"""A quick look at whether a split has changed since it was listed. It opens none of the split's files."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kmassets.core import files, objects
from kmassets.core.errors import InputError
from kmassets.corpus.corpus import Corpus
from kmassets.project.project import Project
from kmassets.store.atomic import PRIVATE, replacing
from kmassets.store.stamps import digest_of, look_at

_MOST_FILES, _MOST_RANKS, _MOST_NEW_FILES, _MOST_ENTRIES = 2000, 32, 20_000, 200_000


@dataclass(frozen=True)
class Watch:
    """The size and time of a split's lists and folders, and of its files or a sample of them."""

    request: str
    stamps: dict[str, tuple[int, int]]
    is_whole: bool = False
    """Whether it has every file."""

    @classmethod
    def of(cls, project: Project, corpus: Corpus, read_from: Sequence[str]) -> "Watch":
        """Note how a split looks, just after it was listed from the lists and folders ``read_from``."""
        step = -(-corpus.nshard // _MOST_RANKS) if read_from else 1
        ranks, paths, is_whole = corpus.ranks()[::step], [*_named(project, corpus.split), *read_from], step == 1
        with suppress(InputError):
            paths += _encoder_files(corpus)
        for rank in ranks:
            with suppress(InputError):  # The rank's own work reports it.
                own = corpus.shard(rank).files
                paths += (sample := own[:: len(own) // max(3, _MOST_FILES // len(ranks)) + 1])
                is_whole = is_whole and len(sample) == len(own)
        return cls(_request(project, corpus.split), {path: _look(path) for path in paths}, is_whole)

    @classmethod
    def load(cls, project: Project, split: str) -> "Watch":
        """Read the watch that the last run saved. Without one, all that the settings name counts as new."""
        with suppress(OSError, ValueError, msgspec.ValidationError):
            saved = msgspec.convert(json.loads(_file(project, split).read_bytes()), cls)
            if saved.request == _request(project, split):
                return saved
        return cls(_request(project, split), dict.fromkeys(_named(project, split), (-2, 0)))

    def save(self, project: Project, split: str) -> None:
        """Write this watch, unless the same is stored already."""
        if self != self.load(project, split):
            with replacing(_file(project, split), durable=False) as temporary:
                temporary.write_text(json.dumps(vars(self)), encoding="ascii")

    @property
    def look(self) -> str:
        """A hash of how the split looked when it was listed."""
        return digest_of([self.request, list(self.stamps.values()), []])

    def look_now(self, project: Project) -> str:
        """Hash how the split looks now. The hash keeps changing for as long as files are being copied in."""
        objects.forget()
        now = {path: _look(path) for path in self.stamps}
        changed = [path for path, stamp in now.items() if stamp != self.stamps[path]]
        return digest_of([self.request, list(now.values()), sorted(self._arrivals(changed, str(project.out)))])

    def _arrivals(self, folders: list[str], out: str) -> Iterator[tuple[int, int]]:
        seen, budget = 0, iter(range(_MOST_ENTRIES))
        while folders:
            with suppress(OSError, ValueError), os.scandir(folders.pop()) as entries:
                for _, entry in zip(budget, entries, strict=False):
                    if entry.name.startswith(".") or entry.path in self.stamps or entry.path == out:
                        continue
                    if is_folder := entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    if is_folder or (seen := seen + 1) <= _MOST_NEW_FILES:
                        yield look_at(entry.path)[:2]


def _look(path: str) -> tuple[int, int]:
    """Get a file's size and time. A prefix in object storage has none, so its objects' versions are summed."""
    if (address := files.address_of(path)) and files.is_folder(address):
        versions = [objects.stat(f"{address}/{name}").version for name in objects.under(address)]
        return len(versions), sum(versions) % 2**63
    return look_at(path)[:2]


def _named(project: Project, split: str) -> list[str]:
    given, use = project.settings.splits[split], project.settings.codebook.use
    codebook = (files.address_of(use) or project.file.parent / use) if use and split == "train" else None
    return [str(path) for path in (given.path, given.manifest, given.reference, codebook) if path]


def _encoder_files(corpus: Corpus) -> list[str]:
    """The files of an encoder that is named by a path. Training may write new weights over them."""
    if not corpus.is_audio or (kind := corpus.kind).portable_name == kind.front_end:
        return []
    model = Path(str(kind.front_end).removeprefix("hf:").rpartition(":")[0])
    return [str(path) for path in (model, *sorted(model.glob("[!.]*"))) if path.is_file()]


def _request(project: Project, split: str) -> str:
    given = project.settings.splits[split]
    return digest_of([repr(given), given.shards or project.settings.features.shards])


def _file(project: Project, split: str) -> Path:
    return project.out / PRIVATE / "lists" / f"{split}.watch"
