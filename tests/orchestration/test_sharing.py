"""The runs of a backfill together stay within one machine's cores and memory."""

import dagster as dg
import pytest

from kmassets import build_definitions
from kmassets.backends import compute
from kmassets.orchestration.resources import ComputeResource, runs_at_once
from kmassets.stages.project.project import Project
from tests.stages.project.site import Site


def queue_of(runs, **more):
    coordinator = {"module": "dagster", "class": "QueuedRunCoordinator", "config": {"max_concurrent_runs": runs}}
    return dg.instance_for_test({"run_coordinator": coordinator, "telemetry": {"enabled": False}, **more})


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(compute, "available_threads", lambda: 8)
    monkeypatch.setattr(compute, "available_memory", lambda: 16 * 10**9)


def test_only_the_ranks_of_a_backfill_share(tmp_path, monkeypatch):
    job, given, real = build_definitions(Site(tmp_path, 1).folder).resolve_job_def("pipeline"), [], Project.features

    def features(self, job, *ranks):
        given.append((job.compute.threads, job.compute.memory))
        return real(self, job, *ranks)

    monkeypatch.setattr(Project, "features", features)
    with queue_of(2) as instance:
        for tags in ({}, {"dagster/backfill": "b"}):
            selection = [dg.AssetKey("feature_shards")]
            job.execute_in_process(None, instance, "train_0_2", asset_selection=selection, tags=tags)
        assert runs_at_once(instance, 1) == 1
    assert given == [(8, 8 * 10**9), (4, 4 * 10**9)]


def test_what_is_set_holds_for_each_run():
    own, default = ComputeResource(threads=3, memory="1GB").compute(20), ComputeResource().compute(20)
    assert (own.threads, own.memory, default.threads, default.memory) == (3, 10**9, 1, 4 * 10**8)


def test_a_queue_without_a_limit_and_a_launcher_of_containers():
    with queue_of(-1) as instance:
        assert runs_at_once(instance, 5) == 5
    with queue_of(10, run_launcher={"module": "dagster_k8s", "class": "K8sRunLauncher"}) as instance:
        assert runs_at_once(instance, 5) == 1
