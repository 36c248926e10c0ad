"""What Dagster's own code makes of the record."""

import shutil
import socket

import dagster as dg
import pytest
from dagster._core.asset_graph_view.asset_graph_view import AssetGraphView
from dagster._core.definitions.data_version import CachingStaleStatusResolver

import kmassets as km
from benchmarks.toy_project import write_tones
from kmassets import Project, build_definitions
from kmassets.orchestration.instance import open_instance
from kmassets.project import graph
from kmassets.project.settings import keys_of
from kmassets.project.watch import Watch
from tests.project.site import Site


def unsynced(site):
    """The assets and ranks that are stale, missing or failed."""
    project, definitions, found = Project(site.folder), build_definitions(site.folder), set()
    with open_instance(project) as instance:
        assets = definitions.resolve_asset_graph()
        resolver = CachingStaleStatusResolver(instance, assets, AssetGraphView.for_test(definitions, instance))
        for key in assets.materializable_asset_keys:
            if partitions := assets.get(key).partitions_def:
                statuses = instance.get_status_by_partition(key, list(project.partitions), partitions)
                for rank, status in statuses.items():
                    if not status or status.value != "MATERIALIZED" or resolver.get_status(key, rank).value != "FRESH":
                        found.add(f"{key.path[0]} {rank} {status and status.value}")
            elif resolver.get_status(key).value != "FRESH":
                found.add(key.path[0])
    return found


def latest(site, asset):
    with open_instance(Project(site.folder)) as instance:
        made = instance.get_latest_materialization_event(dg.AssetKey(asset)).asset_materialization
    return {name: own.value for name, own in made.metadata.items()}


@pytest.mark.parametrize(("split", "rank"), [("train", "train_1_2"), ("valid", "valid_1_2")])
def test_a_bad_file_fails_its_own_rank_until_it_is_gone(tmp_path, kmassets, split, rank):
    site = Site(tmp_path / "p")
    kmassets("run", site.folder)
    write_tones(site.folder / "train", "a", range(20, 23))
    (bad := site.folder / split / "z/zz.wav").parent.mkdir(exist_ok=True)
    bad.write_bytes(b"no sound")
    assert kmassets("run", site.folder, fails=True).count("zz.wav") == 1
    found = unsynced(site)
    assert {own for own in found if own.startswith("feature_shards")} == {f"feature_shards {rank} FAILED"}
    assert ("global_codebook" in found) == (split == "train")
    bad.unlink()
    kmassets("run", site.folder)
    assert unsynced(site) == set()


@pytest.mark.parametrize("apply", ["global", "speaker"])
def test_a_bad_file_in_valid_does_not_hold_up_a_normalised_fit(tmp_path, kmassets, apply):
    site = Site(tmp_path / "p", cmvn={"apply": apply})
    (bad := site.folder / "valid/z/zz.wav").write_bytes(b"no sound")
    assert kmassets("run", site.folder, fails=True).count("zz.wav") == 1
    codebook = Project(site.folder).codebook.id
    assert {"cmvn_stats", "merged_labels"} <= unsynced(site)
    assert not list(site.out.glob("label_sets/*/*.km"))
    bad.unlink()
    kmassets("run", site.folder)
    assert (unsynced(site), latest(site, "global_codebook")["codebook"]) == (set(), codebook)


def test_a_run_records_what_was_done_without_it(tmp_path, kmassets):
    site = Site(tmp_path / "p", speakers={"k": 4}).run()
    first = site.choice["codebook"]
    assert "Everything is up to date" in kmassets("run", site.folder)
    assert unsynced(site) == set()
    shutil.rmtree(site.folder / ".dagster")
    kmassets("run", site.folder)
    assert unsynced(site) == set()

    write_tones(site.folder / "train", "d", range(24), pitch=1.7)
    assert "it replaced" in kmassets("run", site.folder)
    write_tones(site.folder / "valid", "a", [910])
    assert "it replaced" not in kmassets("run", site.folder)
    second = site.choice["codebook"]
    site.set(codebook={"use": first})
    kmassets("run", site.folder)
    site.set(codebook={"use": None})
    kmassets("run", site.folder)
    shown = latest(site, "global_codebook")
    assert (shown["codebook"], shown["decision"], "drift" in shown) == (second, "restored", False)

    kmassets("codebooks", site.folder, "--go-back", first)
    Project(site.folder).run()
    kmassets("run", site.folder)
    assert (latest(site, "merged_labels")["codebook"], unsynced(site)) == (first, set())


@pytest.mark.parametrize(
    ("tables", "changed"),
    [
        ({"compute": {"threads": 1}, "codebook": {"seed": 0}}, set()),
        ({"codebook": {"k": 5}}, {"global_codebook", "labels", "merged_labels", "report"}),
        ({"codebook": {"residual": 2}}, {"global_codebook", "labels", "merged_labels", "report"}),
        ({"cmvn": {"formats": ["kaldi"]}}, {"cmvn_stats", "report"}),
        ({"labels": {"forms": ["units"]}}, {"merged_labels", "report"}),
    ],
)
def test_a_setting_is_in_the_code_version_of_just_what_follows_from_it(tmp_path, tables, changed):
    site = Site(tmp_path, 1)
    before, after = Project(site.folder), Project(site.set(**tables).folder)
    assets = graph.assets_of(before)
    assert {name for name in assets if graph.version_of(name, before) != graph.version_of(name, after)} == changed


