import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.backends.cpu.moments import Accumulator
from kmassets.core.errors import InputError
from kmassets.corpus.shards import audio
from kmassets.execution.executor import Executor
from tests.corpora import (
    read_shards,
    utterances,
    visible_files,
    write_audio,
    write_per_file,
    write_shards,
    write_voices,
)


def exact(frames):
    frames = np.asarray(frames, np.longdouble)
    return frames.mean(axis=0).astype(float), frames.var(axis=0).astype(float)


def test_the_files_hold_what_funasr_reads_from_them(kmassets):
    write_voices("audio")
    options = "--front-end", "funasr", "--option", "lfr_m=7", "--option", "lfr_n=6"
    kmassets("features", "audio", "-o", "f", *options)
    kmassets("cmvn", "audio", "-o", "c", *options)
    frames = np.concatenate(read_shards("f")).astype(float)
    sums = json.loads(Path("c/cmvn.json").read_text())
    assert (sums["total_frames"], len(sums["mean_stats"])) == (len(frames), 560)
    np.testing.assert_allclose([sums["mean_stats"], sums["var_stats"]], [frames.sum(0), (frames**2).sum(0)], 1e-12)
    lines = Path("c/am.mvn").read_text().splitlines()
    shift, scale = (np.array(lines[number].split()[3:-1], float) for number in (4, 6))
    normalised = (frames + shift) * scale
    np.testing.assert_allclose([normalised.mean(0), normalised.std(0) - 1], 0, atol=1e-4)  # The text is float32.


def test_bytes_do_not_depend_on_sharding_or_storage(kmassets):
    matrices = utterances(700)
    kmassets("cmvn", write_shards("one", matrices), "-o", "a")
    kmassets("cmvn", write_shards("many", matrices, 13), "-o", "b")
    kmassets("cmvn", write_per_file("files", {"x": matrices}), "-o", "c", "--shards", 5)
    assert visible_files("a") == visible_files("b") == visible_files("c")


def test_each_speaker_keeps_its_name_and_its_own_statistics(kmassets):
    speakers = {name: utterances(3, seed=seed) for seed, name in enumerate(["派蒙", "a b, [c].d", "Ann", "ann"])}
    kmassets("cmvn", write_per_file("files", speakers), "-o", "c", "--per-speaker", "--shards", 3)
    with np.load("c/train.speakers.npz") as table:
        assert sorted(table["speakers"]) == sorted(speakers)
        for name, mean, variance in zip(table["speakers"], table["mean"], table["variance"], strict=True):
            np.testing.assert_allclose([mean, variance], exact(np.concatenate(speakers[name])), 1e-12)


def test_a_constant_column_is_reported_and_exports_stay_finite(kmassets):
    matrices = [np.c_[matrix, np.full(len(matrix), 3, np.float32)] for matrix in utterances()]
    assert "floored: 6" in kmassets("cmvn", write_shards("f", matrices), "-o", "c", "--to", "fairseq", "--to", "wenet")
    assert not any(word in Path("c/am.mvn").read_text().lower() for word in ("nan", "inf"))
    assert np.load("c/gcmvn.npz")["std"].min() > 0


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named_and_earlier_files_stay(kmassets, value):
    matrices = utterances()
    kmassets("cmvn", write_shards("f", matrices, 2), "-o", "c")
    before = visible_files("c")
    matrices[8][3, 1] = value
    error = kmassets("cmvn", write_shards("f", matrices, 2), "-o", "c", fails=True)
    assert "train_1_2.npy: frame 3 of utterance 2" in error
    assert visible_files("c") == before


@given(
    seed=st.integers(0, 99),
    offset=st.sampled_from([0, 1e4, 1e9]),
    outlier=st.sampled_from([0, 1e7]),
    cuts=st.lists(st.integers(0, 30_000), max_size=6),
)
def test_moments_are_precise_and_ignore_how_the_rows_are_cut(seed, offset, outlier, cuts):
    frames = np.random.default_rng(seed).normal(offset + 5, 1e-3, (30_000, 3))
    frames[0] += outlier
    results = []
    for parts in (np.split(frames, sorted(cuts)), [frames]):
        accumulator = Accumulator(3)
        for part in parts:
            accumulator.add(part)
        results.append(np.array([(moments := accumulator.result()).mean, moments.variance]))
        assert moments.count == len(frames)
    assert results[0].tobytes() == results[1].tobytes()
    mean, variance = exact(frames - offset)
    np.testing.assert_allclose(results[0], [mean + offset, variance], 1e-9)


