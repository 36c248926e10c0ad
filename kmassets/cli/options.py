"""The options that several commands share. A command gets them under the names of the Python keywords."""

from collections import Counter
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from kmassets.cli.terminal import reporter
from kmassets.core.errors import InputError

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

PATH = click.Path(path_type=Path)
EFFORT = click.Choice(["quick", "standard", "thorough"], case_sensitive=False)


class Command(click.Command):
    """Refuses an option that is given twice, of which click would silently take the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse them, once each."""
        for parameter, times in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if times > 1 and isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag):
                raise click.UsageError(f"{parameter.opts[-1]} is given {times} times. Give it once.", ctx)
        return super().parse_args(ctx, args)


def command(callback: Callback) -> Command:
    """Make a command of a function."""
    return click.command(cls=Command)(callback)


def _front_end_options(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    options: dict[str, str] = {}
    for key, equals, value in (text.partition("=") for text in texts):
        if not equals:
            raise InputError("--option", f"{key!r} has no value", "Write one such as n_mels=40")
        if options.setdefault(key.strip(), value.strip()) != value.strip():
            raise InputError("--option", f"{key.strip()} is given two values", "Give it once")
    return options


def _row_range(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int | None] | None:
    if not text:
        return None
    first, colon, end = (part.strip() for part in text.partition(":"))
    if not colon or not all(part.isdecimal() for part in (first, end) if part):
        raise InputError("--rows", f"{text!r} is not a range", "Write one such as 0:1000000 or 5000:")
    return int(first or 0), int(end) if end else None


def _all_of(*parameters: Decorator) -> Decorator:
    def decorate(callback: Callback) -> Callback:
        for parameter in reversed(parameters):
            callback = parameter(callback)
        return callback

    return decorate


def _reporting(callback: Callback) -> Callback:
    @wraps(callback)
    def with_reporter(**given: Any) -> None:
        callback(**given, reporter=reporter())

    return with_reporter


_source = click.argument("source", metavar="INPUT", type=PATH)
_of_a_split = _all_of(
    click.option(
        "--front-end", metavar="F", help="mfcc, funasr, wenet, espnet or hf:MODEL:LAYER. For audio, mfcc by default."
    ),
    click.option("--shards", type=int, metavar="N", help="How many ranks to cut the input into."),
    click.option("--root", type=PATH, help="Where a list's relative paths start. Addresses below it are fetched."),
    click.option("--audio-column", metavar="NAME", help="The column of a table that holds or names the audio."),
    click.option("--manifest", type=PATH, help="The audio list that stored shards were made from."),
    click.option(
        "--rate", type=click.FloatRange(0, min_open=True), metavar="HZ", help="Frame rate of stored features."
    ),
    click.option(
        "--speaker-pattern", metavar="REGEX", help="Finds the speaker in a path, instead of its first folder."
    ),
)
_of_an_input = _all_of(
    _of_a_split,
    click.option(
        "--option",
        "options",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_front_end_options,
        help="An option of the front end. May be repeated.",
    ),
    click.option("--split", metavar="NAME", help="The name in the files read and written. By default, train."),
    click.option("--rows", metavar="FIRST:END", callback=_row_range, help="Only these rows of a file of vectors."),
)
project_input = _all_of(_source, _of_a_split)
an_input = _all_of(_source, _of_an_input)
some_inputs = _all_of(click.argument("source", metavar="INPUT...", type=PATH, nargs=-1, required=True), _of_an_input)
a_machine = _all_of(
    click.option("--threads", type=int, metavar="N", help="By default, every core that the process may use."),
    click.option("--memory", metavar="SIZE", help="Such as 4GB. By default, half of the machine's or container's."),
    click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."),
    click.option(
        "--gpu-kernel", type=click.Choice(["auto", "torch", "triton"]), default="auto", help="See docs/gpu.md."
    ),
    click.option("--ray-address", metavar="ADDRESS", help="Work on this Ray cluster; local starts one here."),
    click.option("--skip-bad", is_flag=True, help="Leave out and count inputs that cannot be read."),
    _reporting,
)
replacing = click.option(
    "--replace", is_flag=True, help="Overwrite another tool's files, another kind of result, or another corpus's."
)
