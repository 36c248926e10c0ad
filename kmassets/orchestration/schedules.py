"""Re-clustering on a timetable."""

import dagster as dg

from kmassets.core.errors import KmassetsError
from kmassets.orchestration.wiring import Wiring
from kmassets.project.project import Project
from kmassets.project.run import Run


def reclustering_schedule(wiring: Wiring, job_name: str) -> dg.ScheduleDefinition:
    """It ships stopped."""

    @dg.schedule(
        name=wiring.name("recluster"),
        cron_schedule=wiring.project.settings.schedule.cron,
        job_name=job_name,
        default_status=dg.DefaultScheduleStatus.STOPPED,
    )
    def recluster() -> dg.RunRequest | dg.SkipReason:
        """Runs the whole project if anything in it is out of date."""
        try:
            if not Run(Project(wiring.project.file)).pending():
                return dg.SkipReason("Nothing has changed.")
        except KmassetsError:
            pass  # A failed run is seen, and alerted on, where a failed tick is not.
        return dg.RunRequest(tags=wiring.all_ranks)

    return recluster
