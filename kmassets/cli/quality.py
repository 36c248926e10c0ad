"""The commands that tell whether a codebook is good."""

import json
from pathlib import Path
from typing import Any

import click

from kmassets.cli.options import EFFORT, PATH, an_input, command, one_machine, replacing
from kmassets.cli.terminal import reporter, say

_manifest = click.option(
    "--manifest", type=PATH, help="The tsv that names the lines. By default, the one beside the labels."
)
_reference = click.option(
    "--reference", type=PATH, help="A phone tsv, a parallel label file, or a folder of TextGrids."
)
_rate = click.option("--rate", type=float, metavar="HZ", help="Labels a second, if nothing records it.")


class _Several(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """Values with commas or spaces between them."""

    name = "list"

    def __init__(self, each: "click.ParamType[Any]") -> None:
        self._each = each

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        words = value.replace(",", " ").split() or [""]
        if grouped := [word for word in words if word.startswith("0") and len(word) > 1]:
            self.fail(f"commas separate values, so {grouped[0]!r} is one of them. Write 10000 for 10,000.", param, ctx)
        return [self._each.convert(word, param, ctx) for word in words]


@command
@click.argument("labels", type=PATH)
@_reference
@_manifest
@click.option("--upsample", type=int, default=1, metavar="N", help="Frames of the reference for each label.")
@click.option("--pad", type=int, default=0, metavar="N", help="Repeat each line's first and last label N times.")
@_rate
@click.option("--features", type=PATH, metavar="INPUT", help="Audio or stored features to measure inertia on.")
@click.option("--model", type=PATH, help="The labels' codebook, for --features.")
@click.option("--split", help="The split to take from a folder of labels, and from --features.")
@click.option("--front-end", metavar="F", help="For audio, if the codebook names none.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@one_machine
def evaluate(*, as_json: bool, **given: Any) -> None:
    """Measure a label file, or each in a folder, alone or against phones or other labels."""
    from kmassets.api.quality import evaluate, evaluate_folder

    if each := evaluate_folder(**given):
        figures: dict[str, Any] = {name: found.figures for name, found in each.items()}
        lines = [line for name, found in each.items() for line in (name, *(f"  {own}" for own in found.summary()))]
    else:
        found = evaluate(**given)
        figures, lines = found.figures, found.summary()
    say([json.dumps(figures, indent=2)] if as_json else lines)


@command
@an_input
@click.option("-k", "ks", type=_Several(click.IntRange(1)), required=True, help="Such as 100,500,2000.")
@click.option(
    "--apply",
    type=_Several(click.Choice(["none", "global", "speaker"], case_sensitive=False)),
    default="none",
    help="Normalisations to try, of none,global,speaker.",
)
@click.option("--layers", type=_Several(click.IntRange(1)), help="Layers of the hf: front end to try, such as 6,9.")
@click.option("--valid", type=PATH, metavar="INPUT", help="What to judge on. By default, a held-out part of INPUT.")
@_reference
@click.option(
    "-o", "--output", type=PATH, default="sweep", show_default=True, metavar="DIR", help="The folder to write to."
)
@click.option("--effort", type=EFFORT, default="standard", show_default=True, help="How long to work on each fit.")
@click.option("--seed", type=int, default=0, show_default=True, help="Another seed gives other codebooks.")
@click.option(
    "--judged-frames",
    type=click.IntRange(1),
    default=50_000,
    show_default=True,
    metavar="N",
    help="About the most frames to judge on.",
)
@replacing
@one_machine
def sweep(**given: Any) -> None:
    """Compare values of k, normalisations and encoder layers on held-out utterances."""
    from kmassets.api.quality import sweep

    say(sweep(**given).summary())


@command
@click.argument("place", metavar="[DIR | LABELS]", type=PATH, required=False)
@click.option("--model", type=PATH, help="The codebook of LABELS.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The page of LABELS. By default, report.html.")
@_reference
@_manifest
@_rate
@replacing
def report(place: Path | None, model: Path | None, output: Path | None, **given: Any) -> None:
    """Write a page that shows a codebook and plays its units: a project's, or that of a label file or folder."""
    if place and model:
        from kmassets.api.quality import report

        say(report(place, model, output or "report.html", **given, reporter=reporter()).summary())
    elif any((model, output, *given.values())) or (place and _is_labels(place)):
        raise click.UsageError("Give a project's folder alone, or LABELS with --model.")
    else:
        from kmassets.api.project import Project

        say(Project(place).report(reporter()).summary())


def _is_labels(place: Path) -> bool:
    return place.suffix != ".toml" and (place.is_file() or any(place.glob("dict.*km.txt")))


COMMANDS = evaluate, sweep, report
