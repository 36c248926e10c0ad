"""What the drop-ins share: argparse's habits, and telling of options that have no effect."""

from collections.abc import Iterable, Mapping
from typing import Any

import click


class Script(click.Command):
    """A command that, like argparse, takes any unambiguous beginning of a long option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Spell the options out, and parse them."""
        known = [name for parameter in self.get_params(ctx) for name in parameter.opts if name.startswith("--")]

        def spelled_out(argument: str) -> str:
            name, equals, value = argument.partition("=")
            matches = [option for option in known if option.startswith(name)]
            return matches[0] + equals + value if len(name) > 2 and len(matches) == 1 else argument

        return super().parse_args(ctx, list(map(spelled_out, args)))


def passed(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of some options without defaults that the user gave."""
    return {name: value for name, value in options.items() if value is not None and value is not False}


def report_unused(names: Iterable[str], reason: str) -> None:
    """Say which options have no effect, if any."""
    if listed := ", ".join(names):
        click.echo(f"Not used: {listed}. {reason}.", err=True)


def chosen_device(device: str, gpu: str | None) -> str:
    """That of ``--device``, or the one that a script's ``--gpu`` stands for."""
    if gpu and device != "auto":
        raise click.UsageError("Give --gpu or --device, not both.")
    return gpu or device
