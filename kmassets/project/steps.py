"""Each step of the graph: one stage, given the project's settings and folders."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from kmassets.analysis.checks import Checked
from kmassets.analysis.report.findings import Findings, measure_labels
from kmassets.core.corpus import Listing
from kmassets.core.errors import InputError
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.cut_list import CutList, ProjectList
from kmassets.corpus.input import open_corpus
from kmassets.corpus.shards.base import Shard
from kmassets.execution.executor import Executor
from kmassets.formats.labels.subwords import check_size
from kmassets.frontends import is_encoder
from kmassets.frontends.toolkits import require_suited
from kmassets.interop.convert import convert
from kmassets.project.choice import Choice, take_given
from kmassets.project.project import Project
from kmassets.project.publication import with_publication
from kmassets.project.recluster import Reclustering, training_sample
from kmassets.project.watch import Watch
from kmassets.stages import features as feature_stage
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.features import Features
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.speakers import fit_speaker_codebooks, require_one_stream
from kmassets.stages.label.folder import claim_folder
from kmassets.stages.label.merge import merge
from kmassets.stages.label.ranks import label_ranks
from kmassets.stages.label.result import Labels
from kmassets.stages.label.sets import LabelSet, label_sets, publish_labels
from kmassets.stages.label.subwords import Vocabulary, learn_subwords
from kmassets.stages.normalise import Normaliser
from kmassets.stages.statistics import Sample, Statistics, compute_statistics, statistics_files
from kmassets.stages.work import Result, Work
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import NoFacts, read_receipt
from kmassets.store.stamps import digest_of

SPEAKERS_FILE = "speaker_codebooks.npz"


@dataclass(frozen=True)
class At:
    """Where in a project a step is asked to work."""

    project: Project
    split: str
    """Train, for a step of the whole project."""
    ranks: Sequence[int] | None
    alone: bool
    """Whether the ranks are done on their own, and so must not look at the whole corpus."""
    fresh: bool
    checked: Sequence[Checked]
    """The verdicts of the run's checks. They are filled in just before the report is written."""


@dataclass(frozen=True, repr=False, eq=False)
class Listed(Result):
    """The utterances that a split lists, before any of them is read."""

    corpus: Corpus
    watch: Watch | None
    """None for ranks that are done alone."""
    identities: Sequence[str]

    @property
    def id(self) -> str:
        """A name for the list, whatever its files hold."""
        return digest_of([self.corpus.nshard, self.identities])


class _Lists(ProjectList):
    """A stored list of utterances that remembers how it was last cut into ranks."""

    found: CutList | None = None

    def cut(self, request: str, listing: Listing, nshard: int, cuts: list[int] | None = None) -> CutList:
        self.found = super().cut(request, listing, nshard, cuts)
        return self.found


def listed(at: At) -> Work[Listed]:
    """List the split's utterances, in ranks that keep their boundaries from run to run."""
    project = at.project
    lists = _Lists(project.out / PRIVATE / "lists" / f"{at.split}.arrow", trusted=at.alone)
    with lists:
        corpus = open_corpus(project.input(at.split), lambda: project.front_end, lists)
    read_from, identities = (
        (lists.found.outline.read_from, lists.found.outline.identities) if lists.found else ([], [])
    )
    watch = None if at.alone else Watch.of(project, corpus, read_from)

    def do(_executor: Executor) -> None:
        project.require_writable()
        if at.split == "train" and not at.alone:
            _require_fittable(project, corpus)
        lists.save()
        if watch:
            watch.save(project, at.split)

    return Work((), do, lambda: Listed((), None, corpus, watch, identities))


def _require_fittable(project: Project, train: Corpus) -> None:
    """Refuse settings that do not suit the front end's layers, before any frame is extracted."""
    if not project.given_codebook and (request := project.request()).ks:
        request.of_streams(train.kind)
    if project.settings.speakers:
        require_one_stream(speaker_request(project), train.kind)


def features(at: At, utterances: Listed) -> Work[Features]:
    """Extract the split's audio. Features that are stored already, or are not to be stored, are only checked."""
    extracts = at.project.settings.features.store and utterances.corpus.is_audio
    stage = feature_stage.extract if extracts else feature_stage.check
    work, check = stage(utterances.corpus, at.project.out / "features", at.ranks), at.project.layer_check
    # Extracting a wrong layer would waste hours. Any warning comes once, with the labels.
    return check.before(work, utterances.corpus, warns=False) if check and extracts else work


def manifest(_at: At, ranks: Features) -> Work[Features]:
    """Write the tsv beside the features."""
    return feature_stage.finish(ranks)


def statistics(at: At, ranks: Features) -> Work[Statistics] | None:
    """Train's statistics, and those of every split's speakers if the project has a use for them."""
    project, corpus, request = at.project, ranks.corpus, replace(at.project.request(), balance=None)
    formats, folder = project.settings.cmvn.formats, project.out / "cmvn"
    new = [
        form for file, form in statistics_files(formats).items() if form in formats and not (folder / file).exists()
    ]
    require_suited(new, corpus.kind.front_end, 'Set front_end = "{}" under [features], or remove the format')
    by_speaker = project.settings.speakers is not None or project.normalises_by_speaker
    # Running an encoder over everything, only for its statistics, would double the time of the whole run.
    too_costly = corpus.is_audio and is_encoder(corpus.kind) and not project.normalises_by_speaker
    if at.split != "train" and (too_costly or not by_speaker):
        return None

    @contextmanager
    def sampled(executor: Executor) -> Iterator[list[Shard]]:
        with training_sample(project, corpus, request, executor) as training:
            yield training.shards

    return compute_statistics(
        corpus,
        folder,
        files=statistics_files(formats) if at.split == "train" else {},
        per_speaker=by_speaker,
        kaldi_speakers="kaldi" in formats,
        sample=Sample(request.as_settings(), sampled) if too_costly else None,
        name="cmvn" if at.split == "train" else f"{at.split}.speakers",
    )


