"""Why a project's work is to be done, in its user's terms rather than a receipt's."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kmassets.core.errors import InputError
from kmassets.core.wording import count
from kmassets.corpus.corpus import Corpus
from kmassets.project import graph
from kmassets.project.steps import Listed
from kmassets.stages.features import Features
from kmassets.stages.work import Result
from kmassets.store.task import Task

NOT_MADE = "it has not been made"
_OF_INPUTS = {f"{name} changed" for name in ("utterances", "ranks", "files", "labels")}
"""Receipts name their inputs by digests under these settings."""


def worded(step: graph.Step[Result], task: Task[Any], reason: str, needed: Sequence[object]) -> str:
    """Reword the reason why one of a step's tasks is out of date. ``needed`` is what the step was given."""
    if reason == NOT_MADE and step in {graph.LABELS, graph.SPEAKER_LABELS}:
        return "the current codebook has not labelled it"
    if step is graph.LABEL_SET and (reason == NOT_MADE or reason.startswith("set changed")):
        return "these labels have not been checked and published"
    if reason not in _OF_INPUTS:
        return reason
    if step.scope == "rank":
        corpus = needed[0].corpus if isinstance(needed[0], Listed | Features) else None
        return (corpus and _difference(task, corpus)) or "its utterances changed"
    return "the features changed" if isinstance(needed[0], Features) else "the labels changed"


def _difference(task: Task[Any], corpus: Corpus) -> str | None:
    """Say how a rank's list has changed, such as ``12 utterances added, 1 removed``."""
    with suppress(InputError, ValueError):
        if task.last and task.last.record.rows:
            before = set(task.last.columns("id")[0]) | {own.utterance for own in task.last.record.skipped} - {""}
            rank = int(task.name.rsplit("_", 2)[1])
            now = {utterance.id for utterance in corpus.shard(rank).utterances or ()}
            added, removed = len(now - before), len(before - now)
            if added:
                return f"{count(added, 'utterance')} added" + f", {removed:,} removed" * bool(removed)
            return f"{count(removed, 'utterance')} removed" if removed else None
    return None
