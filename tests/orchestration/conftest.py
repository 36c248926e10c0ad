import dagster as dg
import pytest

from kmassets import build_definitions
from kmassets.orchestration.wiring import Wiring
from kmassets.project.project import Project


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.fixture
def materialize(instance):
    """Runs some assets of a project for a range of ranks, by default all of both."""

    def run(site, *assets, ranks=None, config=None, more_tags=None):
        tags = Wiring(Project(site.folder), (), run_per_rank=True).all_ranks
        return (
            build_definitions(site.folder)
            .resolve_job_def("pipeline")
            .execute_in_process(
                {"ops": {"global_codebook": {"config": config}}} if config else None,
                instance,
                raise_on_error=False,
                asset_selection=[dg.AssetKey(name) for name in assets] or None,
                tags=(dict(zip(tags, ranks, strict=True)) if ranks else tags) | (more_tags or {}),
            )
        )

    return run
