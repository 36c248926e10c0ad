"""A codebook or statistics file, written in another format of its family."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from kmassets.core.codebook import Codebook, FrameKind, SpeakerCodebooks
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.core.wording import count, named
from kmassets.execution.executor import Executor
from kmassets.formats import codebooks, statistics
from kmassets.formats.codebooks.names import stream_files
from kmassets.formats.conversion import choose_conversion
from kmassets.interop.export import Export
from kmassets.stages.codebooks import load_codebooks
from kmassets.stages.work import Work, work_of
from kmassets.store.receipt import Member
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

T = TypeVar("T", Codebook, Moments)


@dataclass(frozen=True)
class _Facts:
    summary: list[str]
    codebook: str | None = None
    kind: FrameKind | None = None
    """The front end of a single codebook, kept in the receipt because most formats cannot record it."""


def convert(source: Path, output: Path, *, to: str | None = None, speaker: str | None = None) -> Work[Export]:
    """Plan the work of writing ``source`` in the format that the output's name or ``to`` stands for.

    :param speaker: the one to take from a file of several, or the name to give to a single codebook or statistics.
    """
    form = choose_conversion(source, output, to)
    if output.is_dir():
        raise InputError(output, "is a folder", "Name a new file")
    if output.exists() and output.samefile(source):
        raise InputError(output, "is an input, and would be overwritten", "Name a new file")

    def write(draft: Draft, _executor: Executor) -> _Facts:
        if isinstance(form, statistics.StatisticsFormat):
            return _write_statistics(source, output, draft.path(output.name), form, speaker)
        return _write_codebook(source, output, draft, form, speaker)

    chosen = form.settings if isinstance(form, codebooks.CodebookFormat) else {"format": form.name}
    settings, path = Settings.of(**chosen) | Settings.of_kind(speaker=speaker), str(source.absolute())
    task = Task(
        output.parent, output.name, _Facts, "a conversion", settings, lambda: [path], members=lambda: [Member(path)]
    )
    return work_of(task, write, lambda receipt: Export([receipt], None, receipt.facts.summary), on_device=False)


def _write_statistics(
    source: Path, output: Path, temporary: Path, form: statistics.StatisticsFormat, speaker: str | None
) -> _Facts:
    content = _for_speaker(statistics.read_statistics(source), speaker, source, holds_speakers=form.per_speaker)
    form.check(output, content)
    form.write(temporary, content)
    if not isinstance(content, Moments):
        return _Facts([f"Statistics of {count(len(content), 'speaker')}, in the {form.name} format."])
    frames = "" if content.count is None else f" over {content.count:,.0f} frames"
    return _Facts([f"Statistics: {len(content.mean)} columns{frames}, in the {form.name} format."])


def _write_codebook(
    source: Path, output: Path, draft: Draft, form: codebooks.CodebookFormat, speaker: str | None
) -> _Facts:
    content = _for_speaker(load_codebooks(source), speaker, source, holds_speakers=form.dump_speakers is not None)
    if not (isinstance(content, Codebook) and content.several and form.dump_one):
        return _write_file(content, output, draft.path(output.name), form, speaker)
    if form.keeps_streams:
        form.write(draft.path(output.name), content)
        return _Facts([f"Codebook of the streams {', '.join(content.tables)}."], content.id, content.kind)
    files = zip(content.tables, stream_files(output, form.name, content).items(), strict=True)
    return _Facts(
        [
            f"{stream}: {' '.join(_write_file(own, output.parent / name, draft.path(name), form, None).summary)}"
            for stream, (name, own) in files
        ]
    )


def _write_file(
    content: Codebook | SpeakerCodebooks,
    output: Path,
    temporary: Path,
    form: codebooks.CodebookFormat,
    speaker: str | None,
) -> _Facts:
    if isinstance(content, Codebook) and form.dump_one is None:
        if speaker is None:
            remedy = "Name it with --speaker or, for another tool's .pt, pass --to speechbrain or --to torchaudio"
            raise InputError(output, f"a {form.name} file names each codebook's speaker, and this has none", remedy)
        content = {speaker: content}
    shapes, normalised, rounded = set(), False, False
    for codebook in [content] if isinstance(content, Codebook) else content.values():
        shapes.add(codebook.centroids.shape)
        normalised |= codebook.apply != "none"
        with np.errstate(over="ignore"):
            rounded |= not (
                form.keeps_float64 or np.array_equal(codebook.centroids, codebook.centroids.astype(np.float32))
            )
    k, dim = max(shapes)[0], " or ".join(map(str, sorted({width for _, width in shapes})))
    form.check(output, per_speaker=not isinstance(content, Codebook), normalised=normalised, k=k, kind=codebook.kind)
    form.write(temporary, content)
    if isinstance(content, Codebook):
        lines = [f"Codebook of {count(k, 'centroid')} of {dim} columns, in the {form.name} format."]
    else:
        lines = [f"Codebooks of {count(len(content), 'speaker')}, of {dim} columns, in the {form.name} format."]
    lines += form.notices(codebook.kind)
    if rounded:
        lines.append("The centroids were rounded to float32, which may change the label of a frame near a tie.")
    return _Facts(lines, content.id, content.kind) if isinstance(content, Codebook) else _Facts(lines)


def _for_speaker(
    content: T | Mapping[str, T], speaker: str | None, source: Path, *, holds_speakers: bool
) -> T | Mapping[str, T]:
    """Take the named speaker out of several, or give the name to a lone value."""
    if not isinstance(content, Mapping):
        if speaker is not None and not holds_speakers:
            raise InputError(source, "has no speakers, nor does the format to write", "Leave out --speaker")
        return content if speaker is None else {speaker: content}
    if not content:
        raise InputError(source, "holds no speakers", "Check that it is the right file")
    if speaker is not None and speaker in content:
        return content[speaker]
    if speaker is None and holds_speakers:
        return content
    cause = "is by speaker, and the format to write is not" if speaker is None else f"has no speaker {speaker!r}"
    raise InputError(source, cause, f"Pass --speaker with one of {named(sorted(content))}")
