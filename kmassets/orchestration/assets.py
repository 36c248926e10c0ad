"""The project's graph as Dagster assets. An asset does its steps, whose receipts decide what there is to do."""

from collections.abc import Iterator, Sequence

import dagster as dg
from pydantic import Field

from kmassets.core.errors import InputError
from kmassets.execution.executor import Executor
from kmassets.orchestration import metadata
from kmassets.orchestration.wiring import Wiring, ranks_of
from kmassets.project import graph
from kmassets.project.run import Run
from kmassets.stages.work import Result

_Events = Iterator[dg.Output[None] | dg.AssetObservation]


class CodebookConfig(dg.Config):
    """Setting k, effort or seed writes a candidate beside the project's codebook, and replaces nothing."""

    k: int | None = Field(None, description="The candidate's number of clusters.")
    effort: str | None = Field(None, description="The candidate's effort: quick, standard or thorough.")
    seed: int | None = Field(None, description="The candidate's seed.")
    fresh: bool = Field(default=False, description="Replace the project's codebook by a fit from scratch.")


def project_assets(wiring: Wiring) -> list[dg.AssetsDefinition]:
    """One for each asset that the graph's steps name."""
    steps = graph.steps_of(wiring.project)
    names = dict.fromkeys(step.asset for step in steps)
    return [_asset(wiring, name, [step for step in steps if step.asset == name]) for name in names]


def _asset(wiring: Wiring, name: str, steps: Sequence[graph.Step[Result]]) -> dg.AssetsDefinition:
    project, has_ranks, has_config = wiring.project, steps[0].scope == "rank", graph.CHOICE in steps
    above = {need for step in steps for need in graph.upstream(step, project)}

    def work(context: dg.AssetExecutionContext, config: CodebookConfig) -> _Events:
        ranks = ranks_of(project, context.partition_keys) if has_ranks else None
        with wiring.step(context, ranks, one_device=has_ranks) as (run, executor):
            if not has_ranks and wiring.is_job_backfill(context):
                run.make([step for step in graph.steps_of(project) if step in above and step not in steps], executor)
            if changes := config.model_dump(exclude={"fresh"}, exclude_none=True):
                yield dg.AssetObservation(context.asset_key, metadata=_candidate(run, executor, config, changes))
                return
            if config.fresh:
                run.ask_for_fresh_fit()
            run.make(steps, executor, ranks)
            for key, shown in metadata.of_ranks(run, steps[0], ranks) if ranks else ():
                context.add_asset_metadata(shown, partition_key=key)
            shown = {} if ranks else metadata.of_asset(name, run, executor)
        yield dg.Output(None, metadata=shown)

    def without_config(context: dg.AssetExecutionContext) -> _Events:
        yield from work(context, CodebookConfig(k=None, effort=None, seed=None))

    # One run builds a range only if every asset in it has a single-run policy.
    is_per_rank = has_ranks and wiring.run_per_rank
    return dg.asset(
        work if has_config else without_config,
        name=name,
        description=metadata.DESCRIPTIONS[name],
        key_prefix=list(wiring.prefix) or None,
        group_name=wiring.name("kmassets"),  # The UI would fold up several groups, and so hide the graph.
        deps=[wiring.key(asset) for asset in _edges(wiring, name, steps)],
        partitions_def=wiring.partitions if has_ranks else None,
        backfill_policy=dg.BackfillPolicy.multi_run(1) if is_per_rank else dg.BackfillPolicy.single_run(),
        required_resource_keys={wiring.name("compute")},
        io_manager_key=wiring.name("results"),
        output_required=not has_config,  # Trying a candidate codebook materializes nothing.
    )


def _edges(wiring: Wiring, name: str, steps: Sequence[graph.Step[Result]]) -> list[str]:
    """The assets that it needs. Of an asset without ranks, those that another of them follows from are implied."""
    needs = {need for step in steps for need in graph.needs_of(step, wiring.project) if need.asset != name}
    implied = {
        above.asset for need in needs for above in graph.upstream(need, wiring.project) if above.asset != need.asset
    }
    return sorted({need.asset for need in needs} - (set() if steps[0].scope == "rank" else implied))


def _candidate(run: Run, executor: Executor, config: CodebookConfig, changes: dict[str, object]) -> metadata.Metadata:
    if config.fresh:
        raise InputError("fresh", "it replaces the codebook, and a candidate does not", "Ask for one of them")
    candidate = run.reclustering().candidate(run.project.request(**changes)).run(executor)
    executor.reporter.note(" ".join(candidate.describe()))
    return {f"candidate/{name}": value for name, value in metadata.of_choice(candidate).items()}
