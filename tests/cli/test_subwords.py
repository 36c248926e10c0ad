import json
import sys
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from pyarrow import parquet

import kmassets as km
from tests.corpora import read_lines, utterances, write_per_file, write_shards
from tests.project.site import Site


@pytest.fixture
def label(kmassets):
    """Labels the split of its first argument."""
    matrices = utterances(30)
    write_per_file("train", {"ann": matrices[:12], "話": matrices[12:24]})
    write_per_file("valid", {"cy": matrices[24:]})
    np.save("km.npy", np.concatenate([matrices[0][:5], np.full((1, 6), 99, np.float32)]))

    def label(split, *options, model="km.npy", output="lab", **how):
        return kmassets("label", split, "--split", split, "--model", model, "-o", output, "--trust", *options, **how)

    return label


def assert_tokens_match(folder, split, stream=""):
    """By SentencePiece itself, on the text of ESPnet's recipe."""
    theirs = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/subwords{stream}.model")
    lines = read_lines(f"{folder}/{split}{stream}.km")
    expected = theirs.encode(["".join(chr(0x4E00 + unit) for unit, _ in groupby(line)) for line in lines])
    assert [list(line) for line in read_lines(f"{folder}/{split}{stream}.tokens")] == expected
    return expected


def times(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).rglob("*.*") if ".kmassets" not in path.parts}


def changed(before, folder="lab"):
    return {name for name, time in times(folder).items() if before.get(name) != time}


def test_tables_hold_each_splits_units_and_tokens(label, kmassets):
    assert "from a vocabulary of 30." in label("train", "--subwords", 30, "--form", "jsonl", "--form", "parquet")
    label("valid", "--form", "parquet", "--rate", 50)
    for split, speakers in ("train", {"ann", "話"}), ("valid", {"cy"}):
        rows = parquet.read_table(f"lab/parquet/{split}.parquet").to_pylist()
        assert [row["tokens"] for row in rows] == assert_tokens_match("lab", split)
        assert [row["id"] for row in rows] == Path(f"lab/{split}.ids").read_text("utf-8").splitlines()
        assert {row["speaker"] for row in rows} == speakers
        for row, line in zip(rows, read_lines(f"lab/{split}.km"), strict=True):
            np.testing.assert_array_equal(np.repeat(row["units"], row["durations"]), line)
    rows_of_json = list(map(json.loads, Path("lab/jsonl/train.jsonl").read_text().splitlines()))
    assert rows_of_json == parquet.read_table("lab/parquet/train.parquet").to_pylist()
    seconds = sum(sum(row["durations"]) for row in rows) / 50
    figures = km.evaluate("lab/valid.km").figures
    assert figures["tokens_a_second"] == pytest.approx(sum(len(row["tokens"]) for row in rows) / seconds)
    assert "Token rate" in kmassets("evaluate", "lab/valid.km")
    Path("lab/valid.tokens").write_text("5\n")
    assert "tokens" not in km.evaluate("lab/valid.km").figures


def test_only_what_changed_is_redone_and_all_that_changed_is(label):
    label("valid", "--form", "jsonl")
    label("train", "--subwords", 30)
    assert_tokens_match("lab", "valid")
    before = times("lab")
    label("train")
    label("valid", "--subwords", 30)
    assert changed(before) == set()
    label("train", "--form", "parquet")
    assert changed(before) == {"train.parquet", "train.tokens"}
    before = times("lab")
    label("train", "--subwords", 20)
    assert changed(before) == {"subwords.model", "train.tokens", "train.parquet", "valid.tokens", "valid.jsonl"}
    model = Path("lab/subwords.model").read_bytes()
    np.save("train/ann/new.npy", np.tile(np.load("km.npy")[4:], (200, 1)))
    label("train")
    assert Path("lab/subwords.model").read_bytes() != model
    assert (
        json.loads(Path("lab/jsonl/valid.jsonl").read_text().splitlines()[0])["tokens"]
        == (assert_tokens_match("lab", "valid")[0])
    )
    Path("lab/subwords.model").unlink()
    label("train")
    assert not list(Path("lab").glob("*.tokens"))
    assert "tokens" not in Path("lab/jsonl/valid.jsonl").read_text()


