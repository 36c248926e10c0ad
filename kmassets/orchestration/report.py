"""The asset of the page that shows whether the codebook is good."""

import dagster as dg

from kmassets.orchestration.metadata import of_receipt
from kmassets.orchestration.wiring import Wiring


def report_asset(wiring: Wiring) -> dg.AssetsDefinition:
    """``report``, after ``merged_labels``."""

    @wiring.asset("labels", deps=["merged_labels"])
    def report(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """One offline page of the codebook's figures, charts and clips. A split's reference adds PNMI and purities."""
        from kmassets.stages.report.project import project_report, reference_figures

        with wiring.step(context) as (project, job):
            shown = of_receipt(project_report(project, job))
            for split, figures in reference_figures(project, job).items():
                shown |= {f"{split}/{name}": value for name, value in figures.items()}
        return dg.MaterializeResult(metadata=shown)

    return report
