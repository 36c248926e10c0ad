"""The asset checks. They sit on assets without partitions, so that one good rank cannot hide a bad one."""

from collections.abc import Callable

import dagster as dg

from kmassets.core.errors import KmassetsError
from kmassets.orchestration.wiring import Wiring
from kmassets.stages.job import Job
from kmassets.stages.project.frame_checks import finite_features, split_inertia
from kmassets.stages.project.label_checks import cluster_balance, current_codebook, label_lines, label_rate
from kmassets.stages.project.project import Project
from kmassets.stages.project.verdict import Verdict

Check = Callable[[Project, Job], Verdict]
_CHECKS: list[tuple[str, Check, dg.AssetCheckSeverity]] = [
    ("cmvn_stats", finite_features, dg.AssetCheckSeverity.ERROR),
    ("global_codebook", split_inertia, dg.AssetCheckSeverity.WARN),
    ("merged_labels", label_lines, dg.AssetCheckSeverity.ERROR),
    ("merged_labels", label_rate, dg.AssetCheckSeverity.ERROR),
    ("merged_labels", current_codebook, dg.AssetCheckSeverity.ERROR),
    ("merged_labels", cluster_balance, dg.AssetCheckSeverity.WARN),
]


def asset_checks(wiring: Wiring) -> list[dg.AssetChecksDefinition]:
    """None of them blocks."""
    return [_adapt(wiring, *row) for row in _CHECKS]


def _adapt(wiring: Wiring, asset: str, check: Check, severity: dg.AssetCheckSeverity) -> dg.AssetChecksDefinition:
    @dg.asset_check(
        asset=wiring.key(asset),
        name=check.__name__,
        description=check.__doc__,
        required_resource_keys={wiring.name("compute")},
    )
    def adapter(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        with wiring.step(context, ranks=True) as (project, job):
            try:
                passed, description, figures = check(project, job)
            except KmassetsError as error:  # Such as a file that is missing.
                passed, description, figures = Verdict.of([str(error)], "")
        return dg.AssetCheckResult(passed=passed, description=description, metadata=figures, severity=severity)

    return adapter