def test_reasons_and_skipped_files_are_in_the_users_terms(tmp_path, kmassets):
    site = Site(tmp_path / "p", features={"shards": 1, "skip_bad": True}).run()
    write_tones(site.folder / "valid", "a", range(910, 912))
    (site.folder / "valid/z/z-900.wav").unlink()
    assert "feature_shards: features/valid_0_1, because 2 utterances added, 1 removed" in site.pending()
    (site.folder / "valid/z/empty.wav").touch()
    kmassets("run", site.folder)
    assert "empty.wav (the file is empty)" in latest(site, "feature_shards")["skipped"]
    assert latest(site, "merged_labels")["valid/work"] == "done: the labels changed"
    kmassets("run", site.set(codebook={"k": 5}).folder)
    assert latest(site, "labels")["work"] == "done: the current codebook has not labelled it"


def test_a_taken_port_is_refused(tmp_path, kmassets):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = kmassets("ui", Site(tmp_path, 1).folder, "--port", taken.getsockname()[1], fails=True)
    assert "another program has it" in said
    assert "http" not in said


def test_the_assets_without_ranks_finish_the_job_in_order(tmp_path, instance):
    """They are all that "Materialize unsynced" selects."""
    site = Site(tmp_path, speakers={"k": 4}, cmvn={"apply": "speaker"})
    assets = [name for name, steps in graph.assets_of(Project(tmp_path)).items() if steps[0].scope != "rank"]
    job = build_definitions(tmp_path).resolve_implicit_global_asset_job_def()
    job.execute_in_process(instance=instance, asset_selection=list(map(dg.AssetKey, assets)))
    assert site.pending() == []
    assert len(instance.get_materialized_partitions(dg.AssetKey("speaker_labels"))) == 4


CHANGES = {
    "features": {"front_end": "wenet", "options": {"n_mels": 30}, "shards": 3, "store": False, "skip_bad": False},
    "cmvn": {"apply": "global", "formats": ["kaldi"]},
    "codebook": {
        "k": 5,
        "residual": 2,
        "effort": "standard",
        "seed": 1,
        "engine": "sklearn",
        "percent": 0.5,
        "splits": ["train", "valid"],
        "balance": 0.5,
        "restarts": 2,
        "passes": 3,
        "spherical": True,
        "use": "other.npz",
        "trust": True,
        "margin": 0.5,
    },
    "speakers": {"k": 1000, "effort": "standard", "pattern": "(a|b)"},
    "labels": {"forms": ["units"], "subwords": 40, "write_audio": True, "publish": "s3://bucket/labels"},
    "compute": {"device": "cpu", "threads": 1, "memory": "1GB", "gpu_kernel": "torch", "ray_address": "local"},
    "schedule": {"cron": "0 0 * * *"},
}


def test_whatever_a_setting_redoes_is_marked(tmp_path):
    """The receipts say what is redone, and know nothing of the versions."""
    tried = {f"{table}.{key}" for table, own in CHANGES.items() for key in own}
    assert tried == keys_of() - keys_of("splits")
    site = Site(tmp_path, 2, features={"front_end": None, "skip_bad": True})
    (site.folder / "valid/z/bad.wav").touch()
    km.fit(site.run().out / "features", 4, effort="quick").save(tmp_path / "other.npz")
    before, original, redone = Project(tmp_path), dict(site.tables), set()
    for table, key, value in ((table, *item) for table, own in CHANGES.items() for item in own.items()):
        site.tables = dict(original)
        after = Project(site.set(**{table: {key: value}}).folder)
        watch = Watch.load(after, "train")
        assets = {line.split(":")[0] for line in site.pending() if ", because " in line}
        redone |= {key} if assets else set()
        for asset in assets & graph.assets_of(before).keys() if watch.look == watch.look_now(after) else ():
            assert graph.version_of(asset, before) != graph.version_of(asset, after), (table, key, asset)
    assert {"skip_bad", "formats", "residual", "subwords", "k", "use"} <= redone


def observed(site):
    """What is unsynced after a tick of the observing sensor."""
    definitions = build_definitions(site.folder)
    with open_instance(Project(site.folder)) as instance:
        context = dg.build_sensor_context(instance, repository_def=definitions.get_repository_def())
        for event in definitions.resolve_sensor_def("observe_corpus").evaluate_tick(context).asset_events:
            instance.report_runless_asset_event(event)
    return unsynced(site)


def test_an_output_that_is_changed_behind_dagsters_back_is_not_shown_as_synced(tmp_path, kmassets):
    site = Site(tmp_path / "p", 3)
    kmassets("run", site.folder)
    assert observed(site) == set()
    (copy,) = site.out.glob("label_sets/*/valid.km")
    copy.unlink()
    assert "merged_labels" in observed(site)
    kmassets("run", site.folder)
    assert (copy.exists(), observed(site)) == (True, set())
    (site.out / "features/train_0_2.len").write_text("1\n")
    assert "cmvn_stats" in observed(site)
