import base64
import io

import dagster as dg
import numpy as np
import pytest
from matplotlib.image import imread

from benchmarks.kill_harness import outputs
from benchmarks.toy_project import write_tones
from kmassets import Codebook
from kmassets.core.errors import InputError
from kmassets.stages import features
from kmassets.stages.fit import batches
from tests.project.site import Site


def shown(result, asset):
    """Each partition's metadata."""
    found = result.asset_materializations_for_node(asset)
    return {each.partition: {key: value.value for key, value in each.metadata.items()} for each in found}


def failures(result):
    return {e.step_key: e.step_failure_data.user_failure_data.description for e in result.get_step_failure_events()}


def test_what_the_ui_is_given(tmp_path, materialize):
    site = Site(tmp_path, speakers={"k": 4})
    result = materialize(site)
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 6
    rank = shown(result, "feature_shards")["train_1_2"]
    assert (rank["frames"], rank["dim"], rank["path"]) == (576, 39, str(site.out / "features" / "train_1_2.npy"))
    assert (rank["rank"], rank["all of train/frames"]) == ("train_1_2", 1152)
    assert rank["frames_per_second"] > 0
    assert shown(result, "speaker_labels")["valid_1_2"]["lines"] == 0
    assert shown(result, "global_codebook")[None]["inertia"] == pytest.approx(site.choice["inertia"], rel=1e-4)
    plots = {"cmvn_stats": "columns", "global_codebook": "convergence", "merged_labels": "cluster_sizes"}
    for asset, name in plots.items():
        image = imread(io.BytesIO(base64.b64decode(shown(result, asset)[None][name].split("base64,")[1][:-1])))
        assert (image[..., 2] - image[..., 0] > 0.3).mean() > 0.002  # Something is drawn in blue.

    write_tones(site.folder / "train", "d", range(24), pitch=1.7)
    changed = shown(materialize(site), "global_codebook")[None]
    assert (changed["decision"], changed["drift"]) == ("replaced", pytest.approx(site.choice["drift"], rel=1e-4))
    before = site.times()
    assert not materialize(site).get_asset_materialization_events()
    again = shown(
        materialize(site, "global_codebook", more_tags={"dagster/backfill": "b"}, job=None), "global_codebook"
    )[None]
    assert again["decision"] == "unchanged"
    assert (again["work"], again["drift"], again["inertia"]) == ("none: it was up to date", 0, changed["inertia"])
    assert site.times() == before


def test_a_reversed_range_fails(tmp_path, materialize):
    site = Site(tmp_path).run()
    result = materialize(site, ranks=("train_1_2", "train_0_2"))
    assert "The partition range is empty" in failures(result)["feature_shards"]
    assert [event.asset_key.path for event in result.get_asset_materialization_events()] == [["utterances"]]


def test_a_missing_rank_is_named(tmp_path, materialize):
    result = materialize(Site(tmp_path), ranks=("train_0_2", "train_0_2"))
    assert "(features/train_1_2) is missing" in failures(result)["cmvn_stats"]


def test_in_a_backfill_of_the_job_a_run_does_its_own_rank_and_the_last_the_rest(tmp_path, materialize, instance):
    site, tags = Site(tmp_path, splits={"valid": None}), {"dagster/backfill": "b"}
    waiting = instance.add_run(dg.DagsterRun("pipeline", tags=tags))
    assert materialize(site, ranks=["train_1_2"] * 2, more_tags=tags).success
    assert [path.name for path in site.out.glob("*/*.npy")] == ["train_1_2.npy"]
    instance.delete_run(waiting.run_id)
    assert materialize(site, ranks=["train_0_2"] * 2, more_tags=tags).success
    assert site.pending() == []
    assert len(instance.get_materialized_partitions(dg.AssetKey("labels"))) == 2


def test_a_failed_rank_is_retried_alone(tmp_path, materialize, monkeypatch):
    site, real = Site(tmp_path), features.ShardWriter

    def writer(npy, *more):
        if npy.parent.name == "train_0_2":
            raise InputError("train_0_2.len", "its disk is full", "Free some space")
        return real(npy, *more)

    monkeypatch.setattr(features, "ShardWriter", writer)
    assert "train_0_2.len" in failures(materialize(site))["feature_shards"]
    others = site.times("features/*.npy")
    assert sorted(path.stem for path in others) == ["train_1_2", "valid_0_2", "valid_1_2"]
    monkeypatch.undo()
    assert list(shown(materialize(site, "feature_shards", ranks=["train_0_2"] * 2), "feature_shards")) == ["train_0_2"]
    assert not any("feature_shards" in line for line in site.pending())
    assert others.items() < site.times("features/*.npy").items()


def test_a_failed_speaker_stops_nothing_else_and_is_retried_alone(tmp_path, kmassets, monkeypatch):
    site, turns = Site(tmp_path / "p", speakers={"k": 4}, compute={"threads": 1}), iter(range(9))
    real = batches.Fitter.fit

    def fit(self, shards, request, **options):
        if request.settings.k == 4 and next(turns) == 1:
            raise InputError("a speaker", "it failed", "Try again")
        return real(self, shards, request, **options)

    monkeypatch.setattr(batches.Fitter, "fit", fit)
    assert "Error: a speaker: it failed. Try again." in kmassets("run", site.folder, fails=True)
    site.assert_exact("train")
    assert len(site.run().facts("models", "speaker_codebooks.npz")["fitted"]) == 1


def test_a_candidate_replaces_nothing(tmp_path, materialize):
    site = Site(tmp_path).run()
    materialize(site)
    before = outputs(site.folder)
    result = materialize(site, config={"k": 5, "effort": "Standard", "seed": 2})
    assert result.success
    assert not shown(result, "global_codebook")
    assert not shown(result, "labels")
    assert "split_inertia" in {check.check_name for check in result.get_asset_check_evaluations()}
    assert result.asset_observations_for_node("global_codebook")[0].metadata["candidate/k"].value == 5
    after, name = outputs(site.folder), "models/candidates/k5_standard_seed2.npz"
    assert after == before | {name: after[name]}
    assert np.shape(Codebook.load(site.out / name).centroids) == (5, 39)
    assert site.pending() == []


@pytest.mark.parametrize(
    ("config", "message"),
    [({"k": 0}, "k is 0"), ({"effort": "../x"}, "effort is"), ({"k": 5, "fresh": True}, "Ask for one of them")],
)
def test_a_bad_candidate_cancels_its_run_and_so_turns_nothing_red(tmp_path, materialize, instance, config, message):
    result = materialize(Site(tmp_path).run(), "global_codebook", config=config)
    assert instance.get_run_by_id(result.run_id).status == dg.DagsterRunStatus.CANCELED
    assert any(message in entry.user_message for entry in instance.all_logs(result.run_id))