def test_a_hundred_million_frames_lose_no_precision():
    block = np.random.default_rng(0).normal(1e4, 1e-2, (10**6, 1)).astype(np.float32)
    accumulator = Accumulator(1)
    for _ in range(100):
        accumulator.add(block)
    moments = accumulator.result()
    np.testing.assert_allclose([moments.mean, moments.variance], exact(block), 1e-9)


def test_files_asked_for_earlier_are_kept_in_step(kmassets):
    kmassets("cmvn", write_per_file("f", {"a": utterances()}), "-o", "c", "--to", "wenet", "--per-speaker")
    kmassets("cmvn", write_per_file("f", {"b": utterances()}), "-o", "c", "--to", "espnet")
    kmassets("cmvn", "f", "-o", "fresh", "--to", "espnet", "--to", "wenet", "--per-speaker")
    assert visible_files("c") == visible_files("fresh")


@pytest.fixture
def decoded(monkeypatch):
    """The ids of the audio decoded so far. The id ``stop`` acts as Ctrl-C, and ``bad`` proves damaged."""
    ids, extract = [], audio._extract  # noqa: SLF001

    def spy(front_end, utterance, scratch):
        ids.append(utterance.id)
        if "stop" in utterance.id and ids.count(utterance.id) == 1:
            raise KeyboardInterrupt
        if "bad" in utterance.id:
            raise InputError(utterance.path, "is damaged", "Remove it")
        return extract(front_end, utterance, scratch)

    monkeypatch.setattr(audio, "_extract", spy)
    return ids


def test_only_audio_added_at_the_end_is_decoded(kmassets, decoded):
    write_voices("audio", ("ann", "bad", "bo"))
    write_audio("audio/bo/long.wav", 90)  # More than a segment of the accumulator.
    options = "--per-speaker", "--skip-bad"
    kmassets("cmvn", "audio", "-o", "c", *options)
    write_audio("audio/bo/new.wav")
    write_audio("audio/cy/new.wav", seed=1)
    decoded.clear()
    said = kmassets("cmvn", "audio", "-o", "c", "--shards", 3, *options)
    assert "of mfcc: 39 columns over 9,382 frames (9,286 carried over from the last run), 9 utterances" in said
    assert "Skipped 3 bad inputs" in said
    assert "bad/0.wav" in kmassets("cmvn", "audio", "-o", "c", "--to", "fairseq", fails=True)
    kmassets("cmvn", "audio", "-o", "c", "--to", "fairseq", *options)
    assert sorted(decoded) == ["bo/new", "cy/new"]
    kmassets("features", "audio", "-o", "f", "--skip-bad")
    kmassets("cmvn", "f", "-o", "fresh", "--to", "fairseq", *options)
    assert visible_files("c") == visible_files("fresh")


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda: write_audio("audio/ann/0.wav", seed=99), ()),
        (lambda: write_audio("audio/ann/00.wav"), ()),
        (lambda: Path("audio/bo/1.wav").unlink(), ()),
        (lambda: Path("c/.kmassets/sums/cmvn.npz").write_bytes(b"PK\3\4"), ("--to", "fairseq")),
        (lambda: None, ("--option", "n_mels=30", "--replace")),
        (lambda: None, ("--speaker-pattern", r"\d")),
    ],
)
def test_sums_are_not_carried_over_any_other_change(kmassets, change, options):
    kmassets("cmvn", write_voices("audio"), "-o", "c", "--per-speaker")
    change()
    for folder in ("c", "fresh"):
        assert "carried over" not in kmassets("cmvn", "audio", "-o", folder, "--per-speaker", *options)
    assert visible_files("c") == visible_files("fresh")


def test_an_interrupted_pass_over_audio_goes_on(kmassets, decoded, monkeypatch):
    monkeypatch.setattr(Executor, "__enter__", lambda job: setattr(job, "checkpoint_seconds", 0) or job)
    write_voices("audio", ("bad", "bo"))
    write_audio("audio/stop.wav")
    kmassets("cmvn", "audio", "-o", "c", "--skip-bad", fails=True)
    before = len(decoded)
    assert "Skipped 3 bad inputs" in kmassets("cmvn", "audio", "-o", "c", "--skip-bad")
    assert decoded[before:] == ["stop"]
    kmassets("cmvn", "audio", "-o", "fresh", "--skip-bad")
    assert visible_files("c") == visible_files("fresh")
