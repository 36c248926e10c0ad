"""The steps of a project and what each needs. Runs, dry runs, the schedule and the assets all derive from this."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from kmassets.core.codebook import FrameKind
from kmassets.frontends import FILTER_BANKS
from kmassets.frontends.revisions import REVISION
from kmassets.project import published, steps
from kmassets.project.project import Project
from kmassets.project.report import report
from kmassets.project.settings import keys_of
from kmassets.stages import revisions
from kmassets.stages.work import Result, Work
from kmassets.store.stamps import digest_of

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


def _has_subwords(project: Project) -> bool:
    return project.settings.labels.subwords is not None


class Need(NamedTuple):
    """A result that a step is given. It is None in a project where the condition does not hold."""

    step: "Step[Result]"
    of: Literal["own", "train", "fitted", "every"] = "own"
    """The split that it is of. Those of the ``fitted`` splits, or of ``every`` one, come as a mapping."""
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
    settings: Collection[str] = ()
    """The keys of ``kmassets.toml`` that decide it, besides those of the steps above.

    A step takes whole tables and names the exceptions, so that a new key counts unless someone rules it out.
    """
    revision: int = 0
    """Its stage's, which is raised when a fix changes the outputs."""


CORPUS = Step("utterances", "split", steps.listed)
_FRAMES = {*keys_of("features", but=["shards"]), "speakers.pattern"}
FEATURES = Step("feature_shards", "rank", steps.features, [Need(CORPUS)], settings=_FRAMES, revision=REVISION)
MANIFEST = Step("cmvn_stats", "split", steps.manifest, [Need(FEATURES)])
STATISTICS = Step(
    "cmvn_stats", "split", steps.statistics, [Need(FEATURES)], settings=keys_of("cmvn"), revision=revisions.STATISTICS
)
_NORMALISED_BY = Need(STATISTICS, "train", _normalises)
_GLOBAL_FIT = keys_of("codebook", but=["margin"])
_EVERY_FIT = keys_of("codebook", but=["margin", "k", "residual", "use", "trust", "splits", "balance"])
_OWN_SPEAKERS = Need(STATISTICS, when=_by_speaker)

CHOICE = Step(
    "global_codebook", "project", steps.choice, [Need(FEATURES, "fitted"), _NORMALISED_BY], settings=_GLOBAL_FIT
)
CODEBOOK = Step("global_codebook", "project", steps.codebook, [Need(CHOICE)], published=published.codebook)
LABELS = Step(
    "labels", "rank", steps.labels, [Need(FEATURES), Need(CODEBOOK), _OWN_SPEAKERS], revision=revisions.LABELS
)
SUBWORDS = Step("merged_labels", "project", steps.subwords, [Need(LABELS, "train")], _has_subwords)
_TOKENS_OF = Need(SUBWORDS, "train", _has_subwords)
MERGED = Step("merged_labels", "split", steps.merged, [Need(LABELS), _TOKENS_OF], settings=keys_of("labels"))
LABEL_SET = Step("merged_labels", "project", steps.label_set, [Need(MERGED, "every")])
FINDINGS = Step("report", "split", steps.findings, [Need(MERGED), Need(CHOICE)])
_EVERY_SPLIT = [Need(step, "every") for step in (FINDINGS, MERGED, FEATURES)]
REPORT = Step("report", "project", report, [*_EVERY_SPLIT, Need(STATISTICS, "train"), Need(CHOICE), Need(CODEBOOK)])

SPEAKER_CODEBOOKS = Step(
    "speaker_codebooks",
    "project",
    steps.speaker_codebooks,
    [Need(FEATURES, "train"), _NORMALISED_BY],
    _has_speakers,
    published.speaker_codebooks,
    _EVERY_FIT | keys_of("speakers"),
)
SPEAKER_EXPORT = Step("speaker_codebooks", "project", steps.speaker_export, [Need(SPEAKER_CODEBOOKS)], _has_speakers)
SPEAKER_LABELS = Step(
    "speaker_labels",
    "rank",
    steps.labels,
    [Need(FEATURES), Need(SPEAKER_CODEBOOKS), _OWN_SPEAKERS],
    _has_speakers,
    revision=revisions.LABELS,
)
SPEAKERS_MERGED = Step(
    "merged_speaker_labels", "split", steps.merged, [Need(SPEAKER_LABELS)], _has_speakers, settings=keys_of("labels")
)

