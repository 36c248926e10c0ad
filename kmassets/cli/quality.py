"""The commands that tell whether a codebook is good."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kmassets.cli.options import EFFORT, PATH, Input, Machine, a_machine, an_input
from kmassets.core.errors import InputError

if TYPE_CHECKING:
    from kmassets.core.kmeans.plan import Effort
    from kmassets.core.model import Normalisation

_manifest = click.option(
    "--manifest", type=PATH, help="Names the lines. By default, our receipts or the .tsv beside them."
)
_reference = click.option(
    "--reference", type=PATH, help="A phone tsv, a parallel label file, or a folder of TextGrids."
)
_rate = click.option("--rate", type=float, metavar="HZ", help="Labels a second, where no receipt states it.")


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


def _refuse_ray(machine: Machine) -> None:
    if machine.ray_address:
        raise InputError("--ray-address", "this command works on one machine", "Leave it out")


@click.command()
@click.argument("labels", type=PATH)
@_reference
@_manifest
@click.option("--upsample", type=int, default=1, metavar="N", help="Frames of the reference for each label.")
@click.option("--pad", type=int, default=0, metavar="N", help="Repeat each line's first and last label N times.")
@_rate
@click.option("--features", type=PATH, metavar="INPUT", help="Audio or stored features to measure inertia on.")
@click.option("--model", type=PATH, help="The labels' codebook, for --features.")
@click.option("--split", help="The name in the files of --features. By default, that of the labels.")
@click.option("--front-end", metavar="F", help="For audio, if the codebook names none.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@a_machine
def evaluate(
    labels: Path,
    reference: Path | None,
    manifest: Path | None,
    upsample: int,
    pad: int,
    rate: float | None,
    features: Path | None,
    model: Path | None,
    split: str | None,
    front_end: str | None,
    machine: Machine,
    *,
    as_json: bool,
) -> None:
    """Measure a label file, alone or against phones or other labels."""
    from kmassets.stages.evaluate import describe, evaluate

    if bool(features) != bool(model):
        raise click.UsageError("--features and --model go together.")
    if not features and (split or front_end):
        raise click.UsageError("--split and --front-end describe --features.")
    _refuse_ray(machine)
    figures = evaluate(labels, reference=reference, manifest=manifest, upsample=upsample, pad=pad, rate=rate).figures
    if features and model:
        from kmassets.stages.evaluate.inertia import inertia_figures, load_codebook_of
        from kmassets.stages.evaluate.label_file import LabelFile

        codebook = load_codebook_of(file := LabelFile(labels), model)
        with machine.job(most_devices=1) as job:
            figures |= inertia_figures(
                Input(features, split or file.split, front_end).open(codebook.front_end), codebook, job
            )
    lines = [f"{name:20} {text}" for name, text in describe(figures)]
    click.echo(json.dumps(figures, indent=2) if as_json else "\n".join(lines))


@click.command()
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
    help="About the most to judge on.",
)
@a_machine
def sweep(
    given: Input,
    machine: Machine,
    ks: list[int],
    apply: list["Normalisation"],
    layers: list[int] | None,
    valid: Path | None,
    reference: Path | None,
    output: Path,
    effort: "Effort",
    seed: int,
    judged_frames: int,
) -> None:
    """Compare values of k, normalisations and encoder layers on held-out utterances."""
    from kmassets.cli.terminal import say
    from kmassets.stages import summary
    from kmassets.stages.sweep.results import describe_sweep, write_results
    from kmassets.stages.sweep.run import Grid, open_splits, sweep

    if layers and given.front_end and given.front_end.count(":") == 1:
        given = replace(given, front_end=f"{given.front_end}:{max(layers)}")
    grid = Grid(ks, apply, layers or (), effort, seed, judged_frames)
    _refuse_ray(machine)
    with machine.job() as job:
        train, judged = open_splits(given.source(), valid, grid.layers)
        rows = sweep(train, grid, output, job, valid=judged, reference=reference)
        page = write_results(rows, job)
    unlisted = [*train.unlisted, *(judged.unlisted if judged else ())]
    say(describe_sweep(rows), summary.skipped(rows[:1], unlisted), summary.files([page, *rows]))


@click.command()
@click.argument("place", metavar="[DIR | LABELS]", type=PATH, required=False)
@click.option("--model", type=PATH, help="The codebook of LABELS.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The page of LABELS. By default, report.html.")
@_reference
@_manifest
@_rate
def report(
    place: Path | None,
    model: Path | None,
    output: Path | None,
    reference: Path | None,
    manifest: Path | None,
    rate: float | None,
) -> None:
    """Write a page that shows a codebook and plays its units: a project's, or a label file's."""
    from kmassets.cli.terminal import reporter, say
    from kmassets.stages import summary

    if place and model:
        from kmassets.stages.evaluate.label_file import LabelFile
        from kmassets.stages.report.single import labels_report

        with Machine(device="cpu").job() as job:
            receipt = labels_report(
                LabelFile(place, manifest, reference), model, output or Path("report.html"), job, rate
            )
    elif any((model, output, reference, manifest, rate)) or (place and place.is_file() and place.suffix != ".toml"):
        raise click.UsageError("Give a project's folder alone, or LABELS with --model.")
    else:
        from kmassets.stages.project.project import Project
        from kmassets.stages.report.project import project_report

        project = Project(place)
        with project.job(reporter()) as job:
            receipt = project_report(project, job)
    say(summary.files([receipt]))


COMMANDS = evaluate, sweep, report
