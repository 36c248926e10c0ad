"""What every command does alike: how it lays out its help, and how it answers a mistyped line."""

import inspect
from collections.abc import Callable
from typing import Any

import click

from kmassets.cli.mistakes import checked_words

EXAMPLES = {
    "features": "recordings -o feat --front-end hf:facebook/hubert-base-ls960:9",
    "cmvn": "recordings -o stats --to wenet",
    "fit": "recordings -k 100 -o km.bin",
    "label": "recordings --model km.bin -o labels",
    "index": "logs/alice -o logs/alice",
    "convert": "km.bin centroids.npy",
    "evaluate": "labels/train.km",
    "sweep": "recordings -k 100,500,2000",
    "report": "labels/train.km --model km.bin",
    "init": "recordings --dir project -k 100",
    "prune": "project --keep 3",
}
"""The arguments of a typical call, by command. They are shown in its help, and after a usage error."""


class SharedOption(click.Option):
    """An option that several commands have. The help lists it after the command's own, under its ``heading``."""

    def __init__(self, *names: Any, heading: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.heading = heading


class Command(click.Command):
    """A command whose help opens with an example, and whose usage errors give a remedy."""

    @property
    def example(self) -> str:
        """A sentence with a typical call, or nothing."""
        return f"Example: kmassets {self.name} {EXAMPLES[self.name]}" if self.name in EXAMPLES else ""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse slips that click would misread, and explain a missing option."""
        try:
            return super().parse_args(
                ctx, args if ctx.resilient_parsing else checked_words(args, self.get_params(ctx))
            )
        except click.MissingParameter as error:
            meaning = getattr(error.param, "help", None) or ""
            raise click.UsageError(
                f"{error.format_message()} {meaning}".strip() + self._after_an_error, ctx
            ) from error
        except click.UsageError as error:
            raise click.UsageError(error.format_message() + self._after_an_error, ctx) from error

    @property
    def _after_an_error(self) -> str:
        return self.example and f"\n{self.example}"

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the example, the command's own options, and then the shared ones."""
        if self.example:
            formatter.write(f"\n  {self.example}\n")
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections.setdefault(getattr(option, "heading", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=24)


def command(callback: Callable[..., None]) -> Command:
    """Make a command of a function. The list of commands shows its docstring's first paragraph, uncut."""
    summary = " ".join((inspect.getdoc(callback) or "").partition("\n\n")[0].split())
    return click.command(cls=Command, short_help=summary)(callback)