def test_tokens_never_outlive_their_codebook_or_their_model(label):
    label("train", "--subwords", 30, "--form", "jsonl")
    label("valid")
    Path("lab/valid_0_1.km").unlink()
    label("train", "--subwords", 20)
    assert not Path("lab/valid.tokens").exists()
    np.save("other.npy", np.load("km.npy")[::-1])
    label("valid", "--replace", model="other.npy")
    assert not {"subwords.model", "train.tokens", "train.jsonl", "valid.tokens"} & times("lab").keys()


def test_the_model_is_the_same_whatever_the_machine_and_shards(label):
    label("train", "--subwords", 30)
    label("train", "--subwords", 30, "--shards", 3, "--threads", 1, "--memory", "100MB", output="other")
    assert Path("other/subwords.model").read_bytes() == Path("lab/subwords.model").read_bytes()


def test_refusals_come_before_any_labelling(label, monkeypatch):
    assert "from 9 to" in label("train", "--subwords", 8, fails=True)
    assert "from 9 to" in label("train", "--subwords", 0, fails=True)
    assert "First label train" in label("valid", "--subwords", 30, fails=True)
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    assert "needs the subwords extra" in label("train", "--subwords", 30, fails=True)
    assert not list(Path().glob("lab/*.km"))


def test_a_budget_that_is_too_small_names_one_that_is_enough(kmassets):
    write_shards("feat", [np.random.default_rng(0).random((300_000, 1), np.float32), np.empty((0, 1), np.float32)])
    np.save("km.npy", np.linspace(0, 1, 9, dtype=np.float32)[:, None])
    command = "label", "feat", "--model", "km.npy", "-o", "lab", "--trust", "--subwords", 20, "--form", "jsonl"
    enough = kmassets(*command, "--memory", "100MB", fails=True).split("Give at least ")[1].split(".")[0]
    kmassets(*command, "--memory", enough)
    assert_tokens_match("lab", "train")
    last = json.loads(Path("lab/jsonl/train.jsonl").read_text().splitlines()[1])
    assert last == {"id": "1", "speaker": "", "units": [], "durations": [], "tokens": []}


def test_each_stream_has_its_own_subwords_and_columns(label, kmassets):
    kmassets("fit", "train", "-k", 4, "--residual", 2, "-o", "steps.npz")
    label("valid", "--form", "parquet", "--form", "asr2", model="steps.npz")
    label("train", "--subwords", 20, model="steps.npz")
    table = parquet.read_table("lab/parquet/valid.parquet").to_pydict()
    for stream in "r0", "r1":
        tokens = assert_tokens_match("lab", "valid", f".{stream}")
        assert table[f"tokens_{stream}"] == tokens
        frames = map(np.repeat, table[f"units_{stream}"], table[f"durations_{stream}"])
        assert list(map(list, frames)) == list(map(list, read_lines(f"lab/valid.{stream}.km")))
        assert km.evaluate(f"lab/valid.{stream}.km").figures["tokens"] == sum(map(len, tokens))
        assert Path(f"lab/asr2/valid.{stream}/text.rm.km4").exists()
    assert table["tokens_r0"] != table["tokens_r1"]


def test_a_project_keeps_subwords_with_each_label_set(tmp_path):
    site = Site(tmp_path / "p", 2, labels={"subwords": 40, "forms": ["parquet", "slamkit"]}).run()
    (first,) = site.out.glob("label_sets/[!.]*")
    tokens = assert_tokens_match(first, "valid")
    assert parquet.read_table(first / "parquet/valid.parquet")["tokens"].to_pylist() == tokens
    assert km.evaluate(first / "valid.km").figures["tokens"] == sum(map(len, tokens))
    before = times(site.out / "labels")
    assert "subwords changed from 40 to 30" in site.set(labels={"subwords": 30}).pending()[0]
    site.run()
    redone = {"subwords.model", "train.tokens", "valid.tokens", "train.parquet", "valid.parquet"}
    assert changed(before, site.out / "labels") == redone
    assert assert_tokens_match(site.out / "labels", "valid") != assert_tokens_match(first, "valid")
    pace = km.evaluate(site.out / "labels/valid.km").figures["tokens_a_second"]
    assert f">{pace:.1f}<" in (site.out / "report.html").read_text("utf-8").split("Tokens a second")[1][:200]
    site.set(labels={"subwords": None}).run()
    assert not {"subwords.model", "train.tokens", "valid.tokens"} & times(site.out / "labels").keys()
