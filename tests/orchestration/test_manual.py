"""Every example of docs/dagster.md, as it is written there. test_ui.py starts the UI."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import dagster as dg
import numpy as np
import pytest
import yaml

from benchmarks.toy_project import write_tones
from tests.project.site import Site

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "dagster.md").read_text("utf-8")
LOCATION, STORE = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
THEIR_COMMAND, OWN_COMMAND = re.findall(r"^dagster .*", MANUAL, re.MULTILINE)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def status(command, folder, home):
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    environment = os.environ | {"DAGSTER_HOME": str(home)}
    return subprocess.call([sys.executable, "-m", *shlex.split(command)], cwd=folder, env=environment)


def test_a_code_location(tmp_path):
    Path("projects").mkdir()
    site = Site(tmp_path / "projects/english")
    Path("speech.py").write_text(LOCATION)
    assert status(THEIR_COMMAND, tmp_path, tmp_path / "home") == 0
    definitions = runpy.run_path("speech.py")["defs"]
    assert definitions.load_asset_value(["english", "merged_labels"]).rate == 100
    with dg.DagsterInstance.from_config(str(tmp_path / "home")) as instance:
        made = instance.get_latest_materialization_event(dg.AssetKey("acoustic_model")).asset_materialization
        shown = {name: own.value for name, own in made.metadata.items()}
        assert shown == {"lines": 24, "rate": 100}

        write_tones(site.folder / "valid", "a", [910])
        Path("deliveries").mkdir()
        Path("deliveries/1.done").touch()
        context = dg.build_sensor_context(instance, repository_def=definitions.get_repository_def())
        (request,) = definitions.resolve_sensor_def("deliveries").evaluate_tick(context).run_requests
        definitions.resolve_job_def("english_pipeline").execute_in_process(instance=instance, tags=request.tags)
    assert site.pending() == []


def test_the_model_is_retrained_only_for_other_labels(tmp_path, instance):
    Path("projects").mkdir()
    site, cursor = Site(tmp_path / "projects/english", 2), [None]
    Path("speech.py").write_text(LOCATION)
    definitions = runpy.run_path("speech.py")["defs"]
    model, labels = dg.AssetKey("acoustic_model"), dg.AssetKey(["english", "merged_labels"])
    job = definitions.resolve_implicit_global_asset_job_def()

    def retrains():
        found = dg.evaluate_automation_conditions(definitions, instance, cursor=cursor[0])
        cursor[0] = found.cursor
        if found.get_num_requested(model):
            instance.report_runless_asset_event(dg.AssetMaterialization(model))
        return bool(found.get_num_requested(model))

    def run():
        job.execute_in_process(
            instance=instance, asset_selection=[labels, dg.AssetKey(["english", "global_codebook"])]
        )
        return instance.get_latest_materialization_event(labels).timestamp

    retrains()
    first = run()
    assert retrains()
    site.set(labels={"forms": ["units"]})
    assert run() > first
    assert not retrains()
    site.set(labels={"subwords": 40})
    run()
    assert retrains()


def test_a_failed_check_stops_every_way_of_running_until_it_is_mended(tmp_path, kmassets, materialize):
    from kmassets import KmassetsError, Project

    site = Site(tmp_path / "audio").run()
    stored = site.as_stored(tmp_path / "stored")
    write_tones(site.folder / "valid", "z", [901], seconds=1)
    for _ in range(2):
        said = kmassets("run", stored.folder, fails=True)
        assert "Check label_rate failed" in said
        assert "Train on" not in said
    with pytest.raises(KmassetsError, match="Check label_rate failed"):
        Project(stored.folder).run()
    result = materialize(stored)
    assert {own.check_name for own in result.get_asset_check_evaluations() if not own.passed} == {"label_rate"}
    assert not result.asset_materializations_for_node("merged_labels")
    assert not result.is_node_success("report")
    assert status(OWN_COMMAND, stored.folder, tmp_path / "home") != 0
    assert (stored.out / "labels/valid.km").exists()
    assert not list(stored.out.glob("label_sets/[!.]*"))

    write_tones(site.folder / "valid", "z", [901])
    assert "Train on" in kmassets("run", stored.folder)


def test_the_script_for_ci_fails_on_a_warning(tmp_path):
    (script,) = re.findall(r"```python\n(.*?)```", (DOCS / "operations.md").read_text("utf-8"), re.DOTALL)
    site = Site(tmp_path / "proj", 2)
    write_tones(site.folder / "valid", "z", range(900, 904), pitch=3)
    with pytest.raises(SystemExit, match="inertia of valid"):
        exec(script, {})


def test_a_candidate(tmp_path, materialize):
    site = Site(tmp_path).run()
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert materialize(site, "global_codebook", config=config["ops"]["global_codebook"]["config"]).success
    assert Path(re.search(r"`(out/models/candidates/.*?)`", MANUAL)[1]).exists()


def test_an_io_manager():
    Path("store.py").write_text(STORE)
    runpy.run_path("store.py")
    assert np.load("store/embeddings.npy").shape == (1000, 64)
    assert np.load("store/centre.npy").tolist() == [1] * 64
