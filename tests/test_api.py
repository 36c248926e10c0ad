"""The Python functions, beside the commands and against float64."""

import logging
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import kmassets as km
from tests import reference
from tests.corpora import read_lines, read_shards, utterances, visible_files, write_audio, write_shards, write_voices


def test_the_functions_write_what_the_commands_do(kmassets):
    write_voices("audio")
    features = km.extract("audio", "py/f", front_end="wenet", options={"n_mels": 20}, shards=2)
    km.cmvn(features, "py/c", to="kaldi", per_speaker=False)
    km.label(features, km.fit(features, 6, "py/km.bin", seed=3, effort="quick"), "py/l", forms="units")
    kmassets("features", "audio", "-o", "cli/f", "--front-end", "wenet", "--option", "n_mels=20", "--shards", 2)
    kmassets("cmvn", "cli/f", "-o", "cli/c", "--to", "kaldi")
    kmassets("fit", "cli/f", "-k", 6, "-o", "cli/km.bin", "--seed", 3, "--effort", "quick")
    kmassets("label", "cli/f", "--model", "cli/km.bin", "-o", "cli/l", "--form", "units")
    assert visible_files("py") == visible_files("cli")
    assert "Wrote" not in kmassets("label", "py/f", "--model", "py/km.bin", "-o", "py/l")


@pytest.mark.usefixtures("kmassets")
def test_what_the_results_hold():
    write_audio(write_voices("audio") / "bo" / "short.wav", 0.01)
    features = km.extract("audio", "f", shards=3)
    names, frames = zip(*features, strict=True)
    assert (names[:2], len(features), features.rate, features.dim) == (("ann/0", "ann/1"), 10, 100, 39)
    assert [own.tobytes() for own in frames] == [own.tobytes() for own in read_shards("f", 3)]

    statistics, rows = km.cmvn(features, per_speaker=True), np.concatenate(frames).astype(np.float64)
    assert (statistics.count, statistics.paths, sorted(statistics.speakers())) == (len(rows), [], ["ann", "bo", "cy"])
    np.testing.assert_allclose([statistics.mean, statistics.variance], [rows.mean(0), rows.var(0)], atol=1e-9)

    codebook = km.fit(features, k=5)
    labels = km.label(features, codebook, "l")
    expected = [reference.nearest(own, codebook.centroids).tolist() for own in frames]
    assert [(name, units.tolist()) for name, units in labels] == list(zip(names, expected, strict=True))
    assert (read_lines(labels.path), labels.rate, labels.codebook, labels.k) == (expected, 100, codebook.id, 5)
    assert km.evaluate(labels, reference=labels.path).pnmi == pytest.approx(1)
    again = km.label("f", pickle.loads(pickle.dumps(codebook)), "l")
    assert (bool(labels.redone), again.redone, again.id) == (True, None, labels.id)


@pytest.mark.usefixtures("kmassets")
def test_ids_do_not_depend_on_where_things_lie():
    first, second = (km.extract(write_voices(f"{place}/audio"), f"{place}/f") for place in ("here", "there"))
    assert first.id == second.id != km.extract("here/audio", "other", front_end="wenet").id


@pytest.mark.usefixtures("kmassets")
def test_an_array_is_fitted_as_its_file_is():
    rows = np.concatenate(utterances())
    np.save("rows.npy", rows)
    assert km.fit(rows, 4).id == km.fit(torch.from_numpy(rows), 4).id == km.fit("rows.npy", 4).id
    assert km.fit(rows, 4, "km.npy").id != km.fit(rows + 1, 4, "km.npy").id == km.Codebook.load("km.npy").id
    rows[7, 2] = np.nan
    with pytest.raises(km.KmassetsError, match="row 7 holds NaN"):
        km.fit(rows, 4)


@pytest.mark.usefixtures("kmassets")
def test_speakers_codebooks_go_from_fit_to_label():
    features = km.extract(write_voices("audio"), "f")
    codebooks = km.fit(features, 3, per_speaker=True)
    for (name, frames), (_, units) in zip(features, km.label(features, codebooks, "l"), strict=True):
        assert units.tolist() == reference.nearest(frames, codebooks[name.split("/")[0]].centroids).tolist()


@pytest.mark.usefixtures("kmassets")
def test_lines_that_nothing_names_are_numbered():
    labels = km.label(write_shards("f", utterances(5), 2), km.Codebook(np.eye(6)), "l")
    assert [name for name, _ in labels] == list("01234")


@pytest.mark.usefixtures("kmassets")
def test_what_a_corpus_loses_is_logged(caplog):
    write_voices("audio")
    Path("audio/bo/empty.wav").touch()
    Path("audio/bo/raw.pcm").write_bytes(bytes(100))
    with pytest.raises(km.KmassetsError, match=r"empty\.wav"):
        km.fit("audio", 3)
    with caplog.at_level(logging.WARNING, "kmassets"):
        km.fit("audio", 3, skip_bad=True)
    assert "empty.wav" in caplog.text
    assert "raw.pcm" in caplog.text


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"n_clusters": 3}, TypeError, "no keyword 'n_clusters'"),
        ({"apply": "all"}, km.KmassetsError, "Choose from none"),
        ({"engine": "fast"}, km.KmassetsError, "Choose from native"),
        ({"seed": 1.5}, km.KmassetsError, "1.5 is not an integer"),
        ({"passes": 10**9}, km.KmassetsError, "at most 100,000"),
    ],
)
def test_a_slip_is_named(keywords, error, message):
    with pytest.raises(error, match=message):
        km.fit(np.eye(4), 2, **keywords)


def test_the_steps_load_neither_dagster_nor_torch(tmp_path):
    script = """
import sys, kmassets as km
features = km.extract("audio", "f")
km.evaluate(km.label(features, km.fit(features, 3), "l"))
from kmassets.stages.evaluate import describe, evaluate
print({"dagster", "torch"} & set(sys.modules))
"""
    write_voices(tmp_path / "audio")
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.usefixtures("kmassets")
def test_numpy_numbers_mean_what_pythons_do():
    write_voices("audio")
    features = km.extract("audio", "f", shards=np.int64(2))
    first = km.fit(features, 4, "km.npz", seed=2, percent=0.5, spherical=False)
    written = Path("km.npz").stat().st_mtime_ns
    again = km.fit(features, np.int64(4), "km.npz", seed=np.int32(2), percent=np.float32(0.5), spherical=np.False_)
    assert (again.id, Path("km.npz").stat().st_mtime_ns) == (first.id, written)
    assert km.cmvn(features, percent=np.float64(0.5)).count == km.cmvn(features, percent=0.5).count
    assert (
        km.fit("f/train_0_2.npy", 3, rows=tuple(np.array([0, 50]))).id == km.fit("f/train_0_2.npy", 3, rows=(0, 50)).id
    )


@pytest.mark.usefixtures("kmassets")
def test_bare_centroids_label_and_start_a_fit():
    write_voices("audio")
    features = km.extract("audio", "f")
    codebook = km.fit(features, 4)
    centroids = np.array(codebook.centroids)
    for (_, frames), (_, units) in zip(features, km.label(features, centroids, "labels"), strict=True):
        assert (units == reference.nearest(frames, centroids)).all()
    assert km.fit(features, 4, start=centroids).id == km.fit(features, 4, start=codebook).id
    with pytest.raises(TypeError, match=r"use Codebook\.label"):
        km.label(centroids, codebook, "other")
