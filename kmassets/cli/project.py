"""The commands that make, run and look after a project."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from kmassets.cli.options import PATH, command, project_input
from kmassets.cli.terminal import reporter, say

_place = click.argument("place", metavar="[DIR]", type=PATH, required=False)


@command
@click.argument("folder", metavar="[DIR]", type=PATH, default="kmassets-demo")
@click.pass_context
def demo(context: click.Context, folder: Path) -> None:
    """Make a small project of synthetic speech, and run it."""
    from kmassets.project.scaffold import write_demo

    write_demo(folder)
    context.invoke(run, place=folder)
    click.echo(f"See it in Dagster with: kmassets ui {shlex.quote(str(folder))}")


@command
@project_input
@click.option("--dir", "folder", type=PATH, required=True, help="The project's folder.")
@click.option("-k", type=click.IntRange(1), default=100, show_default=True, help="The number of clusters.")
@click.option("--valid", type=PATH, metavar="INPUT", help="A second split, labelled with the first one's codebook.")
@click.option("--speaker-k", type=click.IntRange(1), metavar="K", help="Also fit each speaker this many clusters.")
def init(source: Path, folder: Path, k: int, valid: Path | None, speaker_k: int | None, **given: Any) -> None:
    """Write a project's settings."""
    from kmassets.api.options import InputOptions
    from kmassets.api.project import init

    say([f"Wrote {init(source, folder, InputOptions(**given), k=k, valid=valid, speaker_k=speaker_k)}"])  # type: ignore[typeddict-item]
    click.echo(f"Run it with: kmassets run {shlex.quote(str(folder))}")


@command
@_place
@click.option("--dry-run", is_flag=True, help="Only say what would be done, and why.")
@click.option("--fresh", is_flag=True, help="Fit the codebook from scratch. Unit ids then mean something new.")
@click.option(
    "--rank",
    type=click.IntRange(0),
    metavar="R",
    help="Do only this shard of every split: its features, and its labels once there is a codebook.",
)
@click.option("--fit-only", is_flag=True, help="Stop after the codebooks, and leave the labels to jobs with --rank.")
@click.option(
    "--replace", is_flag=True, help="Overwrite others' files in out, and accept the loss of most of a split."
)
def run(
    place: Path | None,
    rank: int | None = None,
    *,
    dry_run: bool = False,
    fresh: bool = False,
    fit_only: bool = False,
    replace: bool = False,
) -> None:
    """Bring a project's features, codebook and labels up to date, and check them."""
    from kmassets.api.project import Project
    from kmassets.orchestration.seal import is_recorded
    from kmassets.project import graph
    from kmassets.project.checks import describe_failures, make_checked
    from kmassets.project.outcome import describe_project
    from kmassets.project.run import Run

    project = Project(place)
    if rank is not None:
        if dry_run or fresh or fit_only:
            raise click.UsageError("--dry-run, --fresh and --fit-only go with the whole project, not with --rank.")
        say(project.run(rank=rank, replace=replace, reporter=reporter()).summary())
        return
    whole = Run(project, fresh=fresh)
    pending = whole.pending()
    if dry_run:
        say(pending or ["Everything is up to date."])
    elif not pending and is_recorded(whole):
        with project.executor(reporter()) as executor:
            checks = make_checked(whole, graph.steps_of(project), executor)  # It also refuses what was skipped.
        say(["Everything is up to date."], describe_project(whole), describe_failures(checks))
    else:
        from kmassets.orchestration.launch import materialize

        outcome = materialize(whole, reporter(), fit_only=fit_only, replace=replace)
        say([] if pending else ["Everything is up to date."], outcome.summary())


@command
@_place
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="On 127.0.0.1.")
def ui(place: Path | None, port: int) -> None:
    """Show a project in Dagster's web interface, on this machine only."""
    from kmassets.api.project import Project
    from kmassets.orchestration.server import serve

    sys.exit(serve(Project(place), port, click.echo))


@command
@_place
@click.option("--go-back", metavar="ID", help="Make this one current. The next run labels with it.")
def codebooks(place: Path | None, go_back: str | None) -> None:
    """List a project's codebooks, or go back to one."""
    from kmassets.api.project import Project

    if go_back:
        current = Project(place).go_back(go_back, reporter())
        again = shlex.join(["kmassets", "run", *([str(place)] if place else [])])
        say([f"Codebook {current} is current. Label with it by: {again}"])
    else:
        say(Project(place).describe_codebooks())


@command
@_place
@click.option(
    "--keep", type=click.IntRange(1), required=True, metavar="N", help="How many of the newest sets to keep."
)
def prune(place: Path | None, keep: int) -> None:
    """Delete a project's old label sets. Make sure that no training still reads them."""
    from kmassets.api.project import Project

    deleted, kept = Project(place).prune(keep)
    say((f"Deleted {path}" for path in deleted), (f"Kept {path}" for path in kept))


COMMANDS = demo, init, run, ui, codebooks, prune
