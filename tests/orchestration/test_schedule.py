import shutil

import dagster as dg
import numpy as np

from kmassets import build_definitions
from kmassets.project.demo_corpus import write_demo_corpus
from tests.project.site import Site


def tick(definitions, instance):
    """The runs that one tick starts."""
    context = dg.build_schedule_context(instance, repository_def=definitions.get_repository_def())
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
