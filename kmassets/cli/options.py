"""The options that several commands share. A command gets them under the names of the Python keywords."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import click

from kmassets.cli.command import SharedOption
from kmassets.cli.command import command as command  # noqa: PLC0414  A command's module imports all from here.
from kmassets.cli.mistakes import TypedPath
from kmassets.cli.terminal import reporter
from kmassets.core.errors import InputError

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

PATH = TypedPath()
EFFORT = click.Choice(["quick", "standard", "thorough"], case_sensitive=False)


def _front_end_options(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    options: dict[str, str] = {}
    for key, equals, value in (text.partition("=") for text in texts):
        if not equals:
            raise InputError("--option", f"{key!r} has no value", "Write one such as n_mels=40, with no spaces")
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


_input_option = partial(click.option, cls=SharedOption, heading="Options that describe the input")
_machine_option = partial(click.option, cls=SharedOption, heading="Options for the computer")
_source = click.argument("source", metavar="INPUT", type=PATH)
_of_a_split = _all_of(
    _input_option(
        "--front-end",
        metavar="NAME",
        help="What turns audio into frames: mfcc, funasr, wenet, espnet, or an encoder's layer as hf:MODEL:LAYER. "
        "By default, the codebook's if one is given, and otherwise mfcc.",
    ),
    _input_option(
        "--shards",
        type=int,
        metavar="N",
        help="Cut the input into N consecutive parts, called shards, which can be worked on separately.",
    ),
    _input_option(
        "--root",
        type=PATH,
        help="The folder where a list's relative paths start. If it is an address such as s3://bucket, the list's "
        "addresses below it are fetched.",
    ),
    _input_option("--audio-column", metavar="NAME", help="The column of a table that holds or names the audio."),
    _input_option("--manifest", type=PATH, help="The list of audio that stored feature shards were made from."),
    _input_option(
        "--rate",
        type=click.FloatRange(0, min_open=True),
        metavar="HZ",
        help="The frames a second of stored features that do not state it.",
    ),
    _input_option(
        "--speaker-pattern",
        metavar="REGEX",
        help="A regular expression that finds the speaker in each path. By default, the speaker is the first folder.",
    ),
)
_of_an_input = _all_of(
    _of_a_split,
    _input_option(
        "--option",
        "options",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_front_end_options,
        help="An option of the front end, such as n_mels=40. May be repeated.",
    ),
    _input_option(
        "--split",
        metavar="NAME",
        help="The part of the corpus, such as valid, after which files are named. By default, train.",
    ),
    _input_option(
        "--rows", metavar="FIRST:END", callback=_row_range, help="Use only these rows of a file of vectors."
    ),
)
project_input = _all_of(_source, _of_a_split)
an_input = _all_of(_source, _of_an_input)
some_inputs = _all_of(click.argument("source", metavar="INPUT...", type=PATH, nargs=-1, required=True), _of_an_input)
one_machine = _all_of(
    _machine_option("--threads", type=int, metavar="N", help="How many processor cores to use. By default, all."),
    _machine_option(
        "--memory", metavar="SIZE", help="The most memory to use, such as 4GB. By default, half of what there is."
    ),
    _machine_option(
        "--device",
        default="auto",
        metavar="NAME",
        help="Where to compute: cpu, cuda (NVIDIA GPUs) or cuda:N. The default, auto, uses a GPU if there is one.",
    ),
    _machine_option(
        "--gpu-kernel",
        type=click.Choice(["auto", "torch", "triton"], case_sensitive=False),
        default="auto",
        help="Which code finds the nearest centroids on a GPU. All give the same labels.",
    ),
    click.option("--skip-bad", is_flag=True, help="Go on without the files that cannot be read, and list them."),
    _reporting,
)
a_machine = _all_of(
    one_machine,
    _machine_option(
        "--ray-address", metavar="ADDRESS", help="Work on the Ray cluster at this address. 'local' starts one here."
    ),
)
replacing = click.option(
    "--replace",
    is_flag=True,
    help="Overwrite the output even if another tool wrote it, or it is of another kind or another corpus.",
)
