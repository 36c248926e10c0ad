"""The project's graph as Dagster assets. An asset does its steps, whose receipts decide what there is to do."""

from collections.abc import Generator, Iterator
from contextlib import suppress

import dagster as dg

from kmassets.core.errors import KmassetsError
from kmassets.orchestration import metadata
from kmassets.orchestration.candidates import CodebookConfig, try_candidate
from kmassets.orchestration.checks import evaluations
from kmassets.orchestration.io_managers import PROJECT, manager_of, value_of
from kmassets.orchestration.record import NO_EVENT, Event, Recorder
from kmassets.orchestration.visit import failure
from kmassets.orchestration.wiring import BACKFILL, Wiring, ranks_of
from kmassets.project import graph
from kmassets.project.checks import CHECKS, ChecksFailedError, make_checked
from kmassets.project.checks.verdict import Verdict
from kmassets.project.run import OutOfDateError, Ranks, Run
from kmassets.stages.work import Result

_Events = Iterator[dg.Output[object] | Event | dg.AssetCheckEvaluation]
_NO_CONFIG = CodebookConfig(k=None, effort=None, seed=None)


def project_assets(wiring: Wiring) -> list[dg.AssetsDefinition]:
    """Define a Dagster asset for each asset name in the project's graph."""
    return [_asset(wiring, name) for name in graph.assets_of(wiring.project)]


def _asset(wiring: Wiring, name: str) -> dg.AssetsDefinition:
    def with_config(context: dg.AssetExecutionContext, config: CodebookConfig):  # type: ignore[no-untyped-def]  # noqa: ANN202
        yield from _step(wiring, context, name, config)

    def without_config(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]  # noqa: ANN202
        yield from _step(wiring, context, name, _NO_CONFIG)

    has_ranks = metadata.VALUES[name].scope == "rank"
    # One run builds a range only if every asset in it has a single-run policy.
    is_per_rank = has_ranks and wiring.run_per_rank
    return dg.asset(
        with_config if name == graph.CHOICE.asset else without_config,
        name=name,
        description=metadata.DESCRIPTIONS[name],
        key_prefix=list(wiring.prefix) or None,
        group_name=wiring.name(wiring.group),
        metadata={PROJECT: dg.MetadataValue.path(wiring.project.file)},
        code_version=graph.version_of(name, wiring.project),
        deps=[*map(wiring.source, wiring.sources(name)), *(_edge(wiring, name, own) for own in wiring.parents(name))],
        partitions_def=wiring.partitions if has_ranks else None,
        backfill_policy=dg.BackfillPolicy.multi_run(1) if is_per_rank else dg.BackfillPolicy.single_run(),
        required_resource_keys={wiring.name("compute")},
        io_manager_key=wiring.name(manager_of(name)),
        output_required=False,
    )


def _edge(wiring: Wiring, name: str, parent: str) -> dg.AssetDep:
    """Declare an asset's dependency on a parent, narrowed to the ranks that it reads: a fit needs only train."""
    gathers = metadata.VALUES[parent].scope == "rank" != metadata.VALUES[name].scope
    keys = wiring.ranks_behind(name, parent) if gathers else []
    is_part = 0 < len(keys) < len(wiring.project.partitions)
    mapping = dg.SpecificPartitionsPartitionMapping(keys) if is_part else None
    return dg.AssetDep(wiring.key(parent), partition_mapping=mapping)


def _step(wiring: Wiring, context: dg.AssetExecutionContext, name: str, config: CodebookConfig) -> _Events:
    step, visit = metadata.VALUES[name], wiring.visit(context)
    ranks = ranks_of(wiring.project, context.partition_keys) if step.scope == "rank" else None
    try:
        with wiring.step(context, ranks, one_device=ranks is not None) as (run, executor):
            recorder = Recorder(wiring, context, run, executor)
            if config.changes():
                yield from _candidate(recorder, config)
                return
            if config.fresh:
                run.ask_for_fresh_fit()
            if ranks:
                if not _is_selected(recorder, graph.FEATURES):
                    yield from _ranks(recorder, graph.FEATURES, ranks)
                ranks = yield from _ranks(recorder, step, ranks)
            elif visit.put_off and name == graph.STATISTICS.asset and name in wiring.parents(graph.CODEBOOK.asset):
                _only_for_the_fit(recorder)
            elif not (yield from _whole(recorder, name)):
                return
            yield dg.Output(value_of(name, run, ranks), metadata=NO_EVENT)
    except KmassetsError as error:
        if isinstance(error, ChecksFailedError):
            yield from evaluations(wiring, name, error.verdicts)
        visit.has_failed = True
        while visit.withheld:
            yield visit.withheld.pop(0)()
        lacks_features = isinstance(error, OutOfDateError) and error.asset == graph.FEATURES.asset
        raise failure(visit.put_off if lacks_features and visit.put_off else error) from error


