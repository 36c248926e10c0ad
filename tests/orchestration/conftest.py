import dagster as dg
import pytest

from kmassets import build_definitions, run_request


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.fixture
def materialize(instance):
    """Runs some assets of a project for a range of ranks, by default all of both."""

    def run(site, *assets, ranks=None, config=None, more_tags=None, job="pipeline"):
        tags, definitions = run_request(site.folder).tags, build_definitions(site.folder)
        chosen = definitions.resolve_job_def(job) if job else definitions.resolve_implicit_global_asset_job_def()
        return chosen.execute_in_process(
            {"ops": {"global_codebook": {"config": config}}} if config else None,
            instance,
            raise_on_error=False,
            asset_selection=[dg.AssetKey(name) for name in assets] or None,
            tags=(dict(zip(tags, ranks, strict=True)) if ranks else tags) | (more_tags or {}),
        )

    return run
