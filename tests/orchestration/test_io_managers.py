import dagster as dg
import joblib
import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

import kmassets
from kmassets import JoblibIOManager, NpyIOManager, PtIOManager
from tests.project.site import Site

ROWS = np.arange(12.0).reshape(4, 3)
KEYS = ["a", "../b", "c d"]
KINDS = {
    "npy": (NpyIOManager, lambda n: ROWS + n, np.load, lambda value: value),
    "pt": (PtIOManager, lambda n: {"w": torch.tensor(ROWS + n)}, torch.load, lambda value: value["w"].numpy()),
    "joblib": (
        JoblibIOManager,
        lambda n: KMeans(4, init=ROWS + n).fit(ROWS + n),
        joblib.load,
        lambda m: m.cluster_centers_,
    ),
}


@pytest.mark.parametrize("suffix", KINDS)
def test_a_users_values(tmp_path, suffix):
    manager, make, load, rows_of = KINDS[suffix]
    partitions, given = dg.StaticPartitionsDefinition(KEYS), {}

    @dg.asset(key_prefix="my")
    def whole():
        return make(9)

    @dg.asset(partitions_def=partitions)
    def parts(context):
        values = {key: make(KEYS.index(key)) for key in context.partition_keys}
        return values if len(values) > 1 else values[context.partition_key]

    @dg.asset(ins={"whole": dg.AssetIn(["my", "whole"])})
    def user(whole, parts) -> None:
        given.update(parts, whole=whole)

    assets, resources = [whole, parts, user], {"io_manager": manager(base_dir=str(tmp_path / "store"))}
    dg.materialize(assets, selection=[parts], partition_key="a", resources=resources)
    tags = {"dagster/asset_partition_range_start": KEYS[1], "dagster/asset_partition_range_end": KEYS[2]}
    dg.materialize(assets, resources=resources, tags=tags)
    for key, added in zip([*KEYS, "whole"], [0, 1, 2, 9], strict=True):
        np.testing.assert_allclose(rows_of(given[key]), ROWS + added)
    assert suffix == "pt" or isinstance(rows_of(given["whole"]), np.memmap)
    np.testing.assert_allclose(rows_of(load(tmp_path / f"store/my/whole.{suffix}")), ROWS + 9)
    assert len(list((tmp_path / "store/parts").iterdir())) == 3
    loaded = dg.Definitions(assets, resources=resources).load_asset_value("parts", partition_key="../b")
    np.testing.assert_allclose(rows_of(loaded), ROWS + 1)


@pytest.mark.parametrize(
    ("suffix", "bad"), [("npy", np.array([{}])), ("npy", "text"), ("pt", torch.nn.Linear(1, 1)), ("joblib", lambda: 0)]
)
def test_a_value_that_cannot_be_stored_leaves_the_old_one(tmp_path, suffix, bad):
    manager, make, load, rows_of = KINDS[suffix]
    values, resources = [make(0), bad], {"io_manager": manager(base_dir=str(tmp_path))}
    own = dg.asset(lambda: values.pop(0), name="own")
    assert [dg.materialize([own], resources=resources, raise_on_error=False).success for _ in "12"] == [True, False]
    (file,) = tmp_path.iterdir()
    np.testing.assert_allclose(rows_of(load(file)), ROWS)


def test_every_asset_loads_both_ways(tmp_path):
    site, given = Site(tmp_path, speakers={"k": 4}).run(), {}
    ours = kmassets.build_definitions(tmp_path)
    names = [key.path[0] for key in ours.resolve_asset_graph().materializable_asset_keys]

    @dg.asset(ins={name: dg.AssetIn(name) for name in names})
    def user(**values) -> None:
        given.update(values)

    job = dg.Definitions.merge(ours, dg.Definitions([user])).resolve_implicit_global_asset_job_def()
    job.execute_in_process(asset_selection=[user.key])
    assert len(names) == 10
    for values in given, {name: ours.load_asset_value(name) for name in names}:
        assert len(values["utterances"]["train"].corpus.utterances) == 24
        frames = np.concatenate([rows for _, rows in values["feature_shards"]["train"]])
        np.testing.assert_allclose(values["cmvn_stats"].mean, frames.mean(axis=0, dtype=float), atol=1e-6)
        assert [row.tolist() for _, row in values["labels"]["valid"]] == site.labels("valid")
        assert values["global_codebook"].label(frames).tolist() == np.concatenate(site.labels("train")).tolist()
        assert (values["merged_labels"].path / "train.km").read_text() == (site.out / "labels/train.km").read_text()
        assert values["report"].paths == [site.out / "report.html"]
        assert sorted(values["speaker_codebooks"].content) == ["a", "b", "c"]
        assert len(values["speaker_labels"]["valid"]) == len(values["merged_speaker_labels"]["valid"]) == 2
    assert len(ours.load_asset_value("labels", partition_key="train_1_2")["train"]) == 12
    site.set(codebook={"k": 5})
    with pytest.raises(dg.Failure, match=r"^global_codebook is missing or out of date: k changed from 12 to 5"):
        ours.load_asset_value("merged_labels")
