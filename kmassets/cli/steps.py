"""The one-step commands. They call the same stages as the assets, and never import Dagster."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kmassets.cli.options import EFFORT, PATH, Input, Machine, a_machine, an_input

if TYPE_CHECKING:
    from kmassets.core.kmeans.plan import Effort
    from kmassets.core.model import Normalisation
    from kmassets.stages.fit.request import Engine

_folder = click.option("-o", "--output", type=PATH, required=True, metavar="DIR", help="The folder to write to.")
_rank = click.option(
    "--rank", type=int, metavar="R", help="Only this rank. A later call without it finishes the rest."
)
_percent = click.option(
    "--percent", type=float, metavar="FRACTION", help="Use this share of the utterances, such as 0.1."
)


@click.command()
@an_input
@_folder
@_rank
@a_machine
def features(given: Input, machine: Machine, output: Path, rank: int | None) -> None:
    """Extract audio to fairseq's feature shards."""
    from kmassets.cli.terminal import say
    from kmassets.stages import summary
    from kmassets.stages.features import extract_features, finish_features
    from kmassets.stages.split_guard import refuse_other_corpus

    with machine.job(most_devices=1) as job:
        split = given.open(job=job)
        if given.split is None:
            refuse_other_corpus(split, output, "", rank)
        ranks = extract_features(split, output, job, None if rank is None else [rank])
        manifest = [finish_features(split, ranks, job)] if rank is None else []
    say(summary.features(ranks), summary.skipped(ranks, split.unlisted), summary.files([*ranks, *manifest]))


@click.command()
@an_input
@_folder
@click.option(
    "--to",
    multiple=True,
    type=click.Choice(["wenet", "kaldi", "kaldi-text", "espnet", "fairseq"], case_sensitive=False),
    help="Also write this tool's file. May be repeated.",
)
@click.option("--per-speaker", is_flag=True, help="Also take each speaker's statistics.")
@_percent
@a_machine
def cmvn(
    given: Input, machine: Machine, output: Path, to: tuple[str, ...], percent: float | None, *, per_speaker: bool
) -> None:
    """Write each column's mean and variance, as cmvn.json and am.mvn."""
    from kmassets.cli.terminal import say
    from kmassets.stages import summary
    from kmassets.stages.cmvn import compute_cmvn, statistics_files

    with machine.job(most_devices=1) as job:
        split = given.open(job=job)
        if per_speaker:
            split.require_speakers()
        files, kaldi = statistics_files(to), "kaldi" in to
        receipt = compute_cmvn(
            split, output, job, files=files, per_speaker=per_speaker, kaldi_speakers=kaldi, percent=percent
        )
    say(summary.statistics(receipt), summary.skipped([receipt], split.unlisted), summary.files([receipt]))


@click.command()
@an_input
@click.option("-k", type=int, required=True, help="The number of clusters.")
@click.option("-o", "--output", type=PATH, required=True, metavar="MODEL", help="Its suffix chooses the format.")
@click.option("--to", metavar="FORMAT", help="The format or its consumer, such as speechbrain, whatever the suffix.")
@click.option("--per-speaker", is_flag=True, help="A codebook for each speaker, as so-vits-svc wants.")
@click.option("--effort", type=EFFORT, default="standard", show_default=True, help="How long to work on the fit.")
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives another codebook.")
@click.option(
    "--engine",
    type=click.Choice(["native", "sklearn", "faiss"], case_sensitive=False),
    default="native",
    help="Fit as fairseq's recipe or faiss does, to reproduce a published codebook.",
)
@click.option(
    "--apply",
    type=click.Choice(["none", "global", "speaker"], case_sensitive=False),
    default="none",
    help="Normalise the frames first. Only a .npz can hold such a codebook.",
)
@_percent
@click.option("--restarts", type=int, default=1, metavar="N", help="Keep the best of this many fits.")
@click.option("--passes", type=int, metavar="N", help="Exactly this many Lloyd passes, instead of an effort.")
@click.option("--spherical", is_flag=True, help="Keep the centroids at unit length.")
@click.option("--start", type=PATH, metavar="MODEL", help="Improve this codebook, keeping its ids.")
@click.option("--weights", type=PATH, metavar="NPY", help="A positive weight for each stored frame.")
@click.option("--steps", is_flag=True, help="Print each step's objective, imbalance and splits.")
@a_machine
def fit(
    given: Input,
    machine: Machine,
    k: int,
    output: Path,
    to: str | None,
    effort: "Effort",
    seed: int,
    engine: "Engine",
    apply: "Normalisation",
    percent: float | None,
    restarts: int,
    passes: int | None,
    start: Path | None,
    weights: Path | None,
    *,
    per_speaker: bool,
    spherical: bool,
    steps: bool,
) -> None:
    """Fit a k-means codebook, or one for each speaker."""
    from kmassets.cli.terminal import say
    from kmassets.core.kmeans.plan import FitSettings
    from kmassets.stages import summary
    from kmassets.stages.fit.overall import fit_codebook
    from kmassets.stages.fit.request import FitRequest
    from kmassets.stages.fit.speakers import fit_speakers_to

    if per_speaker and (start or weights or steps):
        raise click.UsageError("--start, --weights and --steps go with one codebook, not with --per-speaker.")
    request = FitRequest(FitSettings(k, effort, seed, restarts, passes, spherical), engine, percent=percent)
    with machine.job() as job:
        split = given.open(job=job)
        if per_speaker:
            receipt = fit_speakers_to(split, request, output, job, to=to, apply=apply)
            say(summary.speaker_codebooks(receipt))
        else:
            receipt = fit_codebook(split, request, output, job, to=to, apply=apply, start=start, weights=weights)
            say(summary.steps(receipt.facts) if steps else [], summary.codebook(receipt.facts))
    say(summary.skipped([receipt], split.unlisted), summary.files([receipt]))


@click.command()
@an_input
@click.option("--model", type=PATH, required=True, help="A codebook file of ours or of another tool.")
@_folder
@_rank
@click.option(
    "--form",
    "forms",
    multiple=True,
    type=click.Choice(["espnet", "gslm", "units"], case_sensitive=False),
    help="Also write the labels in this form. May be repeated.",
)
@click.option("--replace", is_flag=True, help="Take a folder that holds another codebook's or tool's labels.")
@a_machine
def label(
    given: Input,
    machine: Machine,
    model: Path,
    output: Path,
    rank: int | None,
    forms: tuple[str, ...],
    *,
    replace: bool,
) -> None:
    """Label every frame with its nearest centroid, as fairseq's .km files."""
    from kmassets.cli.terminal import say
    from kmassets.stages import summary
    from kmassets.stages.label.codebook import LabelCodebook
    from kmassets.stages.label.merge import check_forms, merge_ranks
    from kmassets.stages.label.shards import label_ranks
    from kmassets.stages.normalise import Normaliser
    from kmassets.stages.split_guard import refuse_other_corpus

    codebook = LabelCodebook.load(model)

    with machine.job(most_devices=None if rank is None else 1) as job:
        split = given.open(codebook.front_end, job=job)
        if given.split is None:
            refuse_other_corpus(split, output, ".km", rank)
        if rank is None:
            check_forms(split, forms)
        normaliser = Normaliser.of_model(codebook.example, split, output, job)
        only = None if rank is None else [rank]
        ranks = label_ranks(split, codebook, normaliser, output, job, ranks=only, replace=replace)
        merged = [merge_ranks(split, ranks, codebook, job, forms)] if rank is None else []
    say(summary.labels(ranks), summary.skipped(ranks, split.unlisted), summary.files([*merged, *ranks]))


COMMANDS = features, cmvn, fit, label
