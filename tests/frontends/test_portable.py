"""An encoder is known by its weights: nothing is refused or redone when only their place or their form changes."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.toy_project import write_tones
from kmassets.core.errors import InputError
from kmassets.formats.codebooks import CODEBOOK_FORMATS
from kmassets.frontends import describe
from kmassets.frontends.kinds import difference
from kmassets.stages.codebooks import load_codebook
from tests.frontends.checkpoints import fairseq_checkpoint
from tests.frontends.test_encoder import edit_json, save_model
from tests.project.site import Site
from tests.store.conftest import decoded  # noqa: F401

COMMIT = "a" * 40
SNAPSHOT = f"cache/models--me--model/snapshots/{COMMIT}"
PLACES = ["me/model", "./copy", "./bin", "./bin/tuned.safetensors", "./fairseq.pt"]


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    """One model in `folder` and in each of PLACES, with no network, and another in `other`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = save_model("folder", "hubert_large")
    for copy in "copy", SNAPSHOT, "other":
        shutil.copytree("folder", copy)
    Path(SNAPSHOT).parents[1].joinpath("refs").mkdir()
    Path(SNAPSHOT).parents[1].joinpath("refs/main").write_text(COMMIT)
    model.config.save_pretrained("bin")
    weights = model.state_dict()
    torch.save(
        {name: own.mT.contiguous().mT if own.ndim > 1 else own for name, own in weights.items()},
        "bin/pytorch_model.bin",
    )
    save_file({name: own.double() for name, own in weights.items()}, "bin/tuned.safetensors")
    torch.save(fairseq_checkpoint(model, normalize=True), "fairseq.pt")
    name = "encoder.layers.1.final_layer_norm.bias"
    save_file(weights | {name: weights[name] + 1e-3}, "other/model.safetensors")
    write_tones(tmp_path / "audio", "ab", range(2))


def label(kmassets, output, *arguments, **more):
    return kmassets("label", "audio", "--model", "km.npz", "-o", output, *arguments, **more)


def as_released(path):
    codebook = load_codebook(Path(path))
    options = {key: own for key, own in codebook.kind.options.items() if key not in {"weights", "pad"}}
    CODEBOOK_FORMATS["npz"].write(Path(path), replace(codebook, kind=replace(codebook.kind, options=options)))


def test_a_codebook_takes_its_weights_in_any_form_and_no_others(kmassets, decoded):  # noqa: F811
    kmassets("fit", "audio", "-k", 8, "-o", "km.npz", "--front-end", "hf:folder:2", "--option", "pad=40")
    label(kmassets, "labels")
    shutil.rmtree("folder")
    assert "--front-end hf:PLACE:2" in label(kmassets, "new", fails=True)
    for number, place in enumerate(PLACES):
        decoded.clear()
        label(kmassets, "labels", "--front-end", f"hf:{place}:2")
        assert decoded == []
        label(kmassets, number, "--front-end", f"hf:{place}:2")
        assert Path(f"{number}/train.km").read_bytes() == Path("labels/train.km").read_bytes()
    assert label(kmassets, "new", "--front-end", "hf:other:2", fails=True).count("(weights ") == 2
    assert "pad = 40" in label(kmassets, "new", "--front-end", "hf:copy:2", "--option", "pad=0", fails=True)
    assert "copy:1" in label(kmassets, "new", "--front-end", "hf:copy:1", fails=True)
    Path("other").rename("folder")
    assert "other weights" in label(kmassets, "new", fails=True)


def test_any_cached_commit_will_do_that_has_the_weights(kmassets):
    kmassets("fit", "audio", "-k", 8, "-o", "km.npz", "--front-end", "hf:me/model:2")
    Path(SNAPSHOT).rename(Path(SNAPSHOT).with_name("b" * 40))
    Path(SNAPSHOT).parents[1].joinpath("refs/main").write_text("b" * 40)
    label(kmassets, "labels")
    Path(SNAPSHOT).with_name("b" * 40).rename(SNAPSHOT)
    Path(SNAPSHOT, "model.safetensors").unlink()
    assert "--front-end hf:PLACE:2" in label(kmassets, "new", fails=True)
    label(kmassets, "new", "--front-end", "hf:copy:2")


def test_the_design_is_part_of_the_weights():
    edit_json(Path("copy/config.json"), hidden_dropout=0.3, transformers_version="4.10")
    assert difference(describe("hf:folder:2"), describe("hf:copy:2")) is None
    edit_json(Path("copy/config.json"), num_attention_heads=2)
    assert difference(describe("hf:folder:2"), describe("hf:copy:2"))


@pytest.mark.parametrize("kept_from", [0, 2**24])
def test_one_changed_value_makes_other_weights(kept_from, monkeypatch, tmp_path):
    monkeypatch.setenv("KMASSETS_WORK", str(tmp_path / "work"))
    monkeypatch.setattr("kmassets.core.file_cache.KEPT_FROM_BYTES", kept_from)
    original, file = describe("hf:copy:2"), Path("copy/model.safetensors")
    with monkeypatch.context() as patch:
        if not kept_from:
            patch.delattr("kmassets.frontends.encoder.identity._hash")
        assert describe("hf:copy:2") == original
    weights, before = load_file("folder/model.safetensors"), file.stat()
    next(own for name, own in weights.items() if name.endswith("0.attention.v_proj.weight"))[6, 5] += 1e-3
    save_file(weights, file, {"format": "pt"})
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert "weights" in difference(original, describe("hf:copy:2"))[0]


