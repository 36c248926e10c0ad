"""Private memory follows the budget, not the corpus."""

import tracemalloc

import numpy as np
import pytest

from tests.corpora import write_shards

BUDGET = 100_000_000


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Bytes that would take four times the budget as float32, and a few of them to compile the kernels on."""
    folder = tmp_path_factory.mktemp("memory")
    rows = np.random.default_rng(0).integers(256, size=(1000, 250), dtype=np.uint8)
    write_shards(folder / "small", [rows])
    write_shards(folder / "large", [rows] * 400)
    np.save(folder / "km.npy", rows[:8].astype(np.float32))
    yield folder
    (folder / "large" / "train_0_1.npy").unlink()


@pytest.mark.parametrize("command", ["cmvn", "fit -k 8 --passes 1 --apply global --to npz", "label --model KM"])
def test_a_corpus_larger_than_the_budget(kmassets, corpus, command):
    words = [corpus / "km.npy" if word == "KM" else word for word in command.split()]
    options = "--memory", BUDGET, "--threads", 2
    kmassets(*words, corpus / "small", "-o", "warm", *options)
    tracemalloc.start()
    try:
        assert "400,000" in kmassets(*words, corpus / "large", "-o", "out", *options)
        assert tracemalloc.get_traced_memory()[1] < BUDGET
    finally:
        tracemalloc.stop()
