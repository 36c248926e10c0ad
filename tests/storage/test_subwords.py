from pathlib import Path

import numpy as np
import pytest

from kmassets import Subwords
from kmassets.formats.labels.subwords import learn
from kmassets.store import remote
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
    (earlier,) = (key for key in bucket.keys("lab/.kmassets/replaced/") if key.endswith("/subwords.model"))
    assert len(Subwords.load(bucket / earlier)) == 30
    bucket.put("lab/subwords.model", learn([], 5, 8))
    assert len(Subwords.load(bucket / "lab/subwords.model")) == 8


@pytest.mark.parametrize(
    ("theirs", "is_kept"), [(("km.npy", "--subwords", 20), True), (("other.npy", "--replace"), False)]
)
def test_nothing_is_published_beside_what_has_replaced_its_basis(theirs, is_kept, kmassets, bucket, monkeypatch):
    def label(*arguments, output=bucket / "lab", **more):
        return kmassets("label", "feat", "-o", output, "--trust", "--model", *arguments, **more)

    def overtaken(mirror, *arguments, **more):
        patch.undo()
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("KMASSETS_WORK", "elsewhere")
            label(*theirs)
        mirror.push(*arguments, **more)

    matrices = utterances()
    np.save("km.npy", matrices[0][:5])
    np.save("other.npy", matrices[0][1:6])
    write_shards("feat", matrices[:9])
    write_shards("feat", matrices[9:], split="valid")
    label("km.npy", "--subwords", 30)
    with monkeypatch.context() as patch:
        patch.setattr(remote._Mirror, "push", overtaken)  # noqa: SLF001
        assert "another run has meanwhile" in label("km.npy", "--split", "valid", fails=True)
    label(*theirs)  # It publishes whatever this machine has finished.
    assert bool(bucket.keys("lab/valid")) == is_kept
    label(theirs[0], "--split", "valid")
    label(*theirs, output="here")
    label(theirs[0], "--split", "valid", output="here")
    assert bucket.visible("lab") == {path.name: path.read_bytes() for path in Path("here").glob("[!.]*")}
