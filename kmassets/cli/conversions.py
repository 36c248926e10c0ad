"""The commands that make another tool's file from files that exist."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from kmassets.cli.options import EFFORT, PATH, Input, Machine, a_machine, an_input
from kmassets.core.errors import InputError

if TYPE_CHECKING:
    from kmassets.core.kmeans.plan import Effort
    from kmassets.stages.job import Job
    from kmassets.stages.splits import Split


def open_features(given: Input, remedy: str, job: "Job | None" = None) -> "Split":
    """List an input for which MFCC, the usual default for audio, would be a mistake."""

    def refuse() -> NoReturn:
        raise InputError(given.path, "holds audio and no features", remedy)

    return given.open(refuse, job=job)


@click.command()
@click.argument("source", metavar="FILE", type=PATH)
@click.argument("output", metavar="FILE", type=PATH)
@click.option("--to", metavar="FORMAT", help="The format or its consumer, such as wenet, whatever the file's name.")
@click.option("--speaker", metavar="NAME", help="Take this speaker from a file of several, or name a file's only one.")
def convert(source: Path, output: Path, to: str | None, speaker: str | None) -> None:
    """Write a codebook, or CMVN statistics, in another format.

    The first file is recognised by its content. The second's name chooses the format unless --to does.
    """
    from kmassets.cli.terminal import say
    from kmassets.stages import convert as stage
    from kmassets.stages import summary

    receipt = stage.convert(source, output, to=to, speaker=speaker)
    say(receipt.facts["summary"], summary.files([receipt]))


@click.command()
@an_input
@click.option(
    "-o", "--output", type=PATH, required=True, help="A .index or .pkl, or the folder to put it in under its own name."
)
@click.option("--config", type=PATH, metavar="JSON", help="so-vits-svc's config.json. Without it, the index is RVC's.")
@click.option("--effort", type=EFFORT, default="standard", show_default=True, help="How long to work on the fits.")
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives another index.")
@a_machine
def index(given: Input, machine: Machine, output: Path, config: Path | None, effort: "Effort", seed: int) -> None:
    """Build the retrieval index of RVC or so-vits-svc."""
    from kmassets.cli.terminal import say
    from kmassets.stages import summary
    from kmassets.stages.retrieval import build_index

    with machine.job() as job:
        split = open_features(given, "Extract the features with your tool first, or name its encoder with --front-end")
        receipt = build_index(split, output, job, config=config, effort=effort, seed=seed)
    say(receipt.facts["summary"], summary.skipped([receipt], split.unlisted), summary.files([receipt]))


COMMANDS = convert, index
