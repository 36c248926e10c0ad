"""The work of other tools' scripts. Each overwrites the files that its script would."""

from pathlib import Path
from typing import Unpack

from kmassets.api.exports import stored_corpus
from kmassets.api.options import Options, corpus_of, executing, front_end_of
from kmassets.api.steps import fit_speakers, label_normaliser
from kmassets.core.errors import InputError
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.fit.overall import fit_codebook
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.label.check import LayerCheck
from kmassets.stages.label.folder import claim_folder
from kmassets.stages.label.ranks import label_ranks
from kmassets.stages.label.result import LabelFacts, Labels
from kmassets.stages.rank_files import RankFiles
from kmassets.stages.statistics import Statistics, compute_statistics
from kmassets.store.receipt import read_receipt

_DUMP_FIRST = "Dump them first, as with `kmassets features`"


def learn_kmeans(features: Path, request: FitRequest, output: Path, **options: Unpack[Options]) -> Codebooks:
    """Fit a joblib model to feature shards, as fairseq's script does."""
    with executing(options | {"replace": True}) as executor:
        corpus = stored_corpus(features, options, _DUMP_FIRST, executor)
        return fit_codebook(corpus, request, output, to="joblib").run(executor)


def dump_km_label(features: Path, model: Path, rank: int, output: Path, **options: Unpack[Options]) -> Labels:
    """Label one rank, as fairseq's script does. Only ``replace`` removes the other ranks of another codebook."""
    if (codebooks := Codebooks.load(model)).streams:
        raise InputError(model, "has several streams, and this script writes one", "Use `kmassets label`")
    with executing(options | {"replace": True}, most_devices=1) as executor:
        corpus = stored_corpus(features, options, _DUMP_FIRST, executor)
        # The recipe appends to the dictionary afterwards, and training refuses a symbol that is in it twice.
        claim = claim_folder(output, codebooks, dictionary=False) if options.get("replace") else None
        normaliser = label_normaliser(corpus, codebooks, output, executor)
        labels = label_ranks(corpus, codebooks, normaliser, output, claim, [rank]).run(executor)
        if labels.redone:
            LayerCheck(codebooks, output).only_warn(corpus, executor)
        files = RankFiles(output, corpus.split, corpus.nshard, ".km")
        following = read_receipt(output, files.name((rank + 1) % corpus.nshard), LabelFacts)
        if following and following.facts.codebook != codebooks.id and following.paths[0].exists():
            executor.reporter.note(f"{following.name} is still from another model. Label every rank before merging.")
        return labels


def train_cluster(dataset: Path, request: FitRequest, output: Path, **options: Unpack[Options]) -> Codebooks:
    """Fit a cluster model for each speaker, as so-vits-svc's script does."""
    with executing(options | {"replace": True}) as executor:
        corpus = stored_corpus(dataset, options, "Run so-vits-svc's preprocess_hubert_f0.py first", executor)
        return fit_speakers(corpus, request, output, executor, to=None, apply="none")


def compute_audio_cmvn(data: Path, output: Path, share: float | None, **options: Unpack[Options]) -> Statistics:
    """Write FunASR's JSON of statistics with ``am.mvn`` beside it, as its script does."""
    with executing(options | {"replace": True}, most_devices=1) as executor:
        corpus, files = (
            corpus_of(data, options, front_end_of(options), executor),
            {output.name: "funasr", "am.mvn": "am-mvn"},
        )
        return compute_statistics(corpus, output.parent, files=files, percent=share, name=output.name).run(executor)


def distributed_kmeans(
    vectors: Path, request: FitRequest, output: Path, *, keep_every_step: bool, **options: Unpack[Options]
) -> Codebooks:
    """Fit centroids to a file of vectors, as faiss's script does."""
    with executing(options | {"replace": True}) as executor:
        if keep_every_step:
            executor.checkpoint_seconds = 0
            executor.reporter.note(
                f"Each step is kept, and the same command resumes from it. {output} comes at the end."
            )
        corpus = stored_corpus(vectors, options, "Give a file of vectors", executor)
        return fit_codebook(corpus, request, output, to="npy").run(executor)