def _ranks(recorder: Recorder, step: graph.Step[Result], ranks: Ranks) -> Generator[Event, None, Ranks]:
    """Make and record some ranks, and return those that were made. One that fails does not stop the others."""
    wiring, context, run = recorder.wiring, recorder.context, recorder.run
    try:
        run.make([step], recorder.executor, ranks)
    except KmassetsError as error:
        visit, done = wiring.visit(context), _finished(run, step, ranks)
        is_fit_ready = len(done.get("train", ())) == run.project.nshards["train"]
        visit.has_failed = True
        if done:
            with suppress(OutOfDateError):  # It would hide the cause.
                yield from recorder.ranks(step, done)
        if not (step is graph.FEATURES and is_fit_ready and done != ranks and _is_selected(recorder, graph.LABELS)):
            raise
        context.log.error(str(error))  # noqa: TRY400
        visit.put_off = error  # The labels of those ranks will fail the run.
        return done
    yield from recorder.ranks(step, ranks)
    return ranks


def _finished(run: Run, step: graph.Step[Result], ranks: Ranks) -> Ranks:
    done: dict[str, list[int]] = {}
    for split, rank in ((split, rank) for split, own in ranks.items() for rank in own):
        with suppress(KmassetsError):
            run.result(step, split, [rank])
            done.setdefault(split, []).append(rank)
    return done


def _whole(recorder: Recorder, name: str) -> Generator[Event, None, bool]:
    """Make, check and record an asset without ranks. Return False if it is left to a later run.

    "Materialize unsynced" passes over stale ranks, so this makes the ranks that the run does not ask for.
    """
    wiring, context, run = recorder.wiring, recorder.context, recorder.run
    steps, is_shared = graph.assets_of(run.project)[name], wiring.is_job_backfill(context)
    for step, splits in graph.splits_behind(name, run.project).items():
        ranks = {split: list(range(run.project.nshards[split])) for split in splits}
        if step is graph.CORPUS:
            run.make([step], recorder.executor, ranks)
        elif step.scope == "rank" and (is_shared or not _is_selected(recorder, step)):
            if is_shared and _others_are_queued(context) and _finished(run, step, ranks) != ranks:
                context.log.info("%s needs all ranks, and is left to the backfill's last run.", name)
                return False
            yield from _ranks(recorder, step, ranks)
    wiring.visit(context).verdicts |= make_checked(run, steps, recorder.executor)
    yield from recorder.whole(name)
    return True


def _only_for_the_fit(recorder: Recorder) -> None:
    """Compute train's statistics while another split has a bad file. With no event, the asset shows as failed."""
    run, visit = recorder.run, recorder.wiring.visit(recorder.context)
    run.make([graph.STATISTICS], recorder.executor, {"train": list(range(run.project.nshards["train"]))})
    unchecked = Verdict.of([], "Not checked: the features of a split could not be made.")
    visit.verdicts |= {check.name: unchecked for check in CHECKS if check.step is graph.STATISTICS}


def _is_selected(recorder: Recorder, step: graph.Step[Result]) -> bool:
    return recorder.wiring.key(step.asset) in recorder.context.job_def.asset_layer.selected_asset_keys


def _others_are_queued(context: dg.AssetExecutionContext) -> bool:
    statuses = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.NOT_STARTED]
    runs = context.instance.get_runs(
        dg.RunsFilter(statuses=statuses, tags={BACKFILL: context.run.tags[BACKFILL]}), limit=1
    )
    return bool(runs)


def _candidate(recorder: Recorder, config: CodebookConfig) -> _Events:
    context, run = recorder.context, recorder.run
    try:
        shown = try_candidate(run, recorder.executor, config)
    except KmassetsError as error:  # A failed run would turn the project's own codebook red.
        context.log.error(str(error))  # noqa: TRY400
        context.instance.report_run_canceling(context.run, f"The candidate was refused. {error}")
        raise dg.DagsterExecutionInterruptedError(str(error)) from None
    yield dg.AssetObservation(context.asset_key, metadata=shown)
    with suppress(OutOfDateError):  # An output lets the codebook's check run, which would else show as skipped.
        yield dg.Output(value_of(graph.CODEBOOK.asset, run), metadata=NO_EVENT)
