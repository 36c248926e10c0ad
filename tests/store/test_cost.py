"""Work costs what its own utterances cost."""

import builtins
import io
import os
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import kmassets as km
from benchmarks.toy_project import write_tones
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.store import stamps
from tests.corpora import utterances, write_shards
from tests.project.site import Site


@contextmanager
def looks_under(folder):
    """How often each path there is looked at, opened or listed."""
    paths = Counter()

    def counting(real):
        def call(path, *given, **named):
            if str(path).startswith(str(folder)):
                paths[str(path)] += 1
            return real(path, *given, **named)

        return call

    with (
        mock.patch.multiple(os, **{name: counting(getattr(os, name)) for name in ("stat", "open", "scandir")}),
        mock.patch.object(io, "open", counting(io.open)),
        mock.patch.object(builtins, "open", counting(open)),
    ):
        yield paths


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("listed", [True, False])
def test_a_ranks_looks_do_not_follow_the_corpus(tmp_path, listed, store):
    def looks(shards):
        folder = tmp_path / str(shards)
        write_tones(folder / "train", "a", range(2 * shards), seconds=0.1)
        (folder / "list.tsv").write_text(f"{folder}/train\n" + "".join(f"a/a-{n:03}.wav\n" for n in range(2 * shards)))
        site = Site(folder, 0, splits={"train": "list.tsv" if listed else "train"}, codebook={"k": 3})
        project = km.Project(site.set(features={"front_end": "mfcc", "shards": shards, "store": store}).folder)
        project.run(rank=0)
        with looks_under(folder) as features:
            project.run(rank=1)
        project.run(fit_only=True)
        project.run(rank=0)
        with looks_under(folder) as labels:
            project.run(rank=1)
        assert (site.out / "labels" / f"train_1_{shards}.km").exists()
        assert {Path(path).name for path in features | labels if path.endswith(".wav")} == {"a-002.wav", "a-003.wav"}
        return features.total(), labels.total()

    assert looks(3) == looks(20)


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("number", [0, 13, 14, 29])
def test_removing_an_utterance_rewrites_only_its_rank(tmp_path, store, number):
    site = Site(tmp_path / "p", 0, splits={"train": "train"}, codebook={"k": 3, "margin": 0.9})
    write_tones(site.folder / "train", "a", range(30), seconds=0.1)
    before = site.set(features={"shards": 5, "store": store}).run().times("*/train_*")
    (site.folder / "train" / "a" / f"a-{number:03}.wav").unlink()
    after = site.run().times("*/train_*")
    assert {path.stem for path in after if after[path] != before[path]} == {f"train_{number // 6}_5"}


@pytest.mark.parametrize("store", [True, False])
def test_a_rank_runs_alone_after_the_shard_count_has_changed(tmp_path, store):
    site = Site(tmp_path / "p", 4, features={"store": store}).run()
    labels = site.labels("train")
    km.Project(site.set(features={"shards": 6}).folder).run(rank=4)
    assert site.run().labels("train") == labels


def test_a_fit_on_stored_shards_hashes_no_frame(tmp_path, monkeypatch):
    write_shards(tmp_path / "p" / "feat", utterances(), 2)
    site = Site(tmp_path / "p", 0, splits={"train": {"features": "feat"}}).run()
    hashed, real = [], stamps.hash_file
    monkeypatch.setattr(stamps, "hash_file", lambda path, *more: (hashed.append(Path(path)), real(path, *more))[1])
    monkeypatch.setattr(StackedShard, "keys", None)
    km.Project(site.set(codebook={"k": 5}).folder).run(fit_only=True)
    assert site.choice["k"] == 5
    assert not [path for path in hashed if path.parent.name == "feat"]


@pytest.mark.parametrize("command", ["cmvn", "fit -k 4 --passes 1 --to npz", "label --model km.npy"])
def test_large_files_for_each_utterance_stay_within_the_budget(kmassets, command):
    budget, rows = 100_000_000, np.random.default_rng(0).random((1000, 256), np.float32)
    np.save("km.npy", rows[:4])
    for folder, copies in (("small", 1), ("large", 60)):
        Path(folder).mkdir()
        np.save("frames.npy", np.tile(rows, (copies, 1)))
        for number in range(3):
            os.link("frames.npy", f"{folder}/{number}.npy")
        Path("frames.npy").unlink()
    options = "--memory", budget, "--threads", 2
    kmassets(*command.split(), "small", "-o", "warm", *options)
    tracemalloc.start()
    try:
        assert "180,000" in kmassets(*command.split(), "large", "-o", "out", *options)
        assert tracemalloc.get_traced_memory()[1] < budget
    finally:
        tracemalloc.stop()
        list(map(Path.unlink, Path("large").iterdir()))
