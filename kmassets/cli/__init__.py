"""The ``kmassets`` command. Each command parses, makes a call and prints; it imports the call only when it runs."""

import io
import sys

import click

from kmassets.cli import conversions, drop_ins, project, quality, steps
from kmassets.core.errors import KmassetsError
from kmassets.core.wording import printable


class _Commands(click.Group):
    """Lists commands in the order in which people need them, and prints our errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:  # noqa: ARG002
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, output to a file or pipe has few characters.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except KmassetsError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="kmassets")
def main() -> None:
    """Turn speech into discrete units: features, CMVN statistics, k-means codebooks and exact labels."""


for _command in (*project.COMMANDS, *steps.COMMANDS, *quality.COMMANDS, *conversions.COMMANDS, *drop_ins.COMMANDS):
    main.add_command(_command)
