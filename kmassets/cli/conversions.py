"""The ``index`` and ``convert`` commands, which write files for other tools."""

from typing import Any

import click

from kmassets.cli.options import EFFORT, PATH, a_machine, an_input, command, replacing
from kmassets.cli.terminal import say


@command
@click.argument("source", metavar="SOURCE", type=PATH)
@click.argument("output", metavar="OUTPUT", type=PATH)
@click.option("--to", metavar="FORMAT", help="Write this format or this tool's, such as wenet, whatever the name.")
@click.option("--speaker", metavar="NAME", help="Take this speaker from a file of several, or name a file's only one.")
@replacing
def convert(**given: Any) -> None:
    """Write a codebook, or CMVN statistics, in another format.

    The file SOURCE is recognised by its content. The name of OUTPUT chooses the format, unless --to does.
    """
    from kmassets.api.exports import convert

    say(convert(**given).summary())


@command
@an_input
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    help="The folder to write to, or a file name that ends in .index (RVC) or .pkl (so-vits-svc).",
)
@click.option("--config", type=PATH, metavar="JSON", help="so-vits-svc's config.json. Without it, the index is RVC's.")
@click.option("--effort", type=EFFORT, default="standard", show_default=True, help="How long to work on the fits.")
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives another index.")
@replacing
@a_machine
def index(**given: Any) -> None:
    """Build the retrieval index of RVC, Applio or so-vits-svc.

    INPUT is the folder of features that the tool has extracted: logs/NAME for RVC and Applio, and dataset/44k for
    so-vits-svc, which also needs --config.
    """
    from kmassets.api.exports import index

    say(index(**given).summary())


COMMANDS = index, convert
