"""so-vits-svc's ``cluster/train_cluster.py``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kmassets.cli.drop_ins.script import Script, chosen_device
from kmassets.cli.options import EFFORT, PATH, a_machine
from kmassets.cli.terminal import say

if TYPE_CHECKING:
    from kmassets.core.kmeans.plan import Effort


@click.command("train_cluster", cls=Script)
@click.option("--dataset", type=PATH, default="dataset/44k", show_default=True, help="A folder for each speaker.")
@click.option("--output", type=PATH, default="logs/44k", show_default=True, help="The folder for kmeans_{k}.pt.")
@click.option("--gpu", is_flag=True, help="Insist on a GPU. Without it, one is used if there is one.")
@click.option("-k", type=int, default=1000, show_default=True, help="The number of clusters of each speaker.")
@click.option("--effort", type=EFFORT, default="standard", show_default=True, help="How long to work on the fit.")
@click.option("--seed", type=int, default=0, show_default=True)
@a_machine
def train_cluster(
    dataset: Path, output: Path, k: int, effort: "Effort", seed: int, *, gpu: bool, **given: Any
) -> None:
    """Fit a cluster model for each speaker (so-vits-svc)."""
    from kmassets.api import drop_ins
    from kmassets.core.kmeans.plan import FitSettings
    from kmassets.stages.fit.request import FitRequest

    given["device"] = chosen_device(given["device"], "cuda" if gpu else None)
    request = FitRequest(FitSettings(k, effort, seed))
    say(drop_ins.train_cluster(dataset, request, output / f"kmeans_{k}.pt", **given).summary())