def reclustering(at: At, fitted: Mapping[str, Features], measured: Statistics | None) -> Reclustering:
    """Prepare the fits of the global codebook."""
    return Reclustering(at.project, fitted, Normaliser.of(at.project.settings.cmvn.apply, measured))


def choice(at: At, fitted: Mapping[str, Features], measured: Statistics | None) -> Work[Choice]:
    """Choose the codebook: the one that the settings name, the current one, or a new fit."""
    project = at.project
    if project.given_codebook is None:
        return reclustering(at, fitted, measured).choose(fresh=at.fresh)
    if at.fresh:
        raise InputError(project.file, "[codebook] use names the codebook", "Remove it to fit one")
    train, check = next(iter(fitted.values())), project.layer_check
    work = take_given(project.history, project.given_codebook, train)
    return check.before(work, train.source, warns=False) if check else work


def codebook(at: At, chosen: Choice) -> Work[Codebooks]:
    """Write the chosen codebook's files."""
    return at.project.history.publish(chosen.id)


def speaker_request(project: Project) -> FitRequest:
    """The settings of each speaker's fit."""
    speakers = project.settings.speakers
    assert speakers is not None  # noqa: S101
    return replace(
        project.request(k=speakers.k, residual=1, effort=speakers.effort or project.settings.codebook.effort),
        balance=None,
    )


def speaker_codebooks(at: At, train: Features, measured: Statistics | None) -> Work[Codebooks]:
    """Fit a codebook for each speaker whose frames changed."""
    project = at.project
    normaliser = Normaliser.of(project.settings.cmvn.apply, measured)
    return fit_speaker_codebooks(
        train.corpus, speaker_request(project), project.history.folder / SPEAKERS_FILE, normaliser
    )


def speaker_export(at: At, fitted: Codebooks) -> Work[Result]:
    """Write the speakers' codebooks for so-vits-svc, or remove that file if they are normalised."""
    output = fitted.path.with_name(f"kmeans_{speaker_request(at.project).settings.k}.pt")
    if at.project.settings.cmvn.apply == "none":
        return convert(fitted.path, output)
    outdated = read_receipt(output.parent, output.name, NoFacts)
    return Work((), lambda _executor: outdated.discard() if outdated else None, lambda: Result((), None))


def labels(at: At, ranks: Features, codebooks: Codebooks, measured: Statistics | None) -> Work[Labels]:
    """Label some ranks. Labels of an earlier codebook leave the folder, since their label set keeps them."""
    folder = at.project.out / ("speaker_labels" if codebooks.per_speaker else "labels")
    if (size := at.project.settings.labels.subwords) and not codebooks.per_speaker:
        check_size(size, codebooks.k)
    normaliser = Normaliser.for_codebook(codebooks.example, measured)
    work = label_ranks(ranks.corpus, codebooks, normaliser, folder, claim_folder(folder, codebooks), at.ranks)
    check = None if codebooks.per_speaker else at.project.layer_check
    return check.before(work, ranks.source) if check else work


def subwords(at: At, train: Labels) -> Work[Vocabulary] | None:
    """Learn from train the vocabulary of every split's tokens."""
    size = at.project.settings.labels.subwords
    return learn_subwords(train, size) if size else None


def merged(at: At, ranks: Labels, vocabulary: Vocabulary | None = None) -> Work[Labels]:
    """Join a split's ranks into the files that training reads."""
    settings = at.project.settings.labels
    return merge(
        ranks, settings.forms, write_audio=settings.write_audio, model=vocabulary.receipt if vocabulary else None
    )


def label_set(at: At, splits: Mapping[str, Labels]) -> Work[LabelSet]:
    """Copy all splits' labels to a folder that never changes, and to any address in ``[labels] publish``."""
    project = at.project
    work = publish_labels(project.out / "label_sets", list(splits.values()))
    if address := project.settings.labels.publish:
        return with_publication(work, address, project.history.path(splits["train"].codebook), project.out / PRIVATE)
    return work


def findings(at: At, own: Labels, chosen: Choice) -> Work[Findings]:
    """Measure a split's labels for the report, beside those of the previous codebook if they are kept."""
    project, previous = at.project, chosen.facts.previous
    reference, earlier = project.settings.splits[at.split].reference, list[Path]()
    if reference and previous not in {None, chosen.id}:
        sets = (path for path in label_sets(project.out / "label_sets") if path.name.startswith(f"{previous}-"))
        earlier = [path / own.path.name for path in sets if (path / own.path.name).is_file()]
    return measure_labels(own, reference, earlier[-1] if earlier else None, project.out / PRIVATE / "figures")
