"""The project's checks, as asset checks."""

from collections.abc import Iterator, Mapping

import dagster as dg

from kmassets.core.errors import KmassetsError
from kmassets.orchestration.metadata import rounded
from kmassets.orchestration.visit import failure
from kmassets.orchestration.wiring import Wiring
from kmassets.project.checks import CHECKS, Check
from kmassets.project.checks.verdict import Verdict


def asset_check(wiring: Wiring, check: Check) -> dg.AssetChecksDefinition:
    """Define a check on its step's asset. It reuses the verdict that the asset reached earlier in the run."""

    @dg.asset_check(
        asset=wiring.key(check.step.asset),
        name=check.name,
        description=check.judge.__doc__,
        blocking=check.is_error,
        required_resource_keys={wiring.name("compute")},
    )
    def adapter(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        try:
            with wiring.step(context, one_device=True) as (run, executor):
                passed, description, figures = wiring.visit(context).verdicts.get(check.name) or check(run, executor)
        except KmassetsError as error:
            raise failure(error) from error
        return dg.AssetCheckResult(
            passed=passed, description=description, metadata=rounded(figures), severity=_severity(check)
        )

    return adapter


def evaluations(wiring: Wiring, asset: str, verdicts: Mapping[str, Verdict]) -> Iterator[dg.AssetCheckEvaluation]:
    """Report the checks that failed an asset. Dagster skips the checks' own steps once the asset has failed."""
    for check in (check for check in CHECKS if check.step.asset == asset and check.name in verdicts):
        passed, description, figures = verdicts[check.name]
        yield dg.AssetCheckEvaluation(
            wiring.key(asset), check.name, passed, rounded(figures), severity=_severity(check), description=description
        )


def _severity(check: Check) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.ERROR if check.is_error else dg.AssetCheckSeverity.WARN