def test_fine_tuning_that_is_not_merged_is_refused():
    Path("copy/adapter_config.json").write_text("{}")
    lora = {"encoder.layers.0.attention.q_proj.lora_A": torch.ones(2, 32)}
    save_file(load_file("folder/model.safetensors") | lora, "other/model.safetensors")
    for name in "copy", "other":
        with pytest.raises(InputError, match="merge_and_unload"):
            describe(f"hf:{name}:2")


def test_a_projection_counts_only_where_it_is_used():
    for name, value in ("a.pt", 0.0), ("b.pt", 1.0):
        content = torch.load("fairseq.pt")
        content["model"] |= {"final_proj.weight": torch.full((4, 32), value), "final_proj.bias": torch.ones(4)}
        torch.save(content, name)
    plain, projected = ([describe(f"hf:{n}.pt:2", {"final_proj": own}) for n in "ab"] for own in (False, True))
    assert difference(*plain) is None
    assert "weights" in difference(*projected)[0]
    assert difference(plain[0], projected[0]) == ("final_proj = False", "final_proj = True")


def test_features_stay_and_grow_across_forms(kmassets, decoded):  # noqa: F811
    extract = "features", "audio", "-o", "feat", "--shards", 2, "--front-end"
    kmassets(*extract, "hf:folder:2")
    kmassets("fit", "feat", "-k", 8, "-o", "km.npz")
    shutil.rmtree("folder")
    for number, place in enumerate(PLACES):
        write_tones(Path("audio"), "b", [10 + number])
        decoded.clear()
        kmassets(*extract, f"hf:{place}:2")
        assert decoded == [f"b/b-01{number}"]
        kmassets("label", "feat", "--model", "km.npz", "-o", "labels")
    assert "another kind" in kmassets(*extract, "hf:other:2", fails=True)


@pytest.mark.parametrize("store", [True, False])
def test_a_project_follows_its_weights(store, tmp_path, decoded):  # noqa: F811
    features = {"front_end": "hf:me/model:2", "store": store}
    site = Site(tmp_path / "p", 2, features=features, speakers={"k": 2}, codebook={"margin": 0.9}).run()
    before = site.times("labels/*.km"), site.choice["codebook"]
    for path in site.out.glob("**/.kmassets/*.json"):  # As they were before weights had names.
        receipt = json.loads(path.read_text())
        for own in receipt["settings"], (receipt["facts"].get("kind") or {}).get("options", {}):
            for key in "layer", "weights", "pad", "option weights", "option pad":
                own.pop(key, None)
        path.write_text(json.dumps(receipt))
    assert site.pending() == []
    decoded.clear()
    site.set(features={"front_end": "hf:../fairseq.pt:2"}).run()
    assert (site.times("labels/*.km"), site.choice["codebook"], decoded) == (*before, [])
    assert load_codebook(site.out / "models/codebook.npz").kind.front_end == f"hf:{tmp_path / 'fairseq.pt'}:2"
    shutil.rmtree("cache")
    site.set(features={"front_end": "hf:../bin:2"}).run()
    assert (site.times("labels/*.km"), decoded) == (before[0], [])
    write_tones(site.folder / "train", "a", [50])
    assert (site.run().choice["decision"], site.choice["codebook"]) == ("kept", before[1])
    assert site.set(features={"front_end": "hf:../other:2"}).run().choice["codebook"] != before[1]


def test_a_project_says_where_the_encoder_of_a_given_codebook_is(kmassets, tmp_path):
    kmassets("fit", "audio", "-k", 8, "-o", "km.npz", "--front-end", "hf:folder:2", "--option", "pad=40")
    label(kmassets, "labels")
    shutil.rmtree("folder")
    site = Site(tmp_path / "p", 0, splits={"train": "../audio"}, codebook={"use": "../km.npz"})
    assert "hf:PLACE:2" in kmassets("run", "p", fails=True)
    site.set(features={"front_end": "hf:../fairseq.pt:2"}).run()
    assert (site.out / "labels/train.km").read_bytes() == Path("labels/train.km").read_bytes()


@pytest.mark.parametrize(("first", "files"), [("folder", "folder"), ("me/model", "cache")])
def test_a_codebook_of_the_release_has_only_a_revision(first, files, kmassets):
    kmassets("fit", "audio", "-k", 8, "-o", "km.npz", "--front-end", f"hf:{first}:2")
    as_released("km.npz")
    label(kmassets, "labels")
    label(kmassets, "labels", "--front-end", "hf:fairseq.pt:2")
    assert "pad = 0" in label(kmassets, "new", "--option", "pad=40", fails=True)
    assert "(revision " in label(kmassets, "new", "--front-end", "hf:other:2", fails=True)
    shutil.rmtree(files)
    assert "--front-end hf:PLACE:2" in label(kmassets, "new", fails=True)
    Path("copy/.cache/huggingface/download").mkdir(parents=True)
    Path("copy/.cache/huggingface/download/model.safetensors.metadata").write_text(f"{COMMIT}\netag\n1.0\n")
    label(kmassets, "new", "--front-end", "hf:copy:2")
    assert Path("new/train.km").read_bytes() == Path("labels/train.km").read_bytes()
