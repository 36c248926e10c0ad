"""One codebook for several inputs. A single centroid is the mean of what was drawn, so it shows the true shares."""

import re
from pathlib import Path

import numpy as np
import pytest

import kmassets as km
from tests.corpora import write_audio, write_per_file, write_shards, write_voices


def marked(column, lengths):
    """Utterances whose frames are 1 in that column alone."""
    return [np.tile(np.eye(3, dtype=np.float32)[column], (length, 1)) for length in lengths]


@pytest.fixture
def sizes(kmassets):  # noqa: ARG001
    rng = np.random.default_rng(0)
    lengths = [20_000], rng.integers(1, 12, 300), rng.integers(0, 50, 9)
    write_shards("a", marked(0, lengths[0]))  # One long recording.
    write_per_file("b", {"ann": marked(1, lengths[1])})
    write_shards("c", marked(2, lengths[2]), nshard=2)
    return np.array([sum(own) for own in lengths])


@pytest.mark.parametrize("balance", [0, 0.3, 0.7, 1])
def test_each_input_gives_its_frames_to_that_power(kmassets, sizes, balance):
    said = kmassets("fit", "a", "b", "c", "-k", 1, "--passes", 1, "--balance", balance, "-o", "km.npy")
    (drawn,) = np.load("km.npy")
    np.testing.assert_allclose(drawn, sizes**balance / (sizes**balance).sum(), rtol=0.01)
    shown = re.findall(r"  (\w): (.*)% of the fit, from (.*)% of the frames", said)
    assert [name for name, _, _ in shown] == ["a", "b", "c"]
    np.testing.assert_allclose(np.array(shown)[:, 1:].astype(float).T / 100, [drawn, sizes / sizes.sum()], atol=6e-4)


def test_a_sampled_fit_keeps_the_shares(sizes):
    for name, column, count in ("a", 0, 3_000_000), ("b", 1, 900_000):
        np.save(f"{name}.npy", marked(column, [count])[0].astype(np.float16))
    codebook = km.fit(["a.npy", "b.npy", "c"], 1, balance=0.5, effort="quick")
    wanted = np.sqrt([3_000_000, 900_000, sizes[2]])
    np.testing.assert_allclose(codebook.centroids[0], wanted / wanted.sum(), atol=0.01)


def test_audio_is_repeatable_and_one_input_is_as_ever(kmassets):
    write_voices("many")
    write_audio("few/only.wav", 1, seed=5, rate=8000)
    fit = {"k": 5, "effort": "quick", "balance": 0.5, "apply": "global"}
    first = km.fit(["many", "few"], **fit, threads=1)
    assert km.fit(("many", Path("few")), **fit, threads=2, shards=3, memory="400MB").id == first.id
    assert km.fit(["many", "few"], **fit | {"balance": 0}).id != first.id
    assert km.fit(["many"], **fit).id == km.fit("many", **fit | {"balance": None}).id

    kmassets("features", "many", "-o", "stored")
    command = "fit", "stored", "few", "-k", 5, "--balance", 0, "-o", "km.npz"
    assert len(re.findall(r": (?:50|49)\.\d% of the fit", kmassets(*command))) == 2
    assert "Up to date" in kmassets(*command)
    Path("few/bad.wav").write_text("no audio")
    assert "bad.wav" in kmassets(*command, fails=True)
    assert "Skipped 1 bad input" in kmassets(*command, "--skip-bad")


@pytest.mark.usefixtures("sizes")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a ./a", "is given twice"),
        ("a b --balance 1.5", "out of range"),
        ("a b --balance nan", "out of range"),
        ("a wide.npy", "4 columns, and those of a have 3"),
        ("a audio", "has frames of mfcc"),
        ("a empty", "empty"),
        ("a b --per-speaker", "goes with one input"),
        ("a b --apply speaker", "goes with one input"),
    ],
)
def test_refusals(kmassets, arguments, cause):
    np.save("wide.npy", np.ones((9, 4)))
    write_audio("audio/a.wav")
    write_shards("empty", marked(0, [0]))
    assert cause in kmassets("fit", *arguments.split(), "-k", 1, "-o", "km.npz", fails=True)
    assert not Path("km.npz").exists()


def test_a_project(kmassets, sizes):
    def settings(splits):
        Path("kmassets.toml").write_text(
            '[splits]\ntrain = "a"\nb = "b"\nc = "c/train_0_2.npy"\n'
            f"[codebook]\nk = 1\npasses = 1\nbalance = 0.5\nsplits = {splits}\n"
        )

    settings(["train", "b"])
    assert re.search(r"  b: .*% of the fit", kmassets("run"))
    wanted = np.sqrt(sizes * [1, 1, 0])
    np.testing.assert_allclose(km.Project().codebook.centroids[0], wanted / wanted.sum(), rtol=0.01)
    assert km.Project().pending() == []
    write_per_file("b", {"bo": marked(1, [50] * 400)})
    assert "so it replaced" in "".join(km.Project().run().summary())
    settings(["train", "nothing"])
    assert "codebook.splits has 'nothing'" in kmassets("run", fails=True)
