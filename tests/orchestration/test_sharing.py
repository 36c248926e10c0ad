"""The runs of a backfill together stay within one machine's cores and memory."""

import dagster as dg
import pytest

from kmassets import build_definitions
from kmassets.backends import compute
from kmassets.orchestration.resources import ComputeResource, runs_at_once
from kmassets.project.project import Project
from tests.project.site import Site


def queue_of(runs, **more):
    coordinator = {"module": "dagster", "class": "QueuedRunCoordinator", "config": {"max_concurrent_runs": runs}}
    return dg.instance_for_test({"run_coordinator": coordinator, "telemetry": {"enabled": False}, **more})


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(compute, "available_threads", lambda: 8)
    monkeypatch.setattr(compute, "available_memory", lambda: 16 * 10**9)


def test_only_steps_that_run_side_by_side_share(tmp_path, monkeypatch):
    definitions, given, real = build_definitions(Site(tmp_path, 1).folder), [], Project.executor

    def spy(self, reporter=None, compute=None, **options):
        given.append((compute.threads, compute.memory))
        return real(self, reporter, compute, **options)

    def budgets(job, tags):
        """Of a step without ranks, and of one with."""
        given.clear()
        selection = [dg.AssetKey("utterances"), dg.AssetKey("feature_shards")]
        job.execute_in_process(None, instance, "train_0_2", asset_selection=selection, tags=tags)
        return given

    monkeypatch.setattr(Project, "executor", spy)
    assets, pipeline = definitions.resolve_implicit_global_asset_job_def(), definitions.resolve_job_def("pipeline")
    whole, half = (8, 8 * 10**9), (4, 4 * 10**9)
    with queue_of(2) as instance:
        assert budgets(pipeline, {}) == [whole, whole]
        assert budgets(assets, {"dagster/backfill": "b"}) == [whole, half]
        assert budgets(pipeline, {"dagster/backfill": "b"}) == [half, half]
        assert runs_at_once(instance, 1) == 1


def test_what_is_set_holds_for_each_run():
    own, default = ComputeResource(threads=3, memory="1GB").compute(20), ComputeResource().compute(20)
    assert (own.threads, own.memory, default.threads, default.memory) == (3, 10**9, 1, 4 * 10**8)


def test_a_queue_without_a_limit_and_a_launcher_of_containers():
    with queue_of(-1) as instance:
        assert runs_at_once(instance, 5) == 5
    with queue_of(10, run_launcher={"module": "dagster_k8s", "class": "K8sRunLauncher"}) as instance:
        assert runs_at_once(instance, 5) == 1
