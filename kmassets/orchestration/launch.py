"""Runs a project under its own Dagster instance."""

import dagster as dg

from kmassets.core.errors import KmassetsError, SeveralErrors
from kmassets.execution.progress import Reporter
from kmassets.orchestration.build import wire
from kmassets.orchestration.instance import COMMAND_TAG, living_run, open_instance
from kmassets.orchestration.seal import seal
from kmassets.orchestration.visit import visit_of
from kmassets.orchestration.wiring import JOB, Wiring
from kmassets.project import graph
from kmassets.project.checks.verdict import Verdict
from kmassets.project.outcome import Outcome, describe_fits, describe_project
from kmassets.project.run import Run


def materialize(run: Run, reporter: Reporter, *, fit_only: bool = False, replace: bool = False) -> Outcome:
    """Make every asset and rank in one Dagster run. Errors are raised when all else has been made."""
    project = run.project
    wiring = Wiring(project, (), run_per_rank=False, reporter=reporter, replace=replace)
    config = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    job = wire(wiring).resolve_job_def(JOB)
    fits = {wiring.key(step.asset) for step in graph.before_labels(project)}
    with open_instance(project) as instance, living_run(project) as run_id:
        visit_of(str(project.file), run_id, begun=run)
        result = job.execute_in_process(
            config,
            instance,
            raise_on_error=False,
            asset_selection=list(fits) if fit_only else None,
            run_id=run_id,
            tags=wiring.all_ranks | COMMAND_TAG,
        )
    failures = [event for event in result.get_step_failure_events() if not _is_interruption(event)]
    SeveralErrors.raise_any([KmassetsError(_message(event)) for event in failures])
    if not result.success:
        raise KmassetsError("The run was interrupted. Finished work is kept.")
    if not fit_only:
        seal(run)
    checks = {
        own.check_name: Verdict(own.passed, own.description or "", {}) for own in result.get_asset_check_evaluations()
    }
    return Outcome(run, checks, list(describe_fits(run) if fit_only else describe_project(run)))


def _is_interruption(failure: dg.DagsterEvent) -> bool:
    """Tell whether a signal stopped the step. Ray wraps the interruption in an error of its own."""
    error = failure.step_failure_data.error
    while error and error.cls_name not in {dg.DagsterExecutionInterruptedError.__name__, KeyboardInterrupt.__name__}:
        error = error.cause
    return error is not None


def _message(failure: dg.DagsterEvent) -> str | None:
    """Word a failed step: our own errors as a sentence, and any other with its traceback."""
    data = failure.step_failure_data
    return data.user_failure_data.description if data.user_failure_data else f"{failure.message}\n{data.error}"
