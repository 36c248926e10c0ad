import shutil

import dagster as dg
import numpy as np
import pytest

from benchmarks.toy_project import write_tones
from kmassets import build_definitions
from kmassets.orchestration import automation
from kmassets.project import watch
from kmassets.project.demo_corpus import write_demo_corpus
from tests.project.site import Site


@pytest.fixture
def instance():
    """A tick needs one on disk."""
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        yield instance


def tick(definitions, instance):
    """The runs that one tick starts."""
    with dg.build_schedule_context(instance, repository_def=definitions.get_repository_def()) as context:
        requests = definitions.resolve_schedule_def("recluster").evaluate_tick(context).run_requests
    job = definitions.resolve_job_def("pipeline")
    return [job.execute_in_process(instance=instance, tags=each.tags, raise_on_error=False) for each in requests]


def test_three_ticks(tmp_path, data, instance):
    speech = data / "speech" / "librispeech_test_other"
    for speaker in sorted(speech.iterdir())[:4]:
        for number, file in enumerate(sorted(speaker.iterdir())):
            folder = tmp_path / {0: "valid", 1: "later"}.get(number, "train") / speaker.name
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / file.name)
    tables = {"features": {"front_end": "mfcc", "shards": 3}, "codebook": {"k": 50, "effort": "standard"}}
    site = Site(tmp_path, 0, splits={"train": "train", "valid": "valid"}, **tables).run()
    definitions = build_definitions(tmp_path)
    assert definitions.resolve_schedule_def("recluster").default_status == dg.DefaultScheduleStatus.STOPPED

    assert tick(definitions, instance) == []

    before = dict(zip(site.listed("train"), site.labels("train"), strict=True))
    shutil.copytree(tmp_path / "later", tmp_path / "train", dirs_exist_ok=True)
    assert [run.success for run in tick(definitions, instance)] == [True]
    after = dict(zip(site.listed("train"), site.labels("train"), strict=True))
    assert len(after) == len(before) + 4
    assert np.concatenate([np.equal(before[name], after[name]) for name in before]).mean() >= 0.8

    similar, valid = site.choice["codebook"], site.labels("valid")
    write_demo_corpus(tmp_path / "synthetic")
    shutil.copytree(tmp_path / "synthetic" / "train", tmp_path / "train", dirs_exist_ok=True)
    assert [run.success for run in tick(definitions, instance)] == [True]
    assert (site.choice["decision"], site.choice["previous"]) == ("replaced", similar)
    assert site.labels("valid") != valid
    site.assert_exact("train")
    site.assert_exact("valid")
    assert tick(definitions, instance) == []


def test_a_corpus_that_has_gone_is_a_failed_run(tmp_path, instance):
    site = Site(tmp_path).run()
    before = site.times()
    shutil.rmtree(tmp_path / "train")
    assert [run.success for run in tick(build_definitions(tmp_path), instance)] == [False]
    assert site.times() == before


def test_the_sensor_waits_for_the_corpus_to_rest_and_for_other_runs(tmp_path, instance, monkeypatch, materialize):
    site, cursor = Site(tmp_path), [None]
    definitions = build_definitions(tmp_path)
    sensor = definitions.resolve_sensor_def("corpus_changed")
    assert sensor.default_status == dg.DefaultSensorStatus.STOPPED

    def asks():
        context = dg.build_sensor_context(instance, cursor[0], repository_def=definitions.get_repository_def())
        found = sensor.evaluate_tick(context)
        cursor[0] = found.cursor
        return bool(found.run_requests)

    assert [asks(), asks()] == [False, False]
    monkeypatch.setattr(automation, "QUIET_SECONDS", 0)
    assert asks()
    assert materialize(site).success
    assert [asks(), asks()] == [False, False]
    for number in range(3):  # A copy into a new folder changes the old ones only once.
        write_tones(site.folder / "train/new/deeper", "d", [number])
        assert not asks()
    with (site.folder / "train/new/deeper/d/d-002.wav").open("ab") as growing:
        growing.write(bytes(2))
    assert not asks()
    active = instance.add_run(dg.DagsterRun("other", asset_selection={dg.AssetKey("labels")}))
    assert not asks()
    assert tick(definitions, instance) == []
    instance.delete_run(active.run_id)
    assert asks()

    (site.folder / "train/a/bad.wav").write_bytes(b"no sound")
    assert not materialize(site).success
    assert [asks(), asks()] == [False, False]


def test_a_tick_leaves_a_large_corpus_to_the_run(tmp_path, instance, monkeypatch):
    monkeypatch.setattr(watch, "_MOST_FILES", 6)
    site = Site(tmp_path).run()
    assert sum(path.endswith(".wav") for path in watch.Watch.load(site.project, "train").stamps) <= 6
    monkeypatch.delattr(automation, "Run")
    assert [run.success for run in tick(build_definitions(tmp_path), instance)] == [True]
