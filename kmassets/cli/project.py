"""The commands that make, run and look after a project."""

import sys
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import click

from kmassets.cli.options import PATH, Input, project_input
from kmassets.core.errors import InputError

_place = click.argument("place", metavar="[DIR]", type=PATH, required=False)


@click.command()
@click.argument("folder", metavar="[DIR]", type=PATH, default="kmassets-demo")
@click.pass_context
def demo(context: click.Context, folder: Path) -> None:
    """Make a small project of synthetic speech, and run it."""
    from kmassets.stages.project.scaffold import write_demo

    write_demo(folder)
    context.invoke(run, place=folder)
    click.echo(f"See it in Dagster with: kmassets ui {folder}")


@click.command()
@project_input
@click.option("--dir", "folder", type=PATH, required=True, help="The project's folder.")
@click.option("-k", type=click.IntRange(1), default=100, show_default=True, help="The number of clusters.")
@click.option("--valid", type=PATH, metavar="INPUT", help="A second split, labelled with the first one's codebook.")
@click.option("--speaker-k", type=click.IntRange(1), metavar="K", help="Also fit each speaker this many clusters.")
def init(given: Input, folder: Path, k: int, valid: Path | None, speaker_k: int | None) -> None:
    """Write a project's settings."""
    from kmassets.stages.project.scaffold import write_project

    train = given.source()
    others = [replace(train, path=valid, split="valid", manifest=None, nshard=None)] if valid else []
    click.echo(f"Wrote {write_project(folder, [train, *others], k=k, speaker_k=speaker_k)}")
    click.echo(f"Run it with: kmassets run {folder}")


@click.command()
@_place
@click.option("--dry-run", is_flag=True, help="Only say what would be done, and why.")
@click.option("--fresh", is_flag=True, help="Fit the codebook from scratch. Unit ids then mean something new.")
@click.option(
    "--rank", type=click.IntRange(0), metavar="R", help="Only this rank's features, or labels, with no server."
)
@click.option("--fit-only", is_flag=True, help="Stop after the codebooks, and leave the labels to ranks.")
def run(
    place: Path | None, rank: int | None = None, *, dry_run: bool = False, fresh: bool = False, fit_only: bool = False
) -> None:
    """Make whatever is out of date, recorded in the project's Dagster instance."""
    from kmassets.cli.terminal import reporter, say
    from kmassets.stages import summary
    from kmassets.stages.project.project import Project
    from kmassets.stages.project.rank import run_rank
    from kmassets.stages.project.status import describe_project, pending_work

    project = Project(place)
    if rank is not None:
        if dry_run or fresh or fit_only:
            raise click.UsageError("--dry-run, --fresh and --fit-only go with the whole project, not with --rank.")
        with project.job(reporter(), ranks=True) as job:
            say(run_rank(project, rank, job))
        return
    job = project.job(reporter())
    pending = [*(["global_codebook: a fresh fit, and all labels"] if fresh else []), *pending_work(project, job)]
    if dry_run or not pending:
        say(pending or ["Everything is up to date."], [] if dry_run else describe_project(project, job))
        return
    from kmassets.orchestration.launch import materialize

    checks = materialize(project, job.reporter, fresh=fresh, fit_only=fit_only)
    say(summary.choice(project.choose_codebook(job.checking()).facts) if fit_only else describe_project(project, job))
    say(f"Check {check.check_name} failed: {check.description}" for check in checks if not check.passed)


@click.command()
@_place
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True, help="On 127.0.0.1.")
def ui(place: Path | None, port: int) -> None:
    """Start the Dagster UI and daemon, on loopback."""
    from kmassets.orchestration.launch import serve
    from kmassets.stages.project.project import Project

    project = Project(place)
    click.echo(f"Starting the UI at http://127.0.0.1:{port}. Stop it with Ctrl-C.")
    sys.exit(serve(project, port))


@click.command()
@_place
@click.option("--go-back", metavar="ID", help="Make this one current. The next run labels with it.")
def codebooks(place: Path | None, go_back: str | None) -> None:
    """List a project's codebooks, or go back to one."""
    from kmassets.cli.terminal import reporter
    from kmassets.stages import summary
    from kmassets.stages.codebooks import load_model, model_facts
    from kmassets.stages.project.project import Project

    project = Project(place)
    if go_back:
        if project.settings.codebook.use:
            raise InputError(project.file, "[codebook] use names the codebook", "Change or remove it")
        model = load_model(project.history.locate(go_back, Path.cwd()))
        with project.job(reporter()) as job:
            project.reclustering(job).go_back(model, project.request())
        click.echo(f"Codebook {model.id} is current. Label with it by: kmassets run {place or ''}".rstrip())
        return
    current = project.history.find(None)
    for path in project.history.paths():
        model, made = load_model(path), datetime.fromtimestamp(path.stat().st_mtime).astimezone()
        mark = "*" if current and current.id == model.id else " "
        click.echo(f"{mark} {made:%Y-%m-%d %H:%M}  {' '.join(summary.codebook(model_facts(model)))}")
    click.echo("* is the one in out/models." if current else "There are none yet.")


@click.command()
@_place
@click.option(
    "--keep", type=click.IntRange(1), required=True, metavar="N", help="How many of the newest sets to keep."
)
def prune(place: Path | None, keep: int) -> None:
    """Delete old sets of labels. Make sure that no training still reads them."""
    from kmassets.stages.project.label_sets import label_sets, remove_label_set
    from kmassets.stages.project.project import Project

    sets = label_sets(Project(place).out / "label_sets")
    for path in sets[:-keep]:
        remove_label_set(path)
        click.echo(f"Deleted {path}")
    for path in sets[-keep:]:
        click.echo(f"Kept {path}")


COMMANDS = demo, init, run, ui, codebooks, prune
