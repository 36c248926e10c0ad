"""so-vits-svc's ``cluster/train_cluster.py``."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kmassets.cli.conversions import open_features
from kmassets.cli.drop_ins.script import Script, on_device
from kmassets.cli.options import EFFORT, PATH, Input, Machine, a_machine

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
    machine: Machine, dataset: Path, output: Path, k: int, effort: "Effort", seed: int, *, gpu: bool
) -> None:
    """Fit a cluster model for each speaker (so-vits-svc)."""
    from kmassets.cli.terminal import say
    from kmassets.core.kmeans.plan import FitSettings
    from kmassets.stages import summary
    from kmassets.stages.fit.request import FitRequest
    from kmassets.stages.fit.speakers import fit_speakers_to

    request = FitRequest(FitSettings(k, effort, seed))
    with on_device(machine, "cuda" if gpu else None).job() as job:
        split = open_features(Input(dataset), "Run so-vits-svc's preprocess_hubert_f0.py first", job)
        receipt = fit_speakers_to(split, request, output / f"kmeans_{k}.pt", job)
    say(summary.speaker_codebooks(receipt), summary.skipped([receipt], split.unlisted), summary.files([receipt]))
