from pathlib import Path

import numpy as np

from kmassets import Subwords
from tests.corpora import utterances, write_shards


def test_another_machine_uses_and_renews_the_subwords_at_an_address(kmassets, bucket, new_machine):
    matrices = utterances()
    np.save("km.npy", matrices[0][:5])
    write_shards("feat", matrices[:9])
    write_shards("feat", matrices[9:], split="valid")
    for output in bucket / "lab", "here":
        for options in ("--subwords", 30), ("--split", "valid", "--form", "jsonl"), ("--subwords", 20):
            new_machine()
            kmassets("label", "feat", "--model", "km.npy", "-o", output, "--trust", *options)
    for name in "subwords.model", "train.tokens", "valid.tokens", "jsonl/valid.jsonl":
        assert bucket.get(f"lab/{name}") == Path("here", name).read_bytes()
    assert len(Subwords.load(bucket / "lab/subwords.model")) == 20