_GRAPH: list[Step[Result]] = [value for value in globals().values() if isinstance(value, Step)]
_WATCHED = {*keys_of("splits"), "features.shards"}
"""These reach Dagster as a change of the corpus. See ``Watch``."""
_IDLE = {*keys_of("compute", "schedule"), "codebook.margin"}
"""A change of these redoes nothing."""
_UNCLAIMED = keys_of() - _WATCHED - _IDLE - {key for step in _GRAPH for key in step.settings}
"""Those of a new table count for every asset, until a step takes them."""


def steps_of(project: Project) -> list[Step[Result]]:
    """List the steps that this project has, each after all that it needs."""
    return [step for step in _GRAPH if step.when(project)]


def needs_of(step: Step[Result], project: Project) -> list[Step[Result]]:
    """List the steps whose results a step is given in this project."""
    return [need.step for need in step.needs if need.when(project)]


def upstream(step: Step[Result], project: Project) -> set[Step[Result]]:
    """Find every step that a step follows from, directly or not."""
    return {above for need in needs_of(step, project) for above in (need, *upstream(need, project))}


def assets_of(project: Project) -> dict[str, list[Step[Result]]]:
    """The steps of each asset."""
    own = steps_of(project)
    return {step.asset: [other for other in own if other.asset == step.asset] for step in own}


def splits_behind(asset: str, project: Project) -> dict[Step[Result], list[str]]:
    """The asset's steps and all that they follow from, in order, each with the splits that it is needed of."""
    every, fitted, own = list(project.nshards), project.settings.codebook.splits, assets_of(project)[asset]
    needed = {step: {"train"} if step.scope == "project" else set(every) for step in own}
    for step in reversed(steps_of(project)):
        for need in (need for need in step.needs if step in needed and need.when(project)):
            splits = {"own": needed[step], "train": {"train"}, "fitted": fitted, "every": every}[need.of]
            needed.setdefault(need.step, set()).update({"train"} if need.step.scope == "project" else splits)
    return {step: [split for split in every if split in needed[step]] for step in steps_of(project) if step in needed}


def version_of(asset: str, project: Project) -> str:
    """Hash the settings and revisions behind an asset, as its code version. Defaults play no part in it."""
    stated = project.settings.model_dump(mode="json", exclude_defaults=True)
    values = {f"{table}.{key}": value for table, own in stated.items() for key, value in own.items()}
    values |= {"speakers": True} if project.settings.speakers else {}
    behind = splits_behind(asset, project)
    keys = _UNCLAIMED.union(*(_settings_of(step, project) for step in behind))
    return digest_of([sum(step.revision for step in behind), {key: values[key] for key in keys & values.keys()}])[:12]


def _settings_of(step: Step[Result], project: Project) -> Collection[str]:
    """The step's own keys, and those of other tables that decide it in a project such as this."""
    settings = project.settings
    has_audio = not all(split.stored for split in settings.splits.values())
    if step is FEATURES and has_audio and settings.features.front_end not in FILTER_BANKS:
        # A given codebook names the front end, or its layer and options. So does a toolkit's file of statistics.
        return {*step.settings, "codebook.use", *([] if settings.features.front_end else ["cmvn.formats"])}
    if (
        step is STATISTICS
    ):  # It measures speakers if there are any, and an encoder that is not stored on the fit's sample.
        return {*step.settings, "speakers", *(() if settings.features.store else _GLOBAL_FIT)}
    return step.settings


def before_labels(project: Project) -> list[Step[Result]]:
    """List the steps up to the codebooks, which ranks cannot do on their own."""
    labelling = {LABELS, SPEAKER_LABELS}
    return [step for step in steps_of(project) if not labelling & {step, *upstream(step, project)}]
