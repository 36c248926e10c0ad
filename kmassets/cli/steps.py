"""The commands that do one step each: ``features``, ``cmvn``, ``fit`` and ``label``. They never import Dagster."""

import re
from typing import Any

import click

from kmassets.cli.options import EFFORT, PATH, a_machine, an_input, command, replacing, some_inputs
from kmassets.cli.terminal import say
from kmassets.formats.label_forms import FORM_NAMES

_folder = click.option("-o", "--output", type=PATH, required=True, metavar="DIR", help="The folder to write to.")
_rank = click.option(
    "--rank",
    type=int,
    metavar="R",
    help="Do only the shard of this rank (its number, counted from 0), as one job of several. "
    "A later call without --rank does the rest and merges the shards.",
)
_percent = click.option(
    "--percent", type=float, metavar="FRACTION", help="Use this share of the utterances, such as 0.1."
)


def _clusters(text: str) -> list[int]:
    if not all(part.strip().lstrip("+-").isdecimal() for part in text.split(",")):
        raise click.BadParameter(f"{text!r} is not a whole number. Write only digits, such as 10000.")
    if re.search(r",\s*0\d", text):
        raise click.BadParameter(f"a comma separates the values for several layers. Write {text.replace(',', '')}.")
    return [int(part) for part in text.split(",")]


@command
@an_input
@_folder
@_rank
@replacing
@a_machine
def features(**given: Any) -> None:
    """Turn audio into frames, and store them as fairseq's feature shards.

    INPUT is a folder of recordings, one recording, or a list or archive of them. 'fit' and 'label' can read audio
    themselves, so store the frames only if they are slow to compute and you will use them again.
    """
    from kmassets.api.steps import extract

    say(extract(**given).summary())


@command
@an_input
@_folder
@click.option(
    "--to",
    multiple=True,
    type=click.Choice(["funasr", "wenet", "kaldi", "kaldi-text", "espnet", "fairseq"], case_sensitive=False),
    help="Also write this toolkit's file. Audio then gets that toolkit's front end. May be repeated.",
)
@click.option("--per-speaker", is_flag=True, help="Also take each speaker's statistics.")
@_percent
@replacing
@a_machine
def cmvn(**given: Any) -> None:
    """Measure the mean and variance of the frames, which speech recognisers use to normalise them.

    INPUT is audio or stored features. The statistics are written as cmvn.json and am.mvn.
    """
    from kmassets.api.steps import cmvn

    say(cmvn(**given).summary())


@command
@some_inputs
@click.option(
    "-k",
    type=_clusters,
    required=True,
    metavar="K",
    help="The number of clusters, such as 100. With several layers, it may be one for each, such as 500,1000.",
)
@click.option(
    "--residual",
    type=int,
    default=1,
    metavar="R",
    help="Fit R codebooks in turn, each to the error that the earlier ones left, for R labels a frame.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    metavar="MODEL",
    help="The file to write. Its suffix chooses the format: .npz, .bin (fairseq), .pt (so-vits-svc) and others.",
)
@click.option(
    "--to", metavar="FORMAT", help="Write this format or this tool's, such as speechbrain, whatever the suffix."
)
@click.option(
    "--per-speaker",
    is_flag=True,
    help="Fit a codebook for each speaker, as so-vits-svc needs. INPUT has a folder for each.",
)
@click.option("--effort", type=EFFORT, default="standard", show_default=True, help="How long to work on the fit.")
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives another codebook.")
@click.option(
    "--engine",
    type=click.Choice(["native", "sklearn", "faiss"], case_sensitive=False),
    default="native",
    help="To reproduce a published codebook, fit as fairseq's recipe (sklearn) or faiss does.",
)
@click.option(
    "--apply",
    type=click.Choice(["none", "global", "speaker"], case_sensitive=False),
    default="none",
    help="First normalise the frames by the mean and variance of all, or of each speaker. Needs a .npz.",
)
@_percent
@click.option(
    "--balance",
    type=float,
    metavar="POWER",
    help="With several inputs, draw from each in proportion to its hours to this power. 0 is equal shares.",
)
@click.option("--restarts", type=int, default=1, metavar="N", help="Keep the best of this many fits.")
@click.option(
    "--passes",
    type=int,
    metavar="N",
    help="Make exactly N passes of Lloyd's algorithm over the frames, whatever --effort says.",
)
@click.option("--spherical", is_flag=True, help="Keep the centroids at unit length.")
@click.option(
    "--start",
    type=PATH,
    metavar="MODEL",
    help="Start from this codebook and improve it, so that units keep their numbers.",
)
@click.option("--weights", type=PATH, metavar="NPY", help="A .npy file with a positive weight for each stored frame.")
@click.option("--steps", is_flag=True, help="Print the progress of the fit, with a line for each of its steps.")
@replacing
@a_machine
def fit(*, steps: bool, **given: Any) -> None:
    """Run k-means on the frames, and write the centroids as a codebook.

    INPUT is a folder of recordings or of stored features, one file, or a list or archive. Several inputs give one
    codebook for them all.
    """
    from kmassets.api.steps import fit_file

    if given["per_speaker"] and (given["start"] or given["weights"] or steps):
        raise click.UsageError("--start, --weights and --steps go with one codebook, not with --per-speaker.")
    fitted = fit_file(**given)
    say(fitted.describe_steps() if steps else [], fitted.summary())


@command
@an_input
@click.option(
    "--model", "codebook", type=PATH, required=True, help="The codebook file, from 'fit' or from another tool."
)
@_folder
@_rank
@click.option(
    "--form",
    "forms",
    multiple=True,
    type=click.Choice(FORM_NAMES, case_sensitive=False),
    help="Also write the labels in this form, for another tool. May be repeated.",
)
@click.option(
    "--subwords",
    type=int,
    metavar="N",
    help="Learn N tokens for common runs of units from the train split, and also write those tokens.",
)
@click.option(
    "--write-audio",
    is_flag=True,
    help="For training with fairseq, write 16 kHz copies of the audio that it cannot load, and list those.",
)
@click.option(
    "--trust", is_flag=True, help="Skip the test of whether another tool's codebook was fitted to frames like these."
)
@replacing
@a_machine
def label(**given: Any) -> None:
    """Replace each frame by the number of its nearest centroid in a codebook.

    INPUT is audio or stored features. In the output folder, train.km gets a line of labels for each utterance, and
    train.tsv lists the audio in the same order, as fairseq expects.
    """
    from kmassets.api.steps import label

    say(label(**given).summary())


COMMANDS = features, cmvn, fit, label
