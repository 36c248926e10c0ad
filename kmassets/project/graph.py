"""The graph, declared once. Runs, dry runs, single ranks, the schedule and the Dagster assets all derive from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from kmassets.core.codebook import FrameKind
from kmassets.project import published, steps
from kmassets.project.project import Project
from kmassets.project.report import report
from kmassets.stages.work import Result, Work

R_co = TypeVar("R_co", bound=Result, covariant=True)
Condition = Callable[[Project], bool]


def _always(_project: Project) -> bool:
    return True


def _normalises(project: Project) -> bool:
    return project.settings.cmvn.apply != "none"


def _by_speaker(project: Project) -> bool:
    return project.normalises_by_speaker


def _has_speakers(project: Project) -> bool:
    return project.settings.speakers is not None


class Need(NamedTuple):
    """A result that a step is given. It is None in a project where the condition does not hold."""

    step: "Step[Result]"
    of: Literal["own", "train", "every"] = "own"
    """The split that it is of. That of ``every`` split comes as a mapping."""
    when: Condition = _always


@dataclass(frozen=True, eq=False)
class Step(Generic[R_co]):
    """A stage's place in a project."""

    asset: str
    """The Dagster asset that it is a part of."""
    scope: Literal["rank", "split", "project"]
    plan: Callable[..., Work[R_co] | None]
    """Takes an ``At`` and then what it needs. None means that this split has no such result."""
    needs: Sequence[Need] = ()
    when: Condition = _always
    published: Callable[[Project, FrameKind], R_co | None] | None = None
    """Finds its result for a rank that is done alone, without a look at the whole corpus."""


CORPUS = Step("utterances", "split", steps.listed)
FEATURES = Step("feature_shards", "rank", steps.features, [Need(CORPUS)])
MANIFEST = Step("cmvn_stats", "split", steps.manifest, [Need(FEATURES)])
STATISTICS = Step("cmvn_stats", "split", steps.statistics, [Need(FEATURES)])
_FITTED_TO = Need(FEATURES, "train"), Need(STATISTICS, "train", _normalises)
_OWN_SPEAKERS = Need(STATISTICS, when=_by_speaker)

CHOICE = Step("global_codebook", "project", steps.choice, _FITTED_TO)
CODEBOOK = Step("global_codebook", "project", steps.codebook, [Need(CHOICE)], published=published.codebook)
LABELS = Step("labels", "rank", steps.labels, [Need(FEATURES), Need(CODEBOOK), _OWN_SPEAKERS])
MERGED = Step("merged_labels", "split", steps.merged, [Need(LABELS)])
LABEL_SET = Step("merged_labels", "project", steps.label_set, [Need(MERGED, "every")])
FINDINGS = Step("report", "split", steps.findings, [Need(MERGED), Need(CHOICE)])
_EVERY_SPLIT = [Need(step, "every") for step in (FINDINGS, MERGED, FEATURES)]
REPORT = Step("report", "project", report, [*_EVERY_SPLIT, Need(STATISTICS, "train"), Need(CHOICE), Need(CODEBOOK)])

SPEAKER_CODEBOOKS = Step(
    "speaker_codebooks", "project", steps.speaker_codebooks, _FITTED_TO, _has_speakers, published.speaker_codebooks
)
SPEAKER_EXPORT = Step("speaker_codebooks", "project", steps.speaker_export, [Need(SPEAKER_CODEBOOKS)], _has_speakers)
SPEAKER_LABELS = Step(
    "speaker_labels", "rank", steps.labels, [Need(FEATURES), Need(SPEAKER_CODEBOOKS), _OWN_SPEAKERS], _has_speakers
)
SPEAKERS_MERGED = Step("merged_speaker_labels", "split", steps.merged, [Need(SPEAKER_LABELS)], _has_speakers)

_GRAPH: list[Step[Result]] = [value for value in globals().values() if isinstance(value, Step)]


def steps_of(project: Project) -> list[Step[Result]]:
    """Those that the project has, each after all that it needs."""
    return [step for step in _GRAPH if step.when(project)]


def needs_of(step: Step[Result], project: Project) -> list[Step[Result]]:
    """The steps whose results it is given in this project."""
    return [need.step for need in step.needs if need.when(project)]


def upstream(step: Step[Result], project: Project) -> set[Step[Result]]:
    """All that it follows from."""
    return {above for need in needs_of(step, project) for above in (need, *upstream(need, project))}


def before_labels(project: Project) -> list[Step[Result]]:
    """All up to the codebooks, which is what ranks cannot do alone."""
    labelling = {LABELS, SPEAKER_LABELS}
    return [step for step in steps_of(project) if not labelling & {step, *upstream(step, project)}]
