"""``learn_kmeans.py`` and ``dump_km_label.py`` of fairseq's HuBERT recipe."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kmassets.cli.drop_ins.script import Script, passed, report_unused
from kmassets.cli.options import EFFORT, PATH, a_machine
from kmassets.cli.terminal import say

if TYPE_CHECKING:
    from kmassets.core.kmeans.plan import Effort
    from kmassets.stages.fit.request import Engine

_RECIPE = "For --engine sklearn."
_RECIPE_OPTIONS = "init", "max_iter", "batch_size", "tol", "max_no_improvement", "n_init", "reassignment_ratio"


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
    feat_dir: Path,
    split: str,
    nshard: int,
    km_path: Path,
    n_clusters: int,
    seed: int,
    percent: float,
    engine: "Engine",
    effort: "Effort",
    **given: Any,
) -> None:
    """Fit a joblib k-means model to feature shards (fairseq)."""
    from kmassets.api import drop_ins
    from kmassets.core.kmeans.plan import FitSettings
    from kmassets.stages.fit.request import FitRequest

    options = passed({name: given.pop(name) for name in list(given) if name in _RECIPE_OPTIONS})
    if engine == "native":
        reason = "The native engine sets its own schedule: choose it with --effort, or pass --engine sklearn"
        report_unused((f"--{name}" for name in options), reason)
        options = {}
    request = FitRequest(FitSettings(n_clusters, effort, seed), engine, options, None if percent < 0 else percent)
    say(drop_ins.learn_kmeans(feat_dir, request, km_path, split=split, shards=nshard, **given).summary())


@click.command("dump_km_label", cls=Script)
@click.argument("feat_dir", type=PATH)
@click.argument("split")
@click.argument("km_path", type=PATH)
@click.argument("nshard", type=int)
@click.argument("rank", type=int)
@click.argument("lab_dir", type=PATH)
@click.option("--replace", is_flag=True, help="Also remove the folder's other labels of another codebook.")
@a_machine
def dump_km_label(feat_dir: Path, km_path: Path, nshard: int, rank: int, lab_dir: Path, **given: Any) -> None:
    """Label one rank of feature shards (fairseq)."""
    from kmassets.api import drop_ins

    say(drop_ins.dump_km_label(feat_dir, km_path, rank, lab_dir, shards=nshard, **given).summary())
