"""``learn_kmeans.py`` and ``dump_km_label.py`` of fairseq's HuBERT recipe."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kmassets.cli.conversions import open_features
from kmassets.cli.drop_ins.script import Script, passed, report_unused
from kmassets.cli.options import EFFORT, PATH, Input, Machine, a_machine

if TYPE_CHECKING:
    from kmassets.core.kmeans.plan import Effort
    from kmassets.stages.fit.request import Engine

_NO_FEATURES = "Dump them first, as with `kmassets features`"
_RECIPE = "For --engine sklearn."


@click.command("learn_kmeans", cls=Script)
@click.argument("feat_dir", type=PATH)
@click.argument("split")
@click.argument("nshard", type=int)
@click.argument("km_path", type=PATH)
@click.argument("n_clusters", type=int)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--percent", type=float, default=-1, help="The share of the utterances to use; -1 for all.")
@click.option("--init", help=_RECIPE)
@click.option("--max_iter", type=int, help=_RECIPE)
@click.option("--batch_size", type=int, help=_RECIPE)
@click.option("--tol", type=float, help=_RECIPE)
@click.option("--max_no_improvement", type=int, help=_RECIPE)
@click.option("--n_init", type=int, help=_RECIPE)
@click.option("--reassignment_ratio", type=float, help=_RECIPE)
@click.option(
    "--engine",
    type=click.Choice(["native", "sklearn"], case_sensitive=False),
    default="native",
    help="sklearn fits with MiniBatchKMeans, as the script does.",
)
@click.option("--effort", type=EFFORT, default="standard", show_default=True, help="For the native engine.")
@a_machine
def learn_kmeans(
    machine: Machine,
    feat_dir: Path,
    split: str,
    nshard: int,
    km_path: Path,
    n_clusters: int,
    seed: int,
    percent: float,
    engine: "Engine",
    effort: "Effort",
    **recipe: object,
) -> None:
    """Fit a joblib k-means model to feature shards (fairseq)."""
    from kmassets.cli.terminal import say
    from kmassets.core.kmeans.plan import FitSettings
    from kmassets.stages import summary
    from kmassets.stages.fit.overall import fit_codebook
    from kmassets.stages.fit.request import FitRequest

    options = passed(recipe)
    if engine == "native":
        reason = "The native engine sets its own schedule: choose it with --effort, or pass --engine sklearn"
        report_unused((f"--{name}" for name in options), reason)
        options = {}
    request = FitRequest(FitSettings(n_clusters, effort, seed), engine, options, None if percent < 0 else percent)
    with machine.job() as job:
        shards = open_features(Input(feat_dir, split, shards=nshard), _NO_FEATURES, job)
        receipt = fit_codebook(shards, request, km_path, job, to="joblib")
    say(summary.codebook(receipt.facts), summary.skipped([receipt], shards.unlisted), summary.files([receipt]))


@click.command("dump_km_label", cls=Script)
@click.argument("feat_dir", type=PATH)
@click.argument("split")
@click.argument("km_path", type=PATH)
@click.argument("nshard", type=int)
@click.argument("rank", type=int)
@click.argument("lab_dir", type=PATH)
@click.option("--replace", is_flag=True, help="Remove another codebook's labels from the folder, rather than stop.")
@a_machine
def dump_km_label(
    machine: Machine,
    feat_dir: Path,
    split: str,
    km_path: Path,
    nshard: int,
    rank: int,
    lab_dir: Path,
    *,
    replace: bool,
) -> None:
    """Label one rank of feature shards (fairseq)."""
    from kmassets.cli.terminal import say
    from kmassets.stages import summary
    from kmassets.stages.label.codebook import LabelCodebook
    from kmassets.stages.label.shards import label_ranks
    from kmassets.stages.normalise import Normaliser

    codebook = LabelCodebook.load(km_path)
    with machine.job(most_devices=1) as job:
        shards = open_features(Input(feat_dir, split, shards=nshard), _NO_FEATURES, job)
        normaliser = Normaliser.of_model(codebook.example, shards, lab_dir, job)
        # The recipe appends to the dictionary afterwards, and training refuses a symbol that is in it twice.
        ranks = label_ranks(
            shards, codebook, normaliser, lab_dir, job, ranks=[rank], replace=replace, dictionary=False
        )
    say(summary.labels(ranks), summary.skipped(ranks, shards.unlisted), summary.files(ranks))
