"""The ``kmassets`` command. Each command parses, makes a call and prints; it imports the call only when it runs."""

import io
import sys

import click

from kmassets.cli import conversions, drop_ins, project, quality, steps
from kmassets.cli.mistakes import refuse_unknown, similar_path
from kmassets.core.errors import InputError, KmassetsError
from kmassets.core.wording import printable

_SECTIONS = {
    "Commands that do one step": (*steps.COMMANDS, *conversions.COMMANDS, *drop_ins.COMMANDS),
    "Commands that judge the results": quality.COMMANDS,
    "Commands for a project, which is a folder that keeps every step up to date": project.COMMANDS,
}


class _Commands(click.Group):
    """Lists the commands by their purpose, suggests one for a mistyped name, and prints errors without a traceback."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:  # noqa: ARG002
        for heading, commands in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(str(own.name), own.get_short_help_str(limit=200)) for own in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = [*self.commands, *(name for option in self.get_params(ctx) for name in option.opts)]
        if args[:1] == ["help"]:
            args = [*args[1:], "--help"]
        if args and args[0] not in {*known, "--"} and not ctx.resilient_parsing:
            try:
                refuse_unknown("option" if args[0].startswith("-") else "command", args[0], known)
            except click.UsageError as error:
                error.ctx = ctx
                raise
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, output to a file or pipe has few characters.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except KmassetsError as error:
            is_missing = isinstance(error, InputError) and isinstance(error.__cause__, FileNotFoundError)
            similar = is_missing and similar_path(error.args[0])
            raise click.ClickException(
                printable(f"{error} Did you mean {similar}?" if similar else str(error))
            ) from error


@click.group(
    cls=_Commands,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="For a command's options and an example, run: kmassets COMMAND --help",
)
@click.version_option(package_name="kmassets")
def main() -> None:
    """Turn speech into discrete units.

    Audio becomes frames, which are short vectors of numbers. 'fit' clusters the frames into a codebook, and 'label'
    replaces each frame by the number of its cluster, which is its unit.
    """
