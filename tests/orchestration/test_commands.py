import os
import signal
import subprocess
import sys
import time

import dagster as dg
import pytest
import torch

from benchmarks.kill_harness import outputs
from benchmarks.toy_project import write_tones
from kmassets import Project
from kmassets.orchestration.instance import COMMAND_TAG, fail_abandoned_runs, living_run, open_instance
from kmassets.project import steps
from tests.project.site import Results, Site
from tests.reference import nearest


def test_the_stock_dagster_command_on_real_speech(tmp_path, kmassets, data):
    speech = data / "speech" / "librispeech_test_other"
    kmassets("init", speech, "--dir", "p", "-k", 100, "--shards", 4, "--speaker-k", 50)
    site = Results(tmp_path / "p")
    command = "dagster asset materialize -m kmassets.definitions --select * --partition-range train_0_4...train_3_4"
    environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
    subprocess.run([sys.executable, "-m", *command.split()], cwd=site.folder, env=environment, check=True)
    labels = site.labels("train")
    assert (len(labels), sum(map(len, labels))) == (100, 76_481)
    site.assert_exact("train")
    models = torch.load(site.out / "models" / "kmeans_50.pt", weights_only=False)
    assert sorted(models) == sorted(path.name for path in speech.iterdir())
    centroids = [models[name.split("/")[0]]["cluster_centers_"] for name in site.listed("train", "speaker_labels")]
    expected = [nearest(*pair).tolist() for pair in zip(site.frames("train"), centroids, strict=True)]
    assert site.labels("train", "speaker_labels") == expected
    assert site.pending() == []


def test_ranks_as_a_job_array_give_the_bytes_of_one_run(tmp_path, kmassets):
    site = Site(tmp_path / "p", speakers={"k": 4})
    for has_codebook in (False, True):  # The second time, the corpus has grown.
        expected = Site(
            tmp_path / "whole", 0, **site.tables | {"splits": {s: site.folder / s for s in ("train", "valid")}}
        )
        for rank in (1, 0):
            assert ("No labels yet" in kmassets("run", site.folder, "--rank", rank)) != has_codebook
        labels = site.times("*labels/*")
        assert "Codebook" in kmassets("run", site.folder, "--fit-only")
        assert site.times("*labels/*") == labels
        for rank in (1, 0):
            assert f"valid_{rank}_2.km" in kmassets("run", site.folder, "--rank", rank)
        ranks = site.times("*labels/*_2.km")
        kmassets("run", site.folder)
        assert (len(ranks), site.times("*labels/*_2.km")) == (8, ranks)
        Project(expected.folder).run()
        assert outputs(site.folder) == outputs(expected.folder)
        write_tones(site.folder / "train", "a", range(20, 30), pitch=1.7)
    assert "no split has a rank 2" in kmassets("run", site.folder, "--rank", 2, fails=True)


def test_a_run_prints_failed_checks_and_is_recorded(tmp_path, kmassets):
    site = Site(tmp_path / "p")
    write_tones(site.folder / "valid", "az", range(900, 902), pitch=1.7)
    assert "Check split_inertia failed: The inertia of valid is" in kmassets("run", site.folder)
    with open_instance(Project(site.folder)) as instance:
        assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.SUCCESS]
        assert len(instance.get_materialized_partitions(dg.AssetKey("labels"))) == 4


def test_a_killed_run_gives_up_its_place_and_a_living_one_does_not(tmp_path):
    project = Project(Site(tmp_path, 1).folder)
    started = dg.DagsterRunStatus.STARTED
    with open_instance(project) as instance, living_run(project) as living:
        instance.add_run(dg.DagsterRun("pipeline", living, status=started, tags=COMMAND_TAG))
        killed = instance.add_run(dg.DagsterRun("pipeline", status=started, tags=COMMAND_TAG)).run_id
        with open_instance(project):
            statuses = {run.run_id: run.status for run in instance.get_runs()}
    assert statuses == {living: started, killed: dg.DagsterRunStatus.FAILURE}


@pytest.mark.parametrize(
    ("pid", "age", "tags", "lives"),
    [(None, 0, {}, True), (None, 10**6, {}, False), (2**22 + 1, 0, {}, False), (2**22 + 1, 0, COMMAND_TAG, True)],
    ids=["running", "its number was used again", "gone", "a command on another machine"],
)
def test_runs_that_died_with_the_ui_give_up_their_places(instance, pid, age, tags, lives):
    run = instance.add_run(dg.DagsterRun("pipeline", tags=tags))
    start = dg.DagsterEvent(dg.DagsterEventType.RUN_START.value, "pipeline", pid=pid or os.getpid())
    instance.report_dagster_event(start, run.run_id, timestamp=time.time() - age)
    fail_abandoned_runs(instance)
    assert instance.get_run_by_id(run.run_id).status.value == ("STARTED" if lives else "FAILURE")


def test_an_output_folder_that_cannot_be_made_is_refused_before_the_work(tmp_path, kmassets):
    site = Site(tmp_path / "p")
    site.out.mkdir()
    (site.out / "labels").write_text("a file")
    assert "labels: is a file, and a folder is needed" in kmassets("run", site.folder, fails=True)
    assert not list(site.out.glob("features/*.npy"))


@pytest.mark.parametrize("content", ["telemetry: [", "telemetri: {}"])
def test_a_bad_dagster_yaml_is_named(tmp_path, kmassets, content):
    site = Site(tmp_path / "p", 1)
    (site.folder / "dagster.yaml").write_text(content)
    assert f"{site.folder / 'dagster.yaml'}: " in kmassets("run", site.folder, fails=True)


def test_a_bad_cron_is_named(tmp_path, kmassets):
    assert "schedule.cron is 'weekly'" in kmassets(
        "run", Site(tmp_path, 1, schedule={"cron": "weekly"}).folder, fails=True
    )


def test_ctrl_c_ends_a_run_with_one_sentence(tmp_path, kmassets, monkeypatch):
    site = Site(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(steps, "compute_statistics", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        said = kmassets("run", fails=True)
    assert said.endswith("Error: The run was interrupted. Finished work is kept.\n")
    assert not any(line.startswith("feature_shards") for line in site.pending())
