"""Slips in a typed command line, which click would misread or would report without a remedy."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NoReturn

import click

from kmassets.core.addresses import address_of
from kmassets.core.wording import count, named, nearest, printable, shown

_TYPOGRAPHIC_DASH = re.compile("[\u2010-\u2015\u2212]+-?(?=[A-Za-z])")  # What web pages make of - and --.
_QUOTE_AT_AN_END = re.compile('^["\u201c\u201e\u2018]|["\u201d\u2019]$')
_MOST_COMPARED = 10_000
_OTHER_WORDS = {
    "--force": "--replace",
    "--overwrite": "--replace",
    "--gpu": "--device",
    "--cpu": "--device",
    "--n-clusters": "-k",
    "--clusters": "-k",
    "--codebook": "--model",
    "--format": "--to",
    "--jobs": "--threads",
    "train": "fit",
    "cluster": "fit",
    "kmeans": "fit",
    "extract": "features",
    "encode": "label",
    "predict": "label",
    "export": "convert",
    "help": "--help",
    "version": "--version",
}
"""Other programs' names for our options and commands."""


def refuse(message: str) -> NoReturn:
    """Stop with the command's usage line and a message, which may quote what the user typed."""
    raise click.UsageError(printable(message))


def refuse_unknown(kind: str, word: str, known: Sequence[str]) -> NoReturn:
    """Stop at a command or an option that does not exist, and suggest the one that was probably meant."""
    bare = _TYPOGRAPHIC_DASH.sub("-", word).lstrip("-").lower().replace("_", "-")
    by_bare = {name.lstrip("-"): name for name in known}
    synonyms = [ours for theirs, ours in _OTHER_WORDS.items() if theirs.lstrip("-") == bare and ours in known]
    begun = [name for own, name in by_bare.items() if bare and own.startswith(bare)]
    misspelt = [by_bare[near]] if len(bare) > 1 and (near := nearest(bare, by_bare)) else []
    guesses = [by_bare[bare]] if bare in by_bare else synonyms or begun or misspelt
    advice = f" Did you mean {' or '.join(guesses)}?" if guesses else ""
    if _TYPOGRAPHIC_DASH.match(word):
        advice += " Type the dash yourself: this one is typographic, as web pages print it."
    refuse(f"There is no {kind} {word}.{advice}")


def checked_words(words: Sequence[str], parameters: Sequence[click.Parameter]) -> list[str]:
    """Return a command's words as click should parse them, after refusing any slip that can be seen in them."""
    options = {name: own for own in parameters if isinstance(own, click.Option) for name in own.opts}
    checked, arguments, given = list[str](), list[str](), Counter[click.Option]()
    for name, value in _pairs(words, options):
        if name:
            given[options[name]] += 1
            checked += [name] if value is None else [name, value]
        elif value is not None:
            arguments.append(value)
    for option, times in given.items():
        if times > 1 and not (option.multiple or option.is_flag):  # click would silently take the last.
            refuse(f"{option.opts[-1]} is given {times} times. Give it once.")
    if not any(option.is_eager for option in given):  # --help answers whatever else is wrong.
        _check_arguments(arguments, [own for own in parameters if isinstance(own, click.Argument)], options, given)
    return [*checked, "--", *arguments] if arguments else checked


def _pairs(words: Sequence[str], options: Mapping[str, click.Option]) -> Iterator[tuple[str, str | None]]:
    """Yield each option's name with its value, if it takes one, and each argument with an empty name."""
    rest = iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if word == "--":
            yield from (("", argument) for argument in rest)
        elif name in options and options[name].is_flag:
            yield (refuse(f"{name} takes no value.") if equals else name), None
        elif name in options:
            following = value if equals else next(rest, None)
            if following is None or (not equals and following in options):
                refuse(f"{name} needs a value after it. {options[name].help or ''}")
            yield name, following
        elif _has_attached_value(word, options):
            yield word[:2], word[2:]
        elif (word.startswith("-") and word != "-") or (_TYPOGRAPHIC_DASH.match(word) and not _exists(word)):
            refuse_unknown("option", name, list(options))
        else:
            yield "", word


def _has_attached_value(word: str, options: Mapping[str, click.Option]) -> bool:
    """Say whether a word is like ``-k100``. ``-output`` is not, though click would read it as ``-o utput``."""
    is_long = any(name.startswith(f"-{word.partition('=')[0]}") for name in options)
    return word[:2] in options and not options[word[:2]].is_flag and not is_long


def _check_arguments(
    words: Sequence[str],
    wanted: Sequence[click.Argument],
    options: Mapping[str, click.Option],
    given: Mapping[click.Option, int],
) -> None:
    """Refuse a path that the shell split at its spaces, and more arguments than the command takes."""
    for first, word in enumerate(words):
        for last in range(first + 2, min(first + 9, len(words) + 1)):
            if not _exists(word) and _exists(whole := " ".join(words[first:last])):
                refuse(f"A path with spaces needs quotation marks around it: {shlex.quote(whole)}")
    lacks_option = any(option.required and option not in given for option in options.values())
    if len(words) > len(wanted) and all(argument.nargs == 1 for argument in wanted) and not lacks_option:
        cause = f"This takes {count(len(wanted), 'path')} besides its options, and got {len(words)}: {named(words)}."
        refuse(f"{cause} Give a folder rather than its files, and put quotation marks around a path with spaces.")


def _exists(path: str) -> bool:
    return os.path.lexists(os.path.expanduser(path))  # noqa: PTH111  Unlike Path's, these raise nothing.


class TypedPath(click.Path):
    """A path as people type it. ``~`` is the home folder even in quotes, and a garbled new name is refused."""

    def convert(self, value: str | os.PathLike[str], param: click.Parameter | None, ctx: click.Context | None) -> Path:
        """Return the path. Whatever exists is taken as it is, however odd its name."""
        text = os.fspath(value)
        if not text:
            self.fail("it is empty. Give a path, or . for the current folder.", param, ctx)
        if not (address_of(text) or os.path.lexists(text)):
            if _QUOTE_AT_AN_END.search(text):
                remedy = 'Write plain " marks, with no \\ before the closing one'
                self.fail(printable(f"a quotation mark became part of the path {text}. {remedy}."), param, ctx)
            if os.sep == "/" and "\\" in text and not _exists(re.sub(r"/[^\\]*$", "", text)):
                remedy = "Write / between folders, and no \\ before a space inside quotation marks"
                self.fail(printable(f"a backslash became part of the path {text}. {remedy}."), param, ctx)
            text = os.path.expanduser(text)  # noqa: PTH111
        return Path(text)


def similar_path(missing: str | os.PathLike[str]) -> str | None:
    """Find an existing path that differs from a missing one only by slips in its names."""
    found = Path()
    for part in Path(missing).parts:
        if not os.path.lexists(found / part):
            names = list[str]()
            with suppress(OSError):
                names = [path.name for path in islice(found.iterdir(), _MOST_COMPARED)]
            if not (part := nearest(part, names)):
                return None
        found /= part
    return shown(found) if found != Path(missing) else None
