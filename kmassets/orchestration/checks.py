"""The project's checks, as asset checks. They report, and hold up no asset."""

import dagster as dg

from kmassets.orchestration.wiring import Wiring
from kmassets.project.checks import Check


def asset_check(wiring: Wiring, check: Check) -> dg.AssetChecksDefinition:
    """On the asset of its step."""

    @dg.asset_check(
        asset=wiring.key(check.step.asset),
        name=check.name,
        description=check.judge.__doc__,
        required_resource_keys={wiring.name("compute")},
    )
    def adapter(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        with wiring.step(context, one_device=True) as (run, executor):
            passed, description, figures = check(run, executor)
        severity = dg.AssetCheckSeverity.ERROR if check.is_error else dg.AssetCheckSeverity.WARN
        return dg.AssetCheckResult(passed=passed, description=description, metadata=figures, severity=severity)

    return adapter
