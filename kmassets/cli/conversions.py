"""The commands that make another tool's file from files that exist."""

from typing import Any

import click

from kmassets.cli.options import EFFORT, PATH, a_machine, an_input, command, replacing
from kmassets.cli.terminal import say


@command
@click.argument("source", metavar="FILE", type=PATH)
@click.argument("output", metavar="FILE", type=PATH)
@click.option("--to", metavar="FORMAT", help="The format or its consumer, such as wenet, whatever the file's name.")
@click.option("--speaker", metavar="NAME", help="Take this speaker from a file of several, or name a file's only one.")
@replacing
def convert(**given: Any) -> None:
    """Write a codebook, or CMVN statistics, in another format.

    The first file is recognised by its content. The second's name chooses the format unless --to does.
    """
    from kmassets.api.exports import convert

    say(convert(**given).summary())


@command
@an_input
@click.option(
    "-o", "--output", type=PATH, required=True, help="A .index or .pkl, or the folder to put it in under its own name."
)
@click.option("--config", type=PATH, metavar="JSON", help="so-vits-svc's config.json. Without it, the index is RVC's.")
@click.option("--effort", type=EFFORT, default="standard", show_default=True, help="How long to work on the fits.")
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives another index.")
@replacing
@a_machine
def index(**given: Any) -> None:
    """Build the retrieval index of RVC or so-vits-svc."""
    from kmassets.api.exports import index

    say(index(**given).summary())


COMMANDS = convert, index
