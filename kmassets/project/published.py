"""The codebooks that a project has on disk, for a rank that cannot afford to ask whether its corpus has changed."""

from kmassets.core.codebook import FrameKind
from kmassets.project.choice import ChoiceFacts, given_task
from kmassets.project.project import Project
from kmassets.project.recluster import CHOICE, suits
from kmassets.project.steps import SPEAKERS_FILE, speaker_request
from kmassets.stages.codebooks import CodebookFacts, Codebooks, SpeakersFacts
from kmassets.store.receipt import read_receipt


def codebook(project: Project, kind: FrameKind) -> Codebooks | None:
    """Find the published global codebook, if it was made with today's settings."""
    if project.given_codebook:
        task = given_task(project.history, project.given_codebook)
        chosen = None if task.why_stale() else task.receipt
    else:
        chosen = read_receipt(project.history.folder, CHOICE, ChoiceFacts)
        if chosen and not suits(chosen.facts, project.request(), project.settings.cmvn.apply, kind):
            return None
    files = chosen and project.history.publish(chosen.facts.codebook)
    return files.result() if files and not any(files.pending()) else None


def speaker_codebooks(project: Project, kind: FrameKind) -> Codebooks | None:
    """Find the speakers' codebooks, if they were made with today's settings."""
    receipt = read_receipt(project.history.folder, SPEAKERS_FILE, SpeakersFacts)
    codebooks = Codebooks.written(receipt, None) if receipt and not receipt.damage() else None
    is_current = codebooks and suits(
        CodebookFacts.of(codebooks.example), speaker_request(project), project.settings.cmvn.apply, kind
    )
    return codebooks if is_current else None
