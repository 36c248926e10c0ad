"""Two projects in someone else's code location."""

import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

from kmassets import ComputeResource, build_definitions
from kmassets.core.errors import InputError
from tests.project.site import Site


class TheirIOManager(dg.IOManager):
    def handle_output(self, context, obj):
        assert context.asset_key.path == ["their_model"], obj

    def load_input(self, context):
        raise AssertionError(context.asset_key)


def host(first, second, **options):
    @dg.asset(ins={"codebook": dg.AssetIn(["speech", "global_codebook"])}, deps=[["speech", "merged_labels"]])
    def their_model(codebook):
        return dg.Output(None, metadata={"trained_on": str(codebook.path)})

    theirs = dg.Definitions(
        [their_model],
        resources={"io_manager": TheirIOManager(), "compute": "theirs"},
        executor=dg.multiprocess_executor,
    )
    ours = build_definitions(first, key_prefix="speech"), build_definitions(second, key_prefix=["a", "b"], **options)
    return dg.Definitions.merge(theirs, *ours)


def in_processes():
    their_job = dg.define_asset_job("their_job", dg.AssetSelection.assets(["speech", "labels"]).without_checks())
    return dg.Definitions.merge(host(None, None), dg.Definitions(jobs=[their_job])).resolve_job_def("their_job")


def run_job(definitions, name, instance, last):
    tags = {"dagster/asset_partition_range_start": "train_0_" + last[-1], "dagster/asset_partition_range_end": last}
    return definitions.resolve_job_def(name).execute_in_process(instance=instance, tags=tags, raise_on_error=False)


def test_two_projects_with_different_settings(tmp_path, instance):
    first = Site(tmp_path / "first", speakers={"k": 4})
    second = Site(tmp_path / "second", features={"shards": 3}, codebook={"k": 5})
    definitions = host(first.folder, second.folder / "kmassets.toml")
    dg.Definitions.validate_loadable(definitions)
    assert {schedule.name for schedule in definitions.schedules} == {"speech_recluster", "a_b_recluster"}
    assert all(spec.description for spec in definitions.resolve_all_asset_specs() if len(spec.key.path) > 1)
    assert run_job(definitions, "speech_pipeline", instance, "valid_1_2").success
    assert run_job(definitions, "a_b_pipeline", instance, "valid_2_3").success
    assert (first.choice["k"], second.choice["k"], first.pending(), second.pending()) == (12, 5, [], [])
    job = definitions.resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(instance=instance, asset_selection=[dg.AssetKey("their_model")])
    (made,) = result.asset_materializations_for_node("their_model")
    assert made.metadata["trained_on"].value == str(first.out / "models" / "codebook.npz")

    first.set(features={"shards": 4})
    (failure,) = run_job(definitions, "speech_pipeline", instance, "valid_1_2").get_step_failure_events()
    assert "Reload the definitions" in failure.step_failure_data.user_failure_data.description


def test_a_replaced_compute_resource_is_obeyed(tmp_path, instance):
    site = Site(tmp_path)
    definitions = host(site.folder, site.folder, compute=ComputeResource(memory="1MB"))
    (failure,) = run_job(definitions, "a_b_pipeline", instance, "valid_1_2").get_step_failure_events()
    assert "the budget is 1MB" in failure.step_failure_data.user_failure_data.description


def test_under_their_executor_of_a_process_for_each_step(tmp_path, monkeypatch):
    site = Site(tmp_path / "p").run()
    (site.out / "labels" / "valid_0_2.km").unlink()
    monkeypatch.setenv("KMASSETS_CONFIG", str(site.folder))
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    tags = {"dagster/asset_partition_range_start": "train_0_2", "dagster/asset_partition_range_end": "valid_1_2"}
    with dg.instance_for_test(overrides={"telemetry": {"enabled": False}}) as instance:
        result = dg.execute_job(dg.reconstructable(in_processes), instance, tags=tags)
    assert result.success
    assert [event.pid != os.getpid() for event in result.get_step_success_events()] == [True]
    assert site.pending() == []


def test_loading_reads_no_data_and_no_heavy_library(tmp_path):
    site = Site(tmp_path, speakers={"k": 4})
    script = """
import sys
touched = []
sys.addaudithook(lambda event, given: event in {"open", "os.scandir", "os.listdir"} and touched.append(str(given[0])))
from kmassets.ui_definitions import defs
defs.get_repository_def().load_all_definitions()
heavy = {"torch", "sklearn", "matplotlib"} & set(sys.modules)
print([path for path in touched if path.startswith(sys.argv[1])], heavy)
"""
    environment = os.environ | {"KMASSETS_CONFIG": str(site.folder)}
    said = subprocess.check_output([sys.executable, "-c", script, str(site.folder)], env=environment, text=True)
    assert said.strip() == f"{[str(site.folder / 'kmassets.toml')]} set()"


def test_a_prefix_that_dagster_cannot_use(tmp_path):
    with pytest.raises(InputError, match="Use letters"):
        build_definitions(Site(tmp_path, 1).folder, key_prefix="my speech")
