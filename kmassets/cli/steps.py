"""The one-step commands. They never import Dagster."""

import re
from typing import Any

import click

from kmassets.cli.options import EFFORT, PATH, a_machine, an_input, command, replacing, some_inputs
from kmassets.cli.terminal import say

_folder = click.option("-o", "--output", type=PATH, required=True, metavar="DIR", help="The folder to write to.")
_rank = click.option(
    "--rank", type=int, metavar="R", help="Only this rank. A later call without it finishes the rest."
)
_percent = click.option(
    "--percent", type=float, metavar="FRACTION", help="Use this share of the utterances, such as 0.1."
)


def _clusters(text: str) -> list[int]:
    if not all(part.strip().lstrip("+-").isdecimal() for part in text.split(",")):
        raise click.BadParameter(f"{text!r} is not a whole number, or several with commas between them.")
    if re.search(r",\s*0\d", text):
        raise click.BadParameter(f"A comma parts one layer's k from the next. Write {text.replace(',', '')}.")
    return [int(part) for part in text.split(",")]


@command
@an_input
@_folder
@_rank
@replacing
@a_machine
def features(**given: Any) -> None:
    """Extract audio to fairseq's feature shards."""
    from kmassets.api.steps import extract

    say(extract(**given).summary())


@command
@an_input
@_folder
@click.option(
    "--to",
    multiple=True,
    type=click.Choice(["funasr", "wenet", "kaldi", "kaldi-text", "espnet", "fairseq"], case_sensitive=False),
    help="Also write this tool's file, from its own frames if INPUT is audio. May be repeated.",
)
@click.option("--per-speaker", is_flag=True, help="Also take each speaker's statistics.")
@_percent
@replacing
@a_machine
def cmvn(**given: Any) -> None:
    """Write each column's mean and variance, as cmvn.json and am.mvn."""
    from kmassets.api.steps import cmvn

    say(cmvn(**given).summary())


@command
@some_inputs
@click.option(
    "-k", type=_clusters, required=True, metavar="K", help="The number of clusters, or one for each layer: 500,1000."
)
@click.option("--residual", type=int, default=1, metavar="R", help="Fit R steps, each to what those before it left.")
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
@click.option(
    "--balance", type=float, metavar="POWER", help="Draw from each input by its hours to this power, such as 0.7."
)
@click.option("--restarts", type=int, default=1, metavar="N", help="Keep the best of this many fits.")
@click.option("--passes", type=int, metavar="N", help="Exactly this many Lloyd passes, instead of an effort.")
@click.option("--spherical", is_flag=True, help="Keep the centroids at unit length.")
@click.option("--start", type=PATH, metavar="MODEL", help="Improve this codebook, keeping its ids.")
@click.option("--weights", type=PATH, metavar="NPY", help="A positive weight for each stored frame.")
@click.option("--steps", is_flag=True, help="Print each step's objective, imbalance and splits.")
@replacing
@a_machine
def fit(*, steps: bool, **given: Any) -> None:
    """Fit a k-means codebook to one input or several, or one for each speaker."""
    from kmassets.api.steps import fit_file

    if given["per_speaker"] and (given["start"] or given["weights"] or steps):
        raise click.UsageError("--start, --weights and --steps go with one codebook, not with --per-speaker.")
    fitted = fit_file(**given)
    say(fitted.describe_steps() if steps else [], fitted.summary())


@command
@an_input
@click.option("--model", "codebook", type=PATH, required=True, help="A codebook file of ours or of another tool.")
@_folder
@_rank
@click.option(
    "--form",
    "forms",
    multiple=True,
    type=click.Choice(
        ["espnet", "gslm", "units", "jsonl", "parquet", "asr2", "slamkit", "fastabx", "discophon"],
        case_sensitive=False,
    ),
    help="Also write the labels in this form. May be repeated.",
)
@click.option(
    "--subwords", type=int, metavar="N", help="Learn N subword tokens from the train split, and write the tokens."
)
@click.option(
    "--write-audio",
    is_flag=True,
    help="Write the utterances that fairseq cannot load as whole 16 kHz files, and list those in the tsv.",
)
@click.option("--trust", is_flag=True, help="Do not first try a codebook that names no front end on the input.")
@replacing
@a_machine
def label(**given: Any) -> None:
    """Label every frame with its nearest centroid, as fairseq's .km files."""
    from kmassets.api.steps import label

    say(label(**given).summary())


COMMANDS = features, cmvn, fit, label
